/* A private scope reuses the public session that it names, and never the other way round. */
#include "session/flips.h"
#include "session/talk.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct {
    const kvk_layout *layout;
    const char *name;
} cases[] = {{&plain_layout, "chat"}, {&plain_layout, NULL},    {&sliding_layout, "chat"},
             {&sliding_layout, NULL}, {&hybrid_layout, "chat"}, {&hybrid_layout, NULL}};

/* 100 tokens, which can go back to 60. */
static talk *publish(const kvk_layout *layout)
{
    talk *document = talk_new("doc", layout, 0);
    talk_save(document, 60, KVK_CHECKPOINT);
    talk_save(document, 100, 0);
    return document;
}

/* 150 tokens, of which the first `agreed` are the document's. */
static talk *ask(const char *scope, const char *name, const kvk_layout *layout, int64_t agreed)
{
    talk *asked = talk_part(talk_new(name, layout, 150), agreed, 7);
    asked->prompt.scope = scope;
    asked->prompt.public_session = "doc";
    return asked;
}

static void assert_in_scope(const talk *saved)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    ck_assert_str_eq(find_session(snapshot, saved->base.session)->scope, saved->prompt.scope);
    kvk_snapshot_end(snapshot);
    assert_talk(saved->base.session, saved);
}

static bool file_has_row(uint32_t salt, int64_t position)
{
    uint8_t row[16];
    size_t size = 0;
    pattern_row(salt, &plain_layout.layers[0], 0, position, row);
    void *data = read_file(DATA_PATH, &size);
    bool found = memmem(data, size, row, sizeof row) != NULL;
    free(data);
    return found;
}

START_TEST(save_shares_the_public_blocks_and_keeps_its_tokens_in_its_scope)
{
    const kvk_layout *layout = cases[_i / 2].layout;
    int64_t agreed = _i % 2 ? 60 : 100;
    const talk *document = publish(layout);
    int64_t revision = describe(store, "doc").revision;
    talk *anna = ask("anna", cases[_i / 2].name, layout, agreed);
    assert_equal(talk_resume(anna), agreed);
    ck_assert_str_eq(anna->base.session, "doc");
    talk_save(anna, 120, 0);
    talk_save(anna, 150, 0);
    assert_in_scope(anna);
    ck_assert_uint_ge(shared_bytes_of(anna->base.session), 32 * (uint64_t)agreed);
    assert_checkpoints(anna->base.session, "60");
    assert_equal(usage_of(store).sessions, 2);
    assert_equal(describe(store, "doc").revision, revision);
    assert_talk("doc", document);

    assert_equal(talk_match(ask("anna", NULL, layout, agreed)), 150);
    assert_equal(talk_match(ask("ben", NULL, layout, agreed)), agreed);
    assert_equal(talk_match(ask(NULL, NULL, layout, agreed)), agreed);
    talk *unaware = ask("ben", NULL, layout, agreed);
    unaware->prompt.public_session = NULL;
    assert_equal(talk_match(unaware), 0);
}
END_TEST

START_TEST(deleting_either_side_leaves_the_other_and_erases_its_own)
{
    const kvk_layout *layout = cases[_i / 2].layout;
    const talk *document = publish(layout);
    talk *anna = ask("anna", cases[_i / 2].name, layout, 60);
    talk_resume(anna);
    talk_save(anna, 150, 0);
    ck_assert(file_has_row(0, 60) && file_has_row(7, 60));
    bool anna_goes = _i % 2;
    assert_ok(anna_goes ? kvk_delete_scope(store, "anna", NULL)
                        : kvk_delete(store, (const char *[]){"doc"}, 1));
    assert_ok(kvk_gc(store, NULL, NULL));
    assert_equal(file_has_row(0, 60), anna_goes);
    assert_equal(file_has_row(7, 60), !anna_goes);
    assert_talk(anna_goes ? "doc" : anna->base.session, anna_goes ? document : anna);
    assert_equal(talk_match(ask("anna", NULL, layout, 70)),
                 layout == &plain_layout && anna_goes ? 70 : 60);
}
END_TEST

START_TEST(compaction_keeps_the_blocks_shared)
{
    const talk *document = publish(cases[_i].layout);
    talk *anna = ask("anna", cases[_i].name, cases[_i].layout, 100);
    talk_resume(anna);
    talk_save(anna, 150, 0);
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    reopen_store();
    assert_in_scope(anna);
    assert_talk("doc", document);
    ck_assert_uint_ge(shared_bytes_of("doc"), 3200);
}
END_TEST

