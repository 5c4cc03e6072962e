/* What a save with no name may do to the sessions of other requests. */
#include "session/talk.h"

#include <stdio.h>

static const kvk_layout *const layouts[] = {&plain_layout, &sliding_layout, &hybrid_layout};

/* `user` and `turn` are metadata, or NULL. */
static void save_with(talk *of, int64_t count, const char *user, const char *turn)
{
    const kvk_field fields[] = {{"user", user}, {"turn", turn}};
    of->prompt.count = count;
    kvk_update update = talk_rest(of);
    update.metadata = user ? fields : fields + 1;
    update.metadata_count = (size_t)(user != NULL) + (turn != NULL);
    assert_ok(kvk_save(store, &of->prompt, &of->base, &update, NULL));
}

static talk *resumed(const kvk_layout *layout, int64_t count)
{
    talk *of = talk_new(NULL, layout, count);
    talk_resume(of);
    return of;
}

static talk *ask(const kvk_layout *layout, int64_t count, const char *user, const char *turn)
{
    talk *of = resumed(layout, count);
    save_with(of, count, user, turn);
    return of;
}

/* The session of its latest save has this position, and metadata written as "key=value ". */
#define assert_left(of, position, text) expect_left(HERE, (of), (position), (text))
static void expect_left(place at, const talk *of, int64_t position, const char *text)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, of->base.session);
    const kvk_field *fields = NULL;
    size_t count = 0;
    char found[256] = "";
    assert_ok(kvk_read_metadata(session, &fields, &count));
    for (size_t i = 0; i < count; i++)
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), "%s=%s ", fields[i].key,
                       fields[i].value);
    if (strcmp(found, text) != 0)
        fail_at(at, "its metadata is \"%s\", not \"%s\"", found, text);
    expect_equal(at, "its position", session->position, position);
    kvk_snapshot_end(snapshot);
    expect_talk(at, of->base.session, of);
}

START_TEST(continuing_neither_inherits_metadata_nor_takes_it_away)
{
    talk *first = ask(layouts[_i], 20, "first", "1");
    talk *second = ask(layouts[_i], 22, NULL, NULL);
    assert_left(second, 22, "");
    save_with(second, 24, NULL, "2");
    assert_left(second, 24, "turn=2 ");
    assert_left(first, 20, "turn=1 user=first ");
}
END_TEST

START_TEST(repeating_a_prompt_leaves_the_metadata_of_each_request_apart)
{
    const char *users[] = {NULL, "first", "second"};
    const char *texts[] = {"", "user=first ", "user=second "};
    talk *first = ask(&plain_layout, 20, users[_i / 3], NULL);
    talk *second = ask(&plain_layout, 20, users[_i % 3], NULL);
    assert_left(first, 20, texts[_i / 3]);
    assert_left(second, 20, texts[_i % 3]);
    assert_equal(usage_of(store).sessions, _i / 3 == _i % 3 ? 1 : 2);
}
END_TEST

START_TEST(a_named_session_does_not_stand_in_with_its_metadata)
{
    talk *named = talk_new("chat", &plain_layout, 20);
    save_with(named, 20, "first", NULL);
    assert_left(ask(&plain_layout, 20, NULL, NULL), 20, "");
}
END_TEST

START_TEST(a_request_that_was_overtaken_does_not_inherit_either)
{
    talk *slow = ask(&plain_layout, 20, NULL, NULL);
    talk *fast = ask(&plain_layout, 30, "fast", NULL);
    save_with(slow, 40, NULL, NULL);
    assert_left(slow, 40, "");
    assert_left(fast, 30, "user=fast ");
}
END_TEST

START_TEST(two_requests_with_one_prompt_do_not_share_metadata_that_comes_later)
{
    talk *both[2];
    for (size_t i = 0; i < 2; i++) {
        both[i] = resumed(&sliding_layout, 20);
        talk_save(both[i], 20, KVK_CHECKPOINT);
    }
    save_with(both[_i], 20, "early", NULL);
    save_with(both[1 - _i], 25, NULL, NULL);
    assert_left(both[1 - _i], 25, "");
    assert_left(both[_i], 20, "user=early ");
}
END_TEST

START_TEST(a_request_keeps_its_own_metadata_from_save_to_save)
{
    talk *of = ask(layouts[_i], 20, "first", NULL);
    save_with(of, 20, NULL, NULL);
    save_with(of, 25, NULL, "1");
    assert_left(of, 25, "turn=1 user=first ");
    assert_equal(usage_of(store).sessions, 1);
}
END_TEST

