/* Tensors that are replaced whole. */
#include "support/fixture.h"

static kvk_update with_state(const kvk_layout *layout, int64_t first, int64_t tokens,
                             int64_t taken_at)
{
    return planned((batch_plan){"chat", layout, first, tokens, .state_position = taken_at})->update;
}

static void append_with_state(int64_t first, int64_t tokens, int64_t taken_at)
{
    kvk_update update = with_state(&hybrid_layout, first, tokens, taken_at);
    apply(&update);
}

static void assert_resumes_at(int64_t position)
{
    kvk_session session = describe(store, "chat");
    assert_equal(session.state_position, position);
    assert_equal(session.resume_position, position);
    assert_intact("chat");
}

START_TEST(state_is_replaced_whole)
{
    append_with_state(0, 5, 5);
    assert_resumes_at(5);
    append_with_state(5, 1, 6);
    reopen_store();
    assert_resumes_at(6);
    assert_equal(describe(store, "chat").bytes, 6 * (32 + 4) + 48 + 2048);
}
END_TEST

START_TEST(session_resumes_from_a_state_that_lags)
{
    append_with_state(0, 5, 5);
    assert_change(grow("chat", &hybrid_layout, 4), 9, 0, 9);
    assert_resumes_at(5);
    append_with_state(9, 3, 10);
    assert_resumes_at(10);
    append_with_state(12, 0, 12);
    assert_resumes_at(12);
}
END_TEST

START_TEST(session_with_no_state_yet_resumes_from_0)
{
    grow("chat", &hybrid_layout, 4);
    assert_resumes_at(0);
    uint8_t room[48];
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(kvk_read_state(find_session(snapshot, "chat"), 0, NULL, room), KVK_NOT_FOUND,
                 "state");
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(lagging_state_is_no_use_once_its_tokens_are_gone)
{
    append_with_state(0, 5, 5);
    grow_under("chat", &hybrid_layout, 4, 5, KVK_UNSET);
    assert_resumes_at(5);
    grow_under("chat", &hybrid_layout, 1, 5, KVK_UNSET);
    assert_equal(describe(store, "chat").resume_position, 0);
    assert_refused(kvk_rewind(store, "chat", 5, NULL), KVK_NOT_HELD, "gone");
}
END_TEST

START_TEST(stateless_session_resumes_from_its_position)
{
    grow("chat", &plain_layout, 4);
    kvk_session session = describe(store, "chat");
    assert_equal(session.state_position, 0);
    assert_equal(session.resume_position, 4);
}
END_TEST

START_TEST(rewind_reaches_only_the_position_of_the_state)
{
    append_with_state(0, 15, 15);
    grow("chat", &hybrid_layout, 14);
    assert_refused(kvk_rewind(store, "chat", 27, NULL), KVK_NOT_HELD, "state", "nearest", "15");
    assert_refused(kvk_rewind(store, "chat", 29, NULL), KVK_NOT_HELD, "state", "15");
    assert_refused(kvk_rewind(store, "chat", 14, NULL), KVK_NOT_HELD, "state", " 0");
    assert_ok(kvk_rewind(store, "chat", 15, NULL));
    assert_resumes_at(15);
    remember_store();
    assert_ok(kvk_rewind(store, "chat", 15, NULL));
    assert_store_unchanged();
    assert_ok(kvk_rewind(store, "chat", 0, NULL));
    assert_resumes_at(0);
    assert_equal(describe(store, "chat").bytes, 0);
}
END_TEST

START_TEST(purely_recurrent_model_needs_no_rows)
{
    kvk_layout layout = {.layers = &hybrid_layout.layers[1], .layer_count = 1};
    kvk_update update = with_state(&layout, 0, 100, 100);
    assert_equal(apply(&update).position, 100);
    reopen_store();
    assert_resumes_at(100);
}
END_TEST

START_TEST(large_state_is_read_by_byte_range)
{
    static const kvk_range ranges[] = {
        {0, 1}, {131000, 131500}, {5, 700 * KIB}, {9 * MIB - 3, 9 * MIB}};
    static uint8_t read[700 * KIB];
    static uint8_t expected[700 * KIB];
    shape built = {0};
    shape_add_layer(&built, 0);
    shape_add_state(&built, KVK_U8, 1, 13);
    shape_add_state(&built, KVK_U8, 9, MIB);
    kvk_update update = with_state(&built.layout, 0, 1, 1);
    apply(&update);

    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    for (size_t i = 0; i < COUNT(ranges); i++) {
        assert_ok(kvk_read_state(session, 1, &ranges[i], read));
        pattern_state(0, 1, 1, ranges[i], expected);
        assert_bytes(read, expected, (size_t)(ranges[i].end - ranges[i].begin));
    }
    assert_fails(kvk_read_state(session, 0, &(kvk_range){0, 14}, read), KVK_INVALID, "13");
    assert_fails(kvk_read_state(session, 0, &(kvk_range){-1, 2}, read), KVK_INVALID, "range");
    assert_fails(kvk_read_state(session, 2, NULL, read), KVK_NOT_FOUND, "state");
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(bad_state_is_refused)
{
    append_with_state(0, 5, 5);
    kvk_update update = with_state(&hybrid_layout, 5, 2, 8);
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "state", "8");
    update.state_position = -2;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "state");
    update.state_position = KVK_UNSET;
    update.state_count = 1;
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "state", "2");
    update.state = (const void *[]){update.state[0], NULL};
    update.state_count = 2;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "state");

    kvk_update stateless = next_tokens("plain", &plain_layout, 1);
    stateless.state = update.state;
    stateless.state_count = 1;
    assert_refused(kvk_append(store, &stateless, NULL), KVK_WRONG_LAYOUT, "state");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("state");
    TCase *tests = add_store_case(suite, "state");
    tcase_add_test(tests, state_is_replaced_whole);
    tcase_add_test(tests, session_resumes_from_a_state_that_lags);
    tcase_add_test(tests, session_with_no_state_yet_resumes_from_0);
    tcase_add_test(tests, lagging_state_is_no_use_once_its_tokens_are_gone);
    tcase_add_test(tests, stateless_session_resumes_from_its_position);
    tcase_add_test(tests, rewind_reaches_only_the_position_of_the_state);
    tcase_add_test(tests, purely_recurrent_model_needs_no_rows);
    tcase_add_test(tests, large_state_is_read_by_byte_range);
    tcase_add_test(tests, bad_state_is_refused);
    return suite;
}