/* In one scope, such a save would continue the unnamed session, or write nothing. */
START_TEST(unnamed_public_session_is_not_continued)
{
    talk *document = talk_new(NULL, &plain_layout, 0);
    talk_save(document, 100, 0);
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    anna->prompt.public_session = document->base.session;
    assert_equal(talk_resume(anna), 100);
    talk_save(anna, _i ? 150 : 100, 0);
    assert_in_scope(anna);
    assert_equal(describe(store, document->base.session).position, 100);
}
END_TEST

START_TEST(save_under_the_public_name_is_refused)
{
    publish(&plain_layout);
    talk *anna = ask("anna", "doc", &plain_layout, 100);
    assert_equal(talk_resume(anna), 100);
    assert_ok(kvk_sync(store));
    kvk_update update = talk_rest(anna);
    update.flags = _i ? KVK_REPLACE : 0;
    assert_refused(kvk_save(store, &anna->prompt, &anna->base, &update, NULL), KVK_WRONG_MODEL,
                   "its scope is not \"anna\"");
}
END_TEST

START_TEST(public_base_is_refused_unless_the_save_names_it)
{
    publish(&plain_layout);
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    talk_resume(anna);
    anna->prompt.public_session = _i ? "other" : NULL;
    kvk_update update = talk_rest(anna);
    assert_refused(kvk_save(store, &anna->prompt, &anna->base, &update, NULL), KVK_WRONG_MODEL,
                   "scope");
}
END_TEST

START_TEST(metadata_and_pins_do_not_cross)
{
    publish(&plain_layout);
    kvk_update update = kvk_update_init("doc");
    update.metadata = &(kvk_field){"title", "public"};
    update.metadata_count = 1;
    update.flags = KVK_PIN;
    int64_t revision = apply(&update).revision;
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    talk_resume(anna);
    update = talk_rest(anna);
    update.metadata = &(kvk_field){"user", "anna"};
    update.metadata_count = 1;
    assert_ok(kvk_save(store, &anna->prompt, &anna->base, &update, NULL));
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *saved = find_session(snapshot, anna->base.session);
    const kvk_field *fields = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(saved, &fields, &count));
    ck_assert(count == 1 && strcmp(fields->key, "user") == 0 && !saved->pinned);
    kvk_snapshot_end(snapshot);
    assert_equal(describe(store, "doc").revision, revision);
}
END_TEST

START_TEST(session_of_another_scope_looks_like_a_missing_one)
{
    const char *scope = _i % 2 ? "anna" : NULL;
    talk_save(talk_part(talk_new("unrelated", &plain_layout, 0), 0, 9), 10, 0);
    talk *before = ask(scope, NULL, &plain_layout, 100);
    assert_equal(talk_resume(before), 0);
    talk *secret = ask("ben", "doc", _i / 2 ? &hybrid_layout : &plain_layout, 100);
    talk_save(secret, 150, 0);
    talk *after = ask(scope, NULL, &plain_layout, 100);
    assert_equal(talk_resume(after), 0);
    assert_equal(after->reason, before->reason);
    ck_assert_str_eq(after->why, before->why);
    assert_bytes(&after->base, &before->base, sizeof after->base);
    ck_assert(!scope || strstr(after->why, "no public session \"doc\""));
    talk_save(after, 150, 0);
    assert_equal(shared_bytes_of("doc"), 0);
}
END_TEST

START_TEST(longer_prefix_wins_and_the_scope_wins_a_tie)
{
    publish(&plain_layout);
    talk *chat = ask("anna", "chat", &plain_layout, 40);
    chat->prompt.public_session = NULL;
    talk_save(chat, 150, 0);
    talk *asked = talk_part(ask("anna", NULL, &plain_layout, 40), 40, 8);
    assert_equal(talk_resume(asked), 40);
    ck_assert_str_eq(asked->base.session, "chat");

    asked = ask("anna", "chat", &plain_layout, 90);
    assert_equal(talk_resume(asked), 90);
    talk_save(asked, 150, 0);
    assert_in_scope(asked);
    assert_equal(talk_match(chat), 150);
    assert_equal(talk_match(ask(NULL, NULL, &plain_layout, 40)), 40);
}
END_TEST

