/* Resuming and saving, as an engine does. */
#include "session/talk.h"

static const struct {
    const kvk_layout *layout;
} layouts[] = {{&plain_layout}, {&sliding_layout}, {&hybrid_layout}};
static const char *const maybe_named[] = {"other", NULL};

static kvk_status save_under(talk *of, int64_t count, int64_t window, int64_t inexact_from)
{
    of->prompt.count = count;
    kvk_update update = talk_rest(of);
    update.window = window;
    update.sinks = window == KVK_NO_WINDOW ? KVK_UNSET : 4;
    update.inexact_from = inexact_from;
    return kvk_save(store, &of->prompt, &of->base, &update, NULL);
}

static kvk_status save(talk *of, int64_t count)
{
    return save_under(of, count, KVK_NO_WINDOW, KVK_UNSET);
}

START_TEST(resume_leaves_the_last_token_and_gives_its_reason)
{
    talk *asked = talk_new(NULL, &plain_layout, 50);
    assert_equal(talk_resume(asked), 0);
    assert_equal(asked->reason, KVK_NEW_TOKENS);
    talk_save(talk_new("chat", &plain_layout, 0), 50, 0);
    remember_store();
    assert_equal(talk_resume(asked), 49);
    assert_equal(asked->reason, KVK_ALL_REUSED);
    ck_assert_str_eq(asked->base.session, "chat");
    assert_equal(talk_resume(talk_part(asked, 30, 1)), 30);
    assert_equal(asked->reason, KVK_NEW_TOKENS);
    ck_assert_ptr_nonnull(strstr(asked->why, "30"));
    asked->prompt.session = "chat";
    asked->prompt.model = &(kvk_model){"model", &(kvk_field){"weights", "5678"}, 1, NULL, 0};
    assert_equal(talk_resume(asked), 0);
    assert_equal(asked->reason, KVK_OTHER_MODEL);
    ck_assert_ptr_nonnull(strstr(asked->why, "weights"));
    assert_equal(talk_resume(talk_new("chat", &plain_layout, 1)), 0);
    assert_equal(talk_resume(talk_new("chat", &plain_layout, 0)), 0);
    assert_store_unchanged();
}
END_TEST

START_TEST(prompt_that_ends_in_an_image_resumes_before_it)
{
    kvk_span span = pattern_span(1, 40, 60);
    talk *chat = talk_new(maybe_named[_i], &plain_layout, 0);
    chat->prompt.spans = &span;
    chat->prompt.span_count = 1;
    talk_save(chat, 60, 0);
    assert_equal(talk_resume(chat), 40);
    talk_save(chat, 60, 0);
    assert_equal(usage_of(store).sessions, 1);
}
END_TEST

START_TEST(named_session_resumes_over_its_evicted_history)
{
    assert_ok(save_under(talk_new("chat", &plain_layout, 0), 100, 8, KVK_UNSET));
    assert_equal(talk_resume(talk_new(NULL, &plain_layout, 120)), 4);
    talk *asked = talk_new("chat", &plain_layout, 50);
    assert_equal(talk_resume(asked), 4);
    assert_equal(asked->reason, KVK_EVICTED);
    asked->prompt.count = 120;
    asked->ids[50]++;
    assert_equal(talk_resume(asked), 4);
    assert_equal(asked->reason, KVK_EVICTED);
    asked->ids[50]--;
    assert_equal(talk_resume(asked), 100);
    assert_ok(save_under(asked, 120, 8, KVK_UNSET));
    assert_sessions("chat");
    assert_holds(store, "chat", 0, "0-3 112-119");
    assert_equal(talk_resume(talk_part(talk_new("chat", &plain_layout, 130), 115, 1)), 115);
}
END_TEST