START_TEST(a_conversation_that_sets_metadata_each_turn_leaves_one_session)
{
    const kvk_layout *layout = layouts[_i % 3];
    bool gives_it_late = _i >= 3;
    talk *of = NULL;
    for (int64_t turn = 1; turn <= 5; turn++) {
        of = resumed(layout, 20 * turn);
        assert_equal(of->base.position, 20 * turn - 20);
        if (gives_it_late)
            save_with(of, 20 * turn - 5, NULL, NULL);
        save_with(of, 20 * turn, "anna", (const char[]){(char)('0' + turn), 0});
        assert_equal(usage_of(store).sessions, 1);
    }
    assert_left(of, 100, "turn=5 user=anna ");
    assert_equal(talk_resume(talk_part(talk_new(NULL, layout, 90), 80, 1)), 80);
}
END_TEST

START_TEST(late_metadata_spares_a_session_that_has_changed_meanwhile)
{
    talk *first = ask(&plain_layout, 20, "first", NULL);
    talk *second = ask(&plain_layout, 30, NULL, NULL);
    if (_i == 0)
        set_flags(first->base.session, KVK_PIN);
    else
        save_with(talk_part(first, 20, 1), 25, NULL, NULL);
    save_with(second, 40, "second", NULL);
    assert_left(first, _i == 0 ? 20 : 25, "user=first ");
}
END_TEST

START_TEST(only_the_request_that_made_a_copy_takes_over_its_original)
{
    talk *first = ask(&plain_layout, 20, "first", NULL);
    ask(&plain_layout, 30, NULL, NULL);
    save_with(ask(&plain_layout, 40, NULL, NULL), 50, "third", NULL);
    assert_left(first, 20, "user=first ");
}
END_TEST

START_TEST(a_pinned_prompt_does_not_grow)
{
    talk *pinned = talk_new(NULL, layouts[_i], 20);
    talk_save(pinned, 20, KVK_PIN);
    kvk_base base = pinned->base;
    int64_t revision = describe(store, base.session).revision;
    for (int64_t count = 30; count < 60; count += 10)
        assert_that(!describe(store, ask(layouts[_i], count, NULL, NULL)->base.session).pinned,
                    "the conversation is pinned");
    assert_equal(usage_of(store).sessions, 2);

    talk *other = talk_part(talk_new(NULL, layouts[_i], 30), 20, 1);
    assert_equal(talk_resume(other), 20);
    talk_save(other, 30, KVK_PIN);
    talk_save(talk_part(pinned, 20, 2), 30, 0);
    assert_equal(usage_of(store).sessions, 4);
    assert_equal(describe(store, base.session).revision, revision);
}
END_TEST

START_TEST(a_prompt_can_be_pinned_in_parts_and_again)
{
    talk *of = talk_new(NULL, &plain_layout, 10);
    talk_save(of, 10, KVK_PIN);
    talk_save(of, 20, KVK_PIN);
    talk_save(resumed(&plain_layout, 20), 20, KVK_PIN);
    assert_equal(usage_of(store).sessions, 1);
    assert_left(of, 20, "");
}
END_TEST

START_TEST(a_request_keeps_its_sinks_when_it_leaves_its_pinned_prompt)
{
    talk *of = talk_new(NULL, &plain_layout, 10);
    kvk_update update = talk_rest(of);
    update.flags = KVK_PIN;
    update.sinks = 3;
    assert_ok(kvk_save(store, &of->prompt, &of->base, &update, NULL));
    talk_save(of, 20, 0);
    assert_equal(describe(store, of->base.session).sinks, 3);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("stateless");
    TCase *tests = add_store_case(suite, "stateless");
    tcase_add_loop_test(tests, continuing_neither_inherits_metadata_nor_takes_it_away, 0, 3);
    tcase_add_loop_test(tests, repeating_a_prompt_leaves_the_metadata_of_each_request_apart, 0, 9);
    tcase_add_test(tests, a_named_session_does_not_stand_in_with_its_metadata);
    tcase_add_test(tests, a_request_that_was_overtaken_does_not_inherit_either);
    tcase_add_loop_test(tests, two_requests_with_one_prompt_do_not_share_metadata_that_comes_later,
                        0, 2);
    tcase_add_loop_test(tests, a_request_keeps_its_own_metadata_from_save_to_save, 0, 3);
    tcase_add_loop_test(tests, a_conversation_that_sets_metadata_each_turn_leaves_one_session, 0,
                        6);
    tcase_add_loop_test(tests, late_metadata_spares_a_session_that_has_changed_meanwhile, 0, 2);
    tcase_add_test(tests, only_the_request_that_made_a_copy_takes_over_its_original);
    tcase_add_loop_test(tests, a_pinned_prompt_does_not_grow, 0, 3);
    tcase_add_test(tests, a_prompt_can_be_pinned_in_parts_and_again);
    tcase_add_test(tests, a_request_keeps_its_sinks_when_it_leaves_its_pinned_prompt);
    return suite;
}