START_TEST(only_what_any_other_session_could_give_is_reused)
{
    publish(&hybrid_layout);
    talk *asked = ask("anna", NULL, &hybrid_layout, 80);
    assert_equal(talk_match(asked), 60);
    assert_equal(asked->reason, KVK_CANNOT_GO_BACK);

    asked = ask("anna", NULL, &plain_layout, 100);
    assert_equal(talk_match(asked), 0);
    assert_equal(asked->reason, KVK_OTHER_MODEL);
    asked = ask("anna", NULL, &hybrid_layout, 100);
    asked->prompt.model = &(kvk_model){"model", &(kvk_field){"weights", "5"}, 1, NULL, 0};
    assert_equal(talk_match(asked), 0);
    ck_assert_ptr_nonnull(strstr(asked->why, "field \"weights\""));

    asked = ask("anna", NULL, &hybrid_layout, 100);
    kvk_span image = pattern_span(1, 70, 80);
    asked->prompt.spans = &image;
    asked->prompt.span_count = 1;
    assert_equal(talk_match(asked), 60);

    asked = ask("anna", NULL, &hybrid_layout, 100);
    kvk_update update = kvk_update_init("doc");
    update.inexact_from = 70;
    apply(&update);
    assert_equal(talk_match(asked), 60);
    assert_ok(kvk_trim(store, "doc", 50, KVK_UNSET, NULL));
    assert_equal(talk_match(asked), 0);
    assert_equal(asked->reason, KVK_EVICTED);
}
END_TEST

START_TEST(save_finds_a_public_session_that_came_meanwhile)
{
    talk *anna = ask("anna", cases[_i].name, cases[_i].layout, 100);
    assert_equal(talk_resume(anna), 0);
    publish(cases[_i].layout);
    talk_save(anna, 150, 0);
    assert_in_scope(anna);
    ck_assert_uint_ge(shared_bytes_of("doc"), 3200);
}
END_TEST

START_TEST(base_survives_a_rename_but_not_a_deletion)
{
    publish(&plain_layout);
    talk *anna = ask("anna", "old", &plain_layout, 100),
         *ben = ask("ben", NULL, &plain_layout, 100);
    talk_resume(anna);
    talk_resume(ben);
    assert_ok(kvk_rename(store, "doc", "old"));
    kvk_update update = talk_rest(anna);
    assert_refused(kvk_save(store, &anna->prompt, &anna->base, &update, NULL), KVK_WRONG_MODEL,
                   "scope");
    talk_save(ben, 150, 0);
    assert_in_scope(ben);
    assert_ok(kvk_delete(store, (const char *[]){"old"}, 1));
    assert_refused(kvk_save(store, &anna->prompt, &anna->base, &update, NULL), KVK_BASE_GONE,
                   "no longer stored");
}
END_TEST

START_TEST(damage_is_healed_by_each_scope_for_itself)
{
    publish(&plain_layout);
    talk *anna = ask("anna", cases[_i].name, &plain_layout, 100);
    talk_resume(anna);
    talk_save(anna, 150, 0);
    uint8_t row[16];
    pattern_row(0, &plain_layout.layers[1], 0, 80, row);
    ck_assert(flip_in_bytes(store, row, sizeof row));
    int64_t revision = describe(store, "doc").revision;

    assert_equal(talk_resume(anna), 0);
    assert_equal(anna->reason, KVK_UNSOUND);
    talk_save(anna, 150, 0);
    assert_equal(talk_match(anna), 150);
    assert_equal(describe(store, "doc").revision, revision);
    talk *ben = ask("ben", NULL, &plain_layout, 100);
    assert_equal(talk_match(ben), 0);
    ck_assert(ben->reason == KVK_UNSOUND && strstr(ben->why, "layer 1"));

    /* A save in the empty scope withdraws it, and one under its name heals it. */
    talk *other = talk_new("other", &plain_layout, 100);
    talk_resume(other);
    talk_save(other, 100, 0);
    assert_equal(talk_match(ben), 0);
    ck_assert(ben->reason == KVK_UNSOUND && strstr(ben->why, "save it again"));
    talk_save(talk_new("doc", &plain_layout, 0), 100, 0);
    assert_equal(talk_match(ben), 100);
}
END_TEST