START_TEST(short_side_request_costs_a_conversation_nothing)
{
    talk *chat = talk_new("chat", layouts[_i].layout, 0);
    talk_save(chat, 20, KVK_CHECKPOINT);
    talk_save(chat, 5000, 0);
    talk *aside = talk_part(talk_new("chat", layouts[_i].layout, 30), 20, 1);
    assert_equal(talk_resume(aside), 20);
    assert_equal(describe(store, "chat").position, 5000);
    talk_save(aside, 30, 0);
    assert_talk("chat", aside);
    chat->prompt.count = 5010;
    assert_equal(talk_resume(chat), 5000);
    ck_assert(describe(store, chat->base.session).unnamed);
    talk_save(chat, 5010, 0);
    assert_intact("chat");
    assert_equal(describe(store, "chat").position, 5010);
}
END_TEST

START_TEST(side_requests_cost_a_windowed_conversation_nothing)
{
    talk *chat = talk_new("chat", &plain_layout, 0);
    assert_ok(save_under(chat, 100, 8, KVK_UNSET));
    for (uint32_t salt = 1; salt <= 3; salt++) {
        talk *aside = talk_part(talk_new("chat", &plain_layout, 30), 2, salt);
        assert_equal(talk_resume(aside), 2);
        assert_ok(save_under(aside, 30, salt == 2 ? 8 : KVK_NO_WINDOW, KVK_UNSET));
    }
    chat->prompt.count = 110;
    assert_equal(talk_resume(chat), 100);
    assert_ok(save_under(chat, 110, 8, KVK_UNSET));
    assert_holds(store, "chat", 0, "0-3 102-109");
    assert_intact("chat");
}
END_TEST

START_TEST(conversation_keeps_its_checkpoints_when_another_is_ahead)
{
    talk_save(talk_new("other", &hybrid_layout, 0), 50, 0);
    talk *chat = talk_new("chat", &hybrid_layout, 0);
    talk_save(chat, 20, KVK_CHECKPOINT);
    talk_save(chat, 60, 0);
    assert_checkpoints("chat", "20");
    assert_intact("chat");
}
END_TEST

START_TEST(replacing_save_keeps_the_metadata_but_no_other_tokens)
{
    talk *chat = talk_new("chat", &plain_layout, 50);
    kvk_update update = talk_rest(chat);
    update.metadata = &(kvk_field){"user", "ann"};
    update.metadata_count = 1;
    assert_ok(kvk_save(store, &chat->prompt, &chat->base, &update, NULL));
    talk *other = talk_part(talk_new("chat", &hybrid_layout, 30), 0, 1);
    other->prompt.model = &(kvk_model){.name = "other"};
    assert_refused(save(other, 30), KVK_WRONG_MODEL, "other");
    talk_save(other, 30, KVK_REPLACE);
    assert_sessions("chat");
    assert_talk("chat", other);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_field *fields = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(find_session(snapshot, "chat"), &fields, &count));
    assert_equal(count, 1);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(save_never_takes_over_a_name_of_another_scope)
{
    talk_save(talk_new("chat", &plain_layout, 0), 50, 0);
    talk *other = talk_new("chat", &plain_layout, 50);
    other->prompt.scope = "bob";
    kvk_update update = talk_rest(other);
    update.flags = _i ? KVK_REPLACE : 0;
    assert_refused(kvk_save(store, &other->prompt, &other->base, &update, NULL), KVK_WRONG_MODEL,
                   "scope");
    other->prompt.session = NULL;
    talk_save(other, 50, 0);
    assert_equal(usage_of(store).sessions, 2);
    assert_equal(shared_bytes_of("chat"), 0);
}
END_TEST

static void delete_base(void)
{
    assert_ok(kvk_delete(store, (const char *[]){"base"}, 1));
}

static void rewrite_base(void)
{
    talk *other = talk_part(talk_new("base", &plain_layout, 50), 30, 1);
    talk_resume(other);
    talk_save(other, 50, KVK_REPLACE);
}

static void trim_base(void)
{
    assert_ok(kvk_trim(store, "base", 8, KVK_UNSET, NULL));
}

static void (*const losses[])(void) = {delete_base, rewrite_base, trim_base};

