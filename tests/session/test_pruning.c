/* Under a long window, the records of evicted tokens go a few at a time. */
#include "support/fixture.h"

enum {
    WINDOW = 512,
    TOKEN_BYTES = 8000,
    MOST_STALE = 8
};

START_TEST(steps_leave_only_a_few_evicted_tokens_behind)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, TOKEN_BYTES);
    int64_t sinks = _i == 0 ? 0 : 3;
    for (int64_t i = 0; i < WINDOW + sinks; i++)
        grow_under("chat", layout, 1, WINDOW, sinks);
    uint64_t full = usage_of(store).live_bytes;
    for (int64_t i = 0; i < 200; i++) {
        grow_under("chat", layout, i % 11 == 10 ? 1 + i % 7 : 1, WINDOW, sinks);
        ck_assert_uint_lt(usage_of(store).live_bytes, full + (uint64_t)MOST_STALE * TOKEN_BYTES);
    }
    assert_intact("chat");
}
END_TEST

START_TEST(a_trim_takes_those_too)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, TOKEN_BYTES);
    for (int64_t i = 0; i < WINDOW + MOST_STALE - 1; i++)
        grow_under("chat", layout, 1, WINDOW, KVK_UNSET);
    assert_ok(kvk_trim(store, "chat", 1, KVK_UNSET, NULL));
    ck_assert_uint_lt(usage_of(store).live_bytes, (uint64_t)2 * TOKEN_BYTES);
    assert_intact("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pruning");
    TCase *tests = add_store_case(suite, "pruning");
    tcase_add_loop_test(tests, steps_leave_only_a_few_evicted_tokens_behind, 0, 2);
    tcase_add_test(tests, a_trim_takes_those_too);
    return suite;
}
