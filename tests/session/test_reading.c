/* Snapshots, and the ranges that can be read from them. */
#include "support/fixture.h"

#include <stdlib.h>

static kvk_snapshot *snapshot;
static uint8_t room[4][100 * 16];
static const kvk_output outputs[] = {
    {.data = room[0]}, {.data = room[1]}, {.data = room[2]}, {.data = room[3]}};

/* Layer 0 holds 0-3 and 80-99; layer 1 holds 0-1 and 94-99. */
static const kvk_session *session_with_gaps(void)
{
    grow_under("chat", &sliding_layout, 100, 20, 4);
    snapshot = begin_snapshot(store);
    return find_session(snapshot, "chat");
}

START_TEST(every_range_is_read_or_refused_by_what_is_held)
{
    const kvk_session *session = session_with_gaps();
    const kvk_layer *layer = &sliding_layout.layers[0];
    for (int64_t begin = 0; begin < 101; begin++)
        for (int64_t end = begin + 1; end < 102; end++) {
            kvk_range range = {begin, end};
            kvk_status status = compare_read(session, layer, &range, NULL, HEAD_MAJOR);
            if (end <= 4 || (begin >= 80 && end <= 100))
                assert_ok(status);
            else
                assert_fails(status, KVK_NOT_HELD, "\"chat\"", "layer 0", "0-3", "80-99");
        }
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(no_range_reads_each_layers_own_positions_without_a_gap)
{
    assert_ok(compare_read(session_with_gaps(), NULL, NULL, NULL, TOKEN_MAJOR));
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(only_the_layers_that_are_read_must_hold_the_range)
{
    const kvk_session *session = session_with_gaps();
    kvk_range range = {80, 100};
    assert_fails(kvk_read(session, &range, outputs, 4), KVK_NOT_HELD, "layer 1", "94-99");
    kvk_output values_of_layer_0[4] = {[1].data = room[1]};
    assert_ok(kvk_read(session, &range, values_of_layer_0, 4));
    uint8_t expected[16];
    pattern_row(0, &sliding_layout.layers[0], 1, 80, expected);
    assert_bytes(room[1], expected, sizeof expected);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(output_without_room_is_refused)
{
    const kvk_session *session = session_with_gaps();
    kvk_output sized[] = {{.data = room[0], .rows = 24}, {.data = room[1], .rows = 23}};
    assert_fails(kvk_read_layer(session, 0, NULL, sized, 2), KVK_INVALID, "23", "24");
    sized[1].rows = 24;
    assert_ok(kvk_read_layer(session, 0, NULL, sized, 2));
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(bad_reads_name_the_cause)
{
    const kvk_session *session = session_with_gaps();
    kvk_ranges held;
    kvk_view view;
    assert_fails(kvk_read(session, NULL, outputs, 3), KVK_WRONG_LAYOUT, "3", "4");
    assert_fails(kvk_read(session, NULL, NULL, 4), KVK_INVALID, "outputs");
    assert_fails(kvk_read(session, &(kvk_range){99, 98}, outputs, 4), KVK_INVALID, "range");
    assert_fails(kvk_read(session, &(kvk_range){-1, 1}, outputs, 4), KVK_INVALID, "range");
    assert_fails(kvk_read(session, &(kvk_range){98, INT64_MAX}, outputs, 4), KVK_NOT_HELD, "98");
    assert_fails(kvk_read_layer(session, 0, NULL, outputs, 4), KVK_WRONG_LAYOUT, "2", "4");
    assert_fails(kvk_read_layer(session, 7, NULL, outputs, 2), KVK_NOT_FOUND, "layer 7");
    assert_fails(kvk_held(session, 7, &held), KVK_NOT_FOUND, "\"chat\"", "layer 7");
    assert_fails(kvk_view_rows(session, 7, 0, 0, &view), KVK_NOT_FOUND, "layer 7");
    assert_fails(kvk_view_rows(session, 0, 2, 0, &view), KVK_NOT_FOUND, "tensor");
    assert_fails(kvk_view_rows(session, 1, 0, 93, &view), KVK_NOT_HELD, "layer 1", "93");
    assert_fails(kvk_view_rows(session, 1, 0, 100, &view), KVK_NOT_HELD, "100");
    assert_fails(kvk_view_rows(session, 1, 0, INT64_MAX, &view), KVK_NOT_HELD, "layer 1");
    assert_fails(kvk_find(snapshot, "chap", &session), KVK_NOT_FOUND, "\"chap\"");
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(empty_range_reads_nothing)
{
    memset(room, 7, sizeof room);
    assert_ok(kvk_read(session_with_gaps(), &(kvk_range){100, 100}, outputs, 4));
    assert_equal(room[0][0], 7);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(snapshot_keeps_its_state_while_the_store_changes_and_grows)
{
    const kvk_session *session = session_with_gaps();
    kvk_view view;
    assert_ok(kvk_view_rows(session, 0, 1, 99, &view));

    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    shape built = {0};
    const kvk_layout *large = shape_add_bytes(&built, MIB);
    for (int i = 0; i < 8; i++)
        grow("later", large, 3);

    uint8_t expected[16];
    pattern_row(0, &sliding_layout.layers[0], 1, 99, expected);
    assert_bytes(view.data, expected, sizeof expected);
    assert_ok(compare_content(session, NULL, 0));
    assert_fails(kvk_find(snapshot, "later", &session), KVK_NOT_FOUND, "later");
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(snapshot_outlives_its_handle)
{
    const kvk_session *session = session_with_gaps();
    close_store();
    assert_ok(compare_content(session, NULL, 0));
    kvk_snapshot_end(snapshot);
    reopen_store();
}
END_TEST

START_TEST(reading_writes_nothing)
{
    grow_under("chat", &sliding_layout, 100, 20, 4);
    close_store();
    size_t size = 0;
    void *before = read_file(DATA_PATH, &size);
    reopen_store();
    assert_intact("chat");
    assert_sound(store);
    remember_store();
    close_store();
    assert_equal(file_size(DATA_PATH), size);
    void *after = read_file(DATA_PATH, &size);
    assert_bytes(after, before, size);
    free(after);
    free(before);
}
END_TEST

START_TEST(bytes_count_what_is_held)
{
    const kvk_session *session = session_with_gaps();
    assert_equal(session->bytes, 24 * 32 + 8 * 32 + 24 * sizeof(int32_t));
    kvk_snapshot_end(snapshot);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("reading");
    TCase *tests = add_store_case(suite, "reading");
    tcase_add_test(tests, every_range_is_read_or_refused_by_what_is_held);
    tcase_add_test(tests, no_range_reads_each_layers_own_positions_without_a_gap);
    tcase_add_test(tests, only_the_layers_that_are_read_must_hold_the_range);
    tcase_add_test(tests, output_without_room_is_refused);
    tcase_add_test(tests, bad_reads_name_the_cause);
    tcase_add_test(tests, empty_range_reads_nothing);
    tcase_add_test(tests, snapshot_keeps_its_state_while_the_store_changes_and_grows);
    tcase_add_test(tests, snapshot_outlives_its_handle);
    tcase_add_test(tests, reading_writes_nothing);
    tcase_add_test(tests, bytes_count_what_is_held);
    return suite;
}