START_TEST(save_says_when_its_base_has_gone)
{
    talk_save(talk_new("base", &plain_layout, 0), 50, 0);
    talk *chat = talk_new("chat", &plain_layout, 60);
    assert_equal(talk_resume(chat), 50);
    losses[_i]();
    assert_refused(save(chat, 60), KVK_BASE_GONE, "\"base\"", "50");
    chat->base = (kvk_base){0};
    talk_save(chat, 60, 0);
    assert_holds(store, "chat", 0, "0-59");
    assert_intact("chat");
}
END_TEST

START_TEST(lost_base_is_found_again_in_another_session)
{
    talk_save(talk_new("base", &plain_layout, 0), 50, 0);
    talk *chat = talk_new("chat", &plain_layout, 60);
    talk_resume(chat);
    assert_ok(kvk_fork(store, "base", "fork", KVK_UNSET, NULL, NULL));
    losses[_i]();
    talk_save(chat, 60, 0);
    assert_holds(store, "chat", 0, "0-59");
    assert_intact("chat");
}
END_TEST

START_TEST(conversation_goes_on_after_trimming_itself)
{
    talk *chat = talk_new("base", &plain_layout, 0);
    talk_save(chat, 50, 0);
    trim_base();
    talk_save(chat, 60, 0);
    assert_holds(store, "base", 0, "42-59");
    assert_intact("base");
}
END_TEST

START_TEST(two_workers_store_their_common_prefix_once)
{
    static shape wide = {.layout.coords = 2};
    shape_add_bytes(&wide, 8 * KIB);
    talk *first = talk_part(talk_new("first", &wide.layout, 1210), 1200, 1);
    talk *second = talk_part(talk_new(maybe_named[_i], &wide.layout, 1210), 1200, 2);
    assert_equal(talk_resume(first) + talk_resume(second), 0);
    talk_save(first, 1210, 0);
    uint64_t once = usage_of(store).live_bytes;
    talk_save(second, 1210, 0);
    ck_assert_uint_lt(usage_of(store).live_bytes, once + 12 * (8 * KIB));
    assert_talk("first", first);
    assert_talk(second->base.session, second);
}
END_TEST

START_TEST(stateless_chat_stays_one_session)
{
    for (int64_t count = 30; count <= 150; count += 30) {
        talk *turn = talk_new(NULL, layouts[_i].layout, count);
        assert_equal(talk_resume(turn), count - 30);
        talk_save(turn, count, 0);
        talk_save(talk_new(NULL, layouts[_i].layout, 0), count, 0);
        assert_equal(usage_of(store).sessions, 1);
        assert_intact(turn->base.session);
    }
    talk *regenerated = talk_part(talk_new(NULL, layouts[_i].layout, 140), 120, 1);
    assert_equal(talk_resume(regenerated), 120);
    talk_save(regenerated, 140, 0);
    assert_talk(regenerated->base.session, regenerated);
    assert_equal(talk_match(talk_new(NULL, layouts[_i].layout, 200)), 150);
}
END_TEST

START_TEST(save_under_a_window_leaves_a_shared_base_whole)
{
    talk_save(talk_new(maybe_named[_i], &plain_layout, 0), 50, 0);
    talk *chat = talk_new(NULL, &plain_layout, 60);
    talk_resume(chat);
    assert_ok(save_under(chat, 60, 8, KVK_UNSET));
    assert_ok(save_under(chat, 70, 8, KVK_UNSET));
    assert_holds(store, chat->base.session, 0, "0-3 62-69");
    assert_equal(usage_of(store).sessions, 2);
    assert_equal(talk_match(talk_new(NULL, &plain_layout, 100)), 50);
}
END_TEST

