/* The arithmetic that needs no store. */
#include "support/expect.h"
#include "support/suite.h"

enum {
    POSITIONS = 10
};

static kvk_ranges ranges_of(unsigned flags)
{
    kvk_ranges ranges = {0};
    for (int p = 0; p < POSITIONS; p++) {
        if (!(flags >> p & 1))
            continue;
        if (p == 0 || !(flags >> (p - 1) & 1))
            ranges.at[ranges.count++].begin = p;
        ranges.at[ranges.count - 1].end = p + 1;
    }
    return ranges;
}

static void check_layer(const kvk_layer *layer, unsigned kept)
{
    unsigned flags = kept;
    for (int p = 0; p < POSITIONS; p++)
        if (layer->sliding && p >= layer->sinks && POSITIONS - p > layer->window)
            flags &= ~(1U << p);
    kvk_ranges given = ranges_of(kept);
    kvk_ranges expected = ranges_of(flags);
    kvk_ranges held = kvk_layer_holds(layer, &given, POSITIONS);
    assert_equal(held.count, expected.count);
    assert_bytes(held.at, expected.at, held.count * sizeof *held.at);
    assert_equal(kvk_ranges_size(&held), __builtin_popcount(flags));
}

START_TEST(layer_holds_what_both_rules_keep_for_every_small_case)
{
    kvk_layer layer = {.tensors = &(kvk_tensor){"keys", KVK_U8, 1, 1}, .tensor_count = 1};
    for (unsigned kept = 0; kept < 1U << POSITIONS; kept++)
        check_layer(&layer, kept);
    layer.sliding = true;
    for (layer.window = 1; layer.window <= POSITIONS + 1; layer.window++)
        for (layer.sinks = 0; layer.sinks <= POSITIONS + 1; layer.sinks++)
            for (unsigned kept = 0; kept < 1U << POSITIONS; kept++)
                check_layer(&layer, kept);
}
END_TEST

START_TEST(huge_windows_and_sinks_do_not_overflow)
{
    kvk_layer layer = {
        .tensors = &(kvk_tensor){"keys", KVK_U8, 1, 1}, .tensor_count = 1, .sliding = true};
    layer.window = layer.sinks = INT64_MAX;
    kvk_ranges held =
        kvk_layer_holds(&layer, &(kvk_ranges){1, {{0, KVK_MAX_POSITION}}}, KVK_MAX_POSITION);
    assert_equal(kvk_ranges_size(&held), KVK_MAX_POSITION);
}
END_TEST

START_TEST(sizes_follow_dtype_and_shape)
{
    assert_equal(kvk_row_bytes(&(kvk_tensor){"keys", KVK_BF16, 8, 128}), 2048);
    assert_equal(kvk_row_bytes(&(kvk_tensor){"keys", KVK_Q8_0, 3, 64}), 6 * 34);
    assert_equal(kvk_row_bytes(&(kvk_tensor){"keys", KVK_OPAQUE(20), 2, 9}), 18);
    assert_equal(kvk_state_bytes(&(kvk_state_tensor){"state", KVK_F32, 3, {2, 3, 5}}), 120);
    assert_equal(kvk_state_bytes(&(kvk_state_tensor){"state", KVK_Q4_0, 2, {2, 64}}), 4 * 18);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("positions");
    TCase *tests = add_case(suite, "positions");
    tcase_add_test(tests, layer_holds_what_both_rules_keep_for_every_small_case);
    tcase_add_test(tests, huge_windows_and_sinks_do_not_overflow);
    tcase_add_test(tests, sizes_follow_dtype_and_shape);
    return suite;
}
