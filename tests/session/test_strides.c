/* Rows on their way in and out of the caller's memory, and views of them. */
#include "support/fixture.h"

static const struct {
    uint32_t heads, head_size;
    int64_t tokens;
} sizes[] = {{1, 1, 40}, {3, 5, 700}, {4, 64, 70}, {8, 2500, 5}};

START_TEST(every_form_in_gives_every_form_out)
{
    shape built = {0};
    int size = _i / ARRANGEMENTS;
    const kvk_layout *layout =
        shape_add_attention(&built, 2, KVK_F16, sizes[size].heads, sizes[size].head_size);
    int64_t tokens = sizes[size].tokens;
    arrangement form = (arrangement)(_i % ARRANGEMENTS);
    apply(&planned((batch_plan){"chat", layout, 0, tokens - 1, .form = form})->update);
    apply(&planned((batch_plan){"chat", layout, tokens - 1, 1, .form = form})->update);

    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    kvk_range inner = {1, tokens - 1};
    for (int out = 0; out < ARRANGEMENTS; out++) {
        assert_ok(compare_read(session, NULL, NULL, NULL, (arrangement)out));
        assert_ok(compare_read(session, &layout->layers[1], &inner, NULL, (arrangement)out));
    }
    kvk_snapshot_end(snapshot);
}
END_TEST

/* A read this large may take a path that bypasses the processor's caches. */
START_TEST(large_read_is_exact_at_any_alignment)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 2, KVK_F16, 4, 128);
    grow("chat", layout, 5001);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_ok(compare_read(session, NULL, NULL, NULL, TOKEN_MAJOR));
    assert_ok(compare_read(session, NULL, NULL, NULL, HEAD_MAJOR));
    assert_ok(compare_read(session, NULL, NULL, NULL, PADDED));
    kvk_snapshot_end(snapshot);
}
END_TEST

/* Written out by hand, so that the test's own buffers cannot share a mistake with the library. */
START_TEST(strides_mean_what_the_header_says)
{
    static const uint8_t token_major[] = {111, 112, 113, 121, 122, 123,
                                          211, 212, 213, 221, 222, 223};
    static const uint8_t head_major[] = {111, 112, 113, 211, 212, 213,
                                         121, 122, 123, 221, 222, 223};
    static const uint8_t transposed[] = {111, 211, 112, 212, 113, 213,
                                         121, 221, 122, 222, 123, 223};
    shape built = {0};
    kvk_update update = kvk_update_init("chat");
    update.layout = shape_add_attention(&built, 1, KVK_U8, 2, 3);
    update.tokens = 2;
    update.inputs = (kvk_input[]){{head_major, 3, 6, 0, 0}, {transposed, 1, 6, 2, 0}};
    update.input_count = 2;
    apply(&update);

    uint8_t read[2][12];
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_output outputs[] = {{.data = read[0]}, {.data = read[1]}};
    assert_ok(kvk_read(find_session(snapshot, "chat"), NULL, outputs, 2));
    assert_bytes(read[0], token_major, sizeof token_major);
    assert_bytes(read[1], token_major, sizeof token_major);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(input_may_have_only_the_rows_that_are_kept)
{
    grow("chat", &plain_layout, 5);
    batch *newest =
        planned((batch_plan){"chat", &plain_layout, 5, 50, .rows = 8, .form = (arrangement)_i});
    newest->update.window = 8;
    newest->update.sinks = 3;
    assert_change(apply(&newest->update), 11, 44, 55);
    assert_intact("chat");
}
END_TEST

START_TEST(sliding_layer_may_bring_fewer_rows_than_the_others)
{
    grow("chat", &sliding_layout, 2);
    batch *all = planned((batch_plan){"chat", &sliding_layout, 2, 50, .rows = 0});
    const batch *newest = planned((batch_plan){"chat", &sliding_layout, 2, 50, .rows = 6});
    all->inputs[2] = newest->inputs[2];
    all->inputs[3] = newest->inputs[3];
    apply(&all->update);
    assert_holds(store, "chat", 1, "0-1 46-51");
    assert_intact("chat");
}
END_TEST

START_TEST(input_that_lacks_a_kept_row_is_refused)
{
    kvk_update update = planned((batch_plan){"chat", &plain_layout, 0, 50, .rows = 8})->update;
    update.window = 9;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "rows", "layer 0");
    update.window = 8;
    update.sinks = 1;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "rows", "layer 0");
}
END_TEST