START_TEST(rows_from_an_inexact_base_never_enter_an_exact_session)
{
    talk *chat = talk_new("chat", &plain_layout, 0);
    assert_ok(save_under(chat, 50, KVK_NO_WINDOW, 20));
    talk_save(talk_new("exact", &plain_layout, 0), 55, 0);
    chat->prompt.session = maybe_named[_i];
    kvk_base resumed = chat->base;
    talk_save(chat, 60, 0);
    assert_equal(describe(store, chat->base.session).inexact_from, 20);
    assert_equal(talk_match(talk_new(NULL, &plain_layout, 100)), 55);
    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    chat->base = resumed;
    assert_refused(save(chat, 60), KVK_BASE_GONE, "zeroed base");
    chat->base = (kvk_base){0};
    talk_save(chat, 70, 0);
    assert_equal(describe(store, chat->base.session).inexact_from, 20);
    assert_equal(talk_match(talk_new(NULL, &plain_layout, 100)), 55);
}
END_TEST

START_TEST(base_of_another_prompt_is_refused)
{
    talk *chat = talk_new("chat", &plain_layout, 0);
    talk_save(chat, 5000, 0);
    if (_i == 1)
        assert_equal(talk_resume(chat), 4999);
    if (_i == 2)
        talk_save(chat, 5001, 0);
    chat->ids[_i == 2 ? 4500 : 7]++;
    assert_refused(save(chat, 5002), KVK_INVALID, "does not begin with");
}
END_TEST

START_TEST(save_checks_its_arguments_and_expectations)
{
    talk *chat = talk_new("chat", &plain_layout, 0);
    talk_save(chat, 50, 0);
    chat->prompt.count = 60;
    kvk_update update = talk_rest(chat);
    update.expect_position = 49;
    assert_refused(kvk_save(store, &chat->prompt, &chat->base, &update, NULL), KVK_CONFLICT, "49");
    update.expect_position = 50;
    update.flags = KVK_DRY_RUN;
    assert_ok(kvk_save(store, &chat->prompt, &chat->base, &update, NULL));
    assert_store_unchanged();
    assert_equal(chat->base.position, 50);
    update.tokens--;
    assert_refused(kvk_save(store, &chat->prompt, &chat->base, &update, NULL), KVK_INVALID, "9");
    update.session = "chat";
    assert_refused(kvk_save(store, &chat->prompt, &chat->base, &update, NULL), KVK_INVALID,
                   "from the prompt");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("resume");
    TCase *tests = add_store_case(suite, "resume");
    tcase_add_test(tests, resume_leaves_the_last_token_and_gives_its_reason);
    tcase_add_loop_test(tests, prompt_that_ends_in_an_image_resumes_before_it, 0,
                        COUNT(maybe_named));
    tcase_add_test(tests, named_session_resumes_over_its_evicted_history);
    tcase_add_loop_test(tests, short_side_request_costs_a_conversation_nothing, 0, COUNT(layouts));
    tcase_add_test(tests, replacing_save_keeps_the_metadata_but_no_other_tokens);
    tcase_add_loop_test(tests, save_never_takes_over_a_name_of_another_scope, 0, 2);
    tcase_add_loop_test(tests, save_says_when_its_base_has_gone, 0, COUNT(losses));
    tcase_add_loop_test(tests, lost_base_is_found_again_in_another_session, 0, COUNT(losses));
    tcase_add_test(tests, side_requests_cost_a_windowed_conversation_nothing);
    tcase_add_test(tests, conversation_keeps_its_checkpoints_when_another_is_ahead);
    tcase_add_test(tests, conversation_goes_on_after_trimming_itself);
    tcase_add_loop_test(tests, two_workers_store_their_common_prefix_once, 0, COUNT(maybe_named));
    tcase_add_loop_test(tests, stateless_chat_stays_one_session, 0, COUNT(layouts));
    tcase_add_loop_test(tests, save_under_a_window_leaves_a_shared_base_whole, 0,
                        COUNT(maybe_named));
    tcase_add_loop_test(tests, rows_from_an_inexact_base_never_enter_an_exact_session, 0,
                        COUNT(maybe_named));
    tcase_add_loop_test(tests, base_of_another_prompt_is_refused, 0, 3);
    tcase_add_test(tests, save_checks_its_arguments_and_expectations);
    return suite;
}