START_TEST(any_damaged_record_of_the_public_session_costs_one_recomputation)
{
    int misses = 0;
    bool more = true;
    for (int number = 0; more; number++) {
        set_context("record %d", number);
        close_store();
        remove_tree(STORE_PATH);
        reopen_store();
        publish(cases[_i].layout);
        more = flip_in_record(store, number);
        talk *anna = ask("anna", cases[_i].name, cases[_i].layout, 100);
        misses += talk_resume(anna) < 100;
        kvk_update update = talk_rest(anna);
        kvk_status status = kvk_save(store, &anna->prompt, &anna->base, &update, NULL);
        if (status == KVK_BASE_GONE) {
            anna->base = (kvk_base){0};
            talk_save(anna, 150, 0);
        } else {
            assert_ok(status);
        }
        assert_in_scope(anna);
        assert_equal(talk_match(anna), 150);
    }
    ck_assert_int_gt(misses, 3);
}
END_TEST

START_TEST(reusing_even_a_little_is_a_use)
{
    publish(&plain_layout);
    int64_t used_ms = describe(store, "doc").used_ms;
    usleep(2000);
    assert_equal(talk_resume(ask("anna", NULL, &plain_layout, 10)), 10);
    assert_ok(kvk_sync(store));
    ck_assert_int_gt(describe(store, "doc").used_ms, used_ms);
}
END_TEST

/* Cutting it where the prompts diverge would also tell everyone how far they agreed. */
START_TEST(save_makes_no_room_at_the_cost_of_its_public_session)
{
    talk *document = talk_new(NULL, &plain_layout, 0);
    talk_save(document, 5000, 0);
    assert_ok(kvk_set_budget(store, usage_of(store).live_bytes + 100000));
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    anna->prompt.public_session = document->base.session;
    anna->prompt.count = 4000;
    assert_equal(talk_resume(anna), 100);
    kvk_update update = talk_rest(anna);
    kvk_change change;
    assert_ok(kvk_save(store, &anna->prompt, &anna->base, &update, &change));
    ck_assert(change.unsaved_count > 0 && anna->base.position > 100);
    assert_in_scope(anna);
    assert_equal(describe(store, document->base.session).position, 5000);
}
END_TEST

START_TEST(prompt_of_the_released_size_names_no_public_session)
{
    publish(&plain_layout);
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    anna->prompt.size = offsetof(kvk_prompt, public_session);
    assert_equal(talk_resume(anna), 0);
    talk_save(anna, 150, 0);
    assert_equal(shared_bytes_of("doc"), 0);
}
END_TEST

START_TEST(bad_name_is_refused)
{
    talk *anna = ask("anna", NULL, &plain_layout, 100);
    anna->prompt.public_session = _i ? "" : "\xff";
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    assert_fails(kvk_resume(store, &anna->prompt, NULL, &snapshot, &reuse), KVK_INVALID,
                 "the public session's name");
}
END_TEST

Suite *test_suite(void)
{
    const int each = COUNT(cases);
    Suite *suite = suite_create("public");
    TCase *tests = add_store_case(suite, "public");
    tcase_add_loop_test(tests, save_shares_the_public_blocks_and_keeps_its_tokens_in_its_scope, 0,
                        2 * each);
    tcase_add_loop_test(tests, deleting_either_side_leaves_the_other_and_erases_its_own, 0,
                        2 * each);
    tcase_add_loop_test(tests, compaction_keeps_the_blocks_shared, 0, each);
    tcase_add_loop_test(tests, unnamed_public_session_is_not_continued, 0, 2);
    tcase_add_loop_test(tests, save_under_the_public_name_is_refused, 0, 2);
    tcase_add_loop_test(tests, public_base_is_refused_unless_the_save_names_it, 0, 2);
    tcase_add_test(tests, metadata_and_pins_do_not_cross);
    tcase_add_loop_test(tests, session_of_another_scope_looks_like_a_missing_one, 0, 4);
    tcase_add_test(tests, longer_prefix_wins_and_the_scope_wins_a_tie);
    tcase_add_test(tests, only_what_any_other_session_could_give_is_reused);
    tcase_add_loop_test(tests, save_finds_a_public_session_that_came_meanwhile, 0, each);
    tcase_add_test(tests, base_survives_a_rename_but_not_a_deletion);
    tcase_add_loop_test(tests, damage_is_healed_by_each_scope_for_itself, 0, 2);
    tcase_add_loop_test(tests, any_damaged_record_of_the_public_session_costs_one_recomputation, 0,
                        each);
    tcase_add_test(tests, reusing_even_a_little_is_a_use);
    tcase_add_test(tests, save_makes_no_room_at_the_cost_of_its_public_session);
    tcase_add_test(tests, prompt_of_the_released_size_names_no_public_session);
    tcase_add_loop_test(tests, bad_name_is_refused, 0, 2);
    return suite;
}