START_TEST(quantised_rows_take_no_element_stride)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 1, KVK_Q8_0, 1, 32);
    batch *next = planned((batch_plan){"chat", layout, .tokens = 1});
    apply(&next->update);
    next->inputs[1].element_stride = 2;
    assert_refused(kvk_append(store, &next->update, NULL), KVK_INVALID, "stride", "q8_0");

    uint8_t room[128];
    kvk_output outputs[] = {{.data = room, .element_stride = 2}, {0}};
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(kvk_read(find_session(snapshot, "chat"), NULL, outputs, 2), KVK_INVALID, "stride");
    kvk_snapshot_end(snapshot);
}
END_TEST

/* Odd rows come first, so that nothing after them is aligned by luck. */
START_TEST(views_are_aligned_and_cover_what_is_held)
{
    static const uint32_t widths[] = {1, 3, 301, 9001};
    static const kvk_dtype dtypes[] = {KVK_F16, KVK_F32, KVK_F64};
    shape built = {0};
    for (uint32_t l = 0; l < COUNT(dtypes); l++) {
        shape_add_layer(&built, l);
        shape_add_tensor(&built, KVK_U8, 1, widths[_i]);
        shape_add_tensor(&built, dtypes[l], 1, widths[_i]);
        shape_add_tensor(&built, KVK_U8, 1, 8);
    }
    for (int64_t tokens = 1; tokens < 12; tokens++) {
        grow_under("chat", &built.layout, tokens, 37, 3);
        kvk_snapshot *snapshot = begin_snapshot(store);
        for (size_t l = 0; l < COUNT(dtypes); l++)
            assert_ok(compare_views(find_session(snapshot, "chat"), &built.layers[l], NULL));
        kvk_snapshot_end(snapshot);
    }
}
END_TEST

START_TEST(view_of_a_large_run_is_not_a_copy)
{
    shape built = {0};
    grow("chat", shape_add_bytes(&built, 100 * KIB), 3);
    kvk_snapshot *snapshots[] = {begin_snapshot(store), begin_snapshot(store)};
    kvk_view views[2];
    for (size_t i = 0; i < 2; i++)
        assert_ok(kvk_view_rows(find_session(snapshots[i], "chat"), 0, 0, 1, &views[i]));
    ck_assert_ptr_eq(views[0].data, views[1].data);
    kvk_snapshot_end(snapshots[0]);
    kvk_snapshot_end(snapshots[1]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("strides");
    TCase *tests = add_store_case(suite, "strides");
    tcase_add_loop_test(tests, every_form_in_gives_every_form_out, 0, COUNT(sizes) * ARRANGEMENTS);
    tcase_add_test(tests, large_read_is_exact_at_any_alignment);
    tcase_add_test(tests, strides_mean_what_the_header_says);
    tcase_add_loop_test(tests, input_may_have_only_the_rows_that_are_kept, 0, ARRANGEMENTS);
    tcase_add_test(tests, sliding_layer_may_bring_fewer_rows_than_the_others);
    tcase_add_test(tests, input_that_lacks_a_kept_row_is_refused);
    tcase_add_test(tests, quantised_rows_take_no_element_stride);
    tcase_add_loop_test(tests, views_are_aligned_and_cover_what_is_held, 0, 4);
    tcase_add_test(tests, view_of_a_large_run_is_not_a_copy);
    return suite;
}
