/* Rows that follow something that has left the store never pass for an exact prefix. */
#include "session/flips.h"
#include "session/talk.h"

static kvk_update tokens_from(int64_t first, int64_t count)
{
    kvk_update update =
        planned((batch_plan){"chat", &plain_layout, first, .tokens = count})->update;
    update.model = &talk_model;
    return update;
}

static void add(int64_t first, int64_t count)
{
    kvk_update update = tokens_from(first, count);
    apply(&update);
}

static void drop_all(void)
{
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = 0;
    assert_ok(kvk_gc(store, &options, NULL));
}

static kvk_writer *patient_writer(void)
{
    kvk_writer *writer = NULL;
    kvk_writer_options options = kvk_writer_options_init();
    options.delay_ms = 60000;
    assert_ok(kvk_writer_open(store, &options, &writer));
    return writer;
}

START_TEST(tokens_that_follow_a_dropped_session_are_inexact)
{
    add(0, 100);
    drop_all();
    add(100, 10);
    add(110, 10);
    assert_equal(describe(store, "chat").inexact_from, 0);
    talk *same_ids = talk_new(NULL, &plain_layout, 20);
    same_ids->prompt.ids += 100;
    assert_equal(talk_match(same_ids), 0);
}
END_TEST

START_TEST(continuing_a_dropped_session_can_be_refused)
{
    add(0, 100);
    drop_all();
    kvk_update update = tokens_from(100, _i);
    update.flags = KVK_CONTINUE;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "chat", "dropped");
}
END_TEST

START_TEST(renamed_session_is_missed_under_its_new_name)
{
    kvk_update update = tokens_from(0, 100);
    update.session = "draft";
    apply(&update);
    assert_ok(kvk_rename(store, "draft", "chat"));
    drop_all();
    update = tokens_from(100, 10);
    update.flags = KVK_CONTINUE;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "chat", "dropped");
    add(100, 10);
    assert_equal(describe(store, "chat").inexact_from, 0);
}
END_TEST

START_TEST(update_without_tokens_does_not_hide_a_drop)
{
    add(0, 100);
    drop_all();
    if (_i == 0) {
        add(100, 0);
        add(100, 10);
    } else {
        kvk_writer *writer = patient_writer();
        kvk_update none = tokens_from(100, 0), more = tokens_from(100, 10);
        assert_ok(kvk_writer_append(writer, &none));
        assert_ok(kvk_writer_append(writer, &more));
        assert_ok(kvk_writer_close(writer));
    }
    assert_equal(describe(store, "chat").inexact_from, 0);
}
END_TEST

START_TEST(tokens_that_follow_what_a_repair_removed_are_inexact)
{
    const int32_t marked[] = {0x12345678, 0x23456789};
    kvk_update update = tokens_from(0, 2);
    update.ids = marked;
    apply(&update);
    ck_assert(flip_in_bytes(store, marked, sizeof marked));
    assert_ok(kvk_repair(store, NULL));
    add(2, 10);
    assert_equal(describe(store, "chat").inexact_from, 0);
}
END_TEST

START_TEST(starting_again_on_purpose_is_exact)
{
    add(0, 100);
    kvk_update update = tokens_from(0, 10);
    update.flags = KVK_CONTINUE;
    if (_i == 0)
        assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    else if (_i == 1)
        assert_ok(kvk_rename(store, "chat", "old"));
    else if (_i == 2)
        assert_ok(kvk_rewind(store, "chat", 0, NULL));
    else
        drop_all();
    update.flags |= _i == 3 ? KVK_EXPECT_NEW : _i == 4 ? KVK_REPLACE : 0U;
    update.expect_position = _i == 5 ? 0 : KVK_UNSET;
    apply(&update);
    add(10, 10);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
}
END_TEST

START_TEST(writer_notices_a_drop_but_not_its_own_rewind)
{
    kvk_writer *writer = patient_writer();
    add(0, 100);
    kvk_update rewind = tokens_from(50, 0), more = tokens_from(50, 10);
    rewind.rewind_to = 50;
    assert_ok(kvk_writer_append(writer, &rewind));
    assert_ok(kvk_writer_append(writer, &more));
    assert_ok(kvk_writer_flush(writer));
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    drop_all();
    more = tokens_from(60, 10);
    assert_ok(kvk_writer_append(writer, &more));
    assert_ok(kvk_writer_close(writer));
    assert_equal(describe(store, "chat").inexact_from, 0);
}
END_TEST

START_TEST(lost_inexact_base_taints_only_the_next_save_of_its_session)
{
    talk *chat = talk_new("chat", &plain_layout, 50);
    kvk_update update = talk_rest(chat);
    update.inexact_from = 20;
    assert_ok(kvk_save(store, &chat->prompt, &chat->base, &update, NULL));
    drop_all();
    chat->prompt.count = 55;
    update = talk_rest(chat);
    update.inexact_from = _i ? 52 : KVK_UNSET;
    assert_fails(kvk_save(store, &chat->prompt, &chat->base, &update, NULL), KVK_BASE_GONE, "chat");
    talk_save(talk_new("other", &plain_layout, 0), 40, 0);
    assert_equal(describe(store, "other").inexact_from, KVK_UNSET);
    chat = talk_new("chat", &plain_layout, 60);
    update = talk_rest(chat);
    update.inexact_from = _i ? 52 : KVK_UNSET;
    assert_ok(kvk_save(store, &chat->prompt, &chat->base, &update, NULL));
    assert_equal(describe(store, "chat").inexact_from, 20);
    talk_save(talk_new("chat", &plain_layout, 0), 60, 0);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("continuity");
    TCase *tests = add_store_case(suite, "continuity");
    tcase_add_test(tests, tokens_that_follow_a_dropped_session_are_inexact);
    tcase_add_loop_test(tests, continuing_a_dropped_session_can_be_refused, 0, 2);
    tcase_add_test(tests, renamed_session_is_missed_under_its_new_name);
    tcase_add_loop_test(tests, update_without_tokens_does_not_hide_a_drop, 0, 2);
    tcase_add_test(tests, tokens_that_follow_what_a_repair_removed_are_inexact);
    tcase_add_loop_test(tests, starting_again_on_purpose_is_exact, 0, 6);
    tcase_add_test(tests, writer_notices_a_drop_but_not_its_own_rewind);
    tcase_add_loop_test(tests, lost_inexact_base_taints_only_the_next_save_of_its_session, 0, 2);
    return suite;
}
