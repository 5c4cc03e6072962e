/* What the windows of calls, of trims and of layers keep. */
#include "support/fixture.h"

static const int64_t batch_sizes[] = {1, 4, 25, 100};

START_TEST(window_8_and_4_sinks_hold_0_to_3_and_92_to_99)
{
    int64_t evicted = 0;
    for (int64_t done = 0; done < 100; done += batch_sizes[_i])
        evicted += grow_under("chat", &plain_layout, batch_sizes[_i], 8, 4).evicted_count;
    assert_equal(evicted, 88);
    assert_equal(describe(store, "chat").seq_len, 12);
    assert_holds(store, "chat", 0, "0-3 92-99");
    assert_holds(store, "chat", 1, "0-3 92-99");
    assert_intact("chat");
}
END_TEST

START_TEST(window_that_is_not_yet_full_evicts_nothing)
{
    assert_change(grow_under("chat", &plain_layout, 12, 8, 4), 12, 0, 12);
    assert_holds(store, "chat", 0, "0-11");
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_change(grow_under("chat", &plain_layout, 1, 8, KVK_UNSET), 12, 1, 13);
    assert_holds(store, "chat", 0, "0-3 5-12");
}
END_TEST

START_TEST(window_applies_to_its_own_call_alone)
{
    assert_change(grow_under("chat", &plain_layout, 10, 3, KVK_UNSET), 3, 7, 10);
    assert_change(grow("chat", &plain_layout, 5), 8, 0, 15);
    assert_change(grow_under("chat", &plain_layout, 1, 100, KVK_UNSET), 9, 0, 16);
    assert_holds(store, "chat", 0, "7-15");
    assert_intact("chat");
}
END_TEST

START_TEST(sinks_stay_for_later_windows_and_trims)
{
    grow_under("chat", &plain_layout, 1, KVK_NO_WINDOW, 3);
    reopen_store();
    assert_equal(describe(store, "chat").sinks, 3);
    grow_under("chat", &plain_layout, 19, 5, KVK_UNSET);
    assert_holds(store, "chat", 0, "0-2 15-19");
    assert_ok(kvk_trim(store, "chat", 2, KVK_UNSET, NULL));
    assert_holds(store, "chat", 0, "0-2 18-19");
    assert_intact("chat");
}
END_TEST

START_TEST(lowered_sinks_go_with_the_next_window)
{
    grow_under("chat", &plain_layout, 20, 5, 4);
    assert_change(grow_under("chat", &plain_layout, 1, KVK_NO_WINDOW, 2), 10, 0, 21);
    assert_holds(store, "chat", 0, "0-3 15-20");
    assert_change(grow_under("chat", &plain_layout, 1, 7, KVK_UNSET), 9, 2, 22);
    assert_holds(store, "chat", 0, "0-1 15-21");
    assert_ok(kvk_trim(store, "chat", 7, 0, NULL));
    assert_holds(store, "chat", 0, "15-21");
    assert_intact("chat");
}
END_TEST

START_TEST(lowered_sinks_can_be_raised_while_they_are_held)
{
    grow_under("chat", &plain_layout, 20, 5, 4);
    grow_under("chat", &plain_layout, 1, KVK_NO_WINDOW, 1);
    grow_under("chat", &plain_layout, 1, 2, 4);
    assert_holds(store, "chat", 0, "0-3 20-21");
    assert_intact("chat");
}
END_TEST

START_TEST(sinks_that_are_gone_cannot_be_asked_for)
{
    grow_under("chat", &plain_layout, 20, 5, 2);
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.sinks = 3;
    assert_refused(kvk_append(store, &update, NULL), KVK_NOT_HELD, "\"chat\"", "sinks", "3");
    assert_refused(kvk_trim(store, "chat", 5, 3, NULL), KVK_NOT_HELD, "sinks");
    assert_ok(kvk_trim(store, "chat", 5, 0, NULL));
    assert_refused(kvk_trim(store, "chat", 5, 1, NULL), KVK_NOT_HELD, "sink");
}
END_TEST

START_TEST(layer_window_always_applies)
{
    assert_change(grow("chat", &sliding_layout, 8), 8, 0, 8);
    assert_holds(store, "chat", 1, "0-7");
    assert_change(grow("chat", &sliding_layout, 12), 20, 0, 20);
    assert_holds(store, "chat", 0, "0-19");
    assert_holds(store, "chat", 1, "0-1 14-19");
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_intact("chat");
}
END_TEST

static const struct {
    int64_t window, sinks;
    const char *full, *sliding;
} combinations[] = {
    {10, 4, "0-3 20-29", "0-1 24-29"},
    {3, 4, "0-3 27-29", "0-1 27-29"},
    {10, 1, "0 20-29", "0 24-29"},
    {3, 0, "27-29", "27-29"},
    {2, 26, "0-25 28-29", "0-1 24-25 28-29"},
};

START_TEST(layer_keeps_a_position_only_if_both_rules_do)
{
    grow_under("at once", &sliding_layout, 30, combinations[_i].window, combinations[_i].sinks);
    for (int i = 0; i < 30; i++)
        grow_under("by token", &sliding_layout, 1, combinations[_i].window, combinations[_i].sinks);
    static const char *const names[] = {"at once", "by token"};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_holds(store, names[i], 0, combinations[_i].full);
        assert_holds(store, names[i], 1, combinations[_i].sliding);
        assert_intact(names[i]);
    }
}
END_TEST

START_TEST(seq_len_is_that_of_the_longest_layer)
{
    shape built = {0};
    shape_add_bytes(&built, 4);
    shape_slide(&built, 3, 0);
    shape_add_bytes(&built, 4);
    shape_slide(&built, 5, 1);
    assert_change(grow("chat", &built.layout, 10), 6, 4, 10);
    assert_change(grow("chat", &built.layout, 1), 6, 1, 11);
    kvk_session session = describe(store, "chat");
    assert_ranges(&session.history.kept, "0-10");
    assert_intact("chat");
}
END_TEST

START_TEST(trim_keeps_the_newest)
{
    grow("chat", &plain_layout, 30);
    kvk_change change;
    assert_ok(kvk_trim(store, "chat", 10, 2, &change));
    assert_change(change, 12, 18, 30);
    assert_equal(change.dropped_count, 0);
    assert_holds(store, "chat", 1, "0-1 20-29");
    assert_change(grow("chat", &plain_layout, 1), 13, 0, 31);
    assert_intact("chat");
}
END_TEST

START_TEST(trim_that_drops_nothing_keeps_the_revision)
{
    int64_t revision = grow("chat", &plain_layout, 5).revision;
    kvk_change change;
    remember_store();
    assert_ok(kvk_trim(store, "chat", 5, KVK_UNSET, &change));
    assert_store_unchanged();
    assert_change(change, 5, 0, 5);
    assert_equal(change.revision, revision);
}
END_TEST

START_TEST(first_eviction_ends_exactness)
{
    grow_under("window", &plain_layout, 8, 8, KVK_UNSET);
    grow_under("window", &plain_layout, 3, 8, KVK_UNSET);
    grow_under("window", &plain_layout, 3, 8, KVK_UNSET);
    assert_equal(describe(store, "window").inexact_from, 11);
    grow("trim", &plain_layout, 9);
    assert_ok(kvk_trim(store, "trim", 4, KVK_UNSET, NULL));
    assert_equal(describe(store, "trim").inexact_from, 9);
}
END_TEST

START_TEST(earliest_declared_inexactness_stays)
{
    static const int64_t declared[] = {7, 9, 3};
    static const int64_t recorded[] = {7, 7, 3};
    for (size_t i = 0; i < COUNT(declared); i++) {
        kvk_update update = next_tokens("chat", &plain_layout, 10);
        update.inexact_from = declared[i];
        apply(&update);
        assert_equal(describe(store, "chat").inexact_from, recorded[i]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("windows");
    TCase *tests = add_store_case(suite, "windows");
    tcase_add_loop_test(tests, window_8_and_4_sinks_hold_0_to_3_and_92_to_99, 0,
                        COUNT(batch_sizes));
    tcase_add_test(tests, window_that_is_not_yet_full_evicts_nothing);
    tcase_add_test(tests, window_applies_to_its_own_call_alone);
    tcase_add_test(tests, sinks_stay_for_later_windows_and_trims);
    tcase_add_test(tests, lowered_sinks_go_with_the_next_window);
    tcase_add_test(tests, lowered_sinks_can_be_raised_while_they_are_held);
    tcase_add_test(tests, sinks_that_are_gone_cannot_be_asked_for);
    tcase_add_test(tests, layer_window_always_applies);
    tcase_add_loop_test(tests, layer_keeps_a_position_only_if_both_rules_do, 0,
                        COUNT(combinations));
    tcase_add_test(tests, seq_len_is_that_of_the_longest_layer);
    tcase_add_test(tests, trim_keeps_the_newest);
    tcase_add_test(tests, trim_that_drops_nothing_keeps_the_revision);
    tcase_add_test(tests, first_eviction_ends_exactness);
    tcase_add_test(tests, earliest_declared_inexactness_stays);
    return suite;
}
