#include "support/fixture.h"

START_TEST(rewind_drops_the_newest_tokens)
{
    int64_t revision = grow("chat", &plain_layout, 20).revision;
    kvk_change change;
    assert_ok(kvk_rewind(store, "chat", 12, &change));
    assert_change(change, 12, 0, 12);
    assert_equal(change.dropped_count, 8);
    ck_assert_int_gt(change.revision, revision);
    assert_holds(store, "chat", 1, "0-11");
    assert_intact("chat");
}
END_TEST

static const int64_t token_sizes[] = {1, 700, 50 * KIB, 300 * KIB};

START_TEST(tokens_after_a_rewind_replace_the_dropped_ones)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, token_sizes[_i]);
    uint32_t salts[12] = {0};
    grow("chat", layout, 12);
    for (int64_t first = 11; first >= 0; first--) {
        uint32_t salt = (uint32_t)first + 1;
        batch *again = planned((batch_plan){"chat", layout, first, 12 - first, .salt = salt});
        again->update.rewind_to = first;
        kvk_change change = apply(&again->update);
        assert_change(change, 12, 0, 12);
        assert_equal(change.dropped_count, 12 - first);
        for (int64_t p = first; p < 12; p++)
            salts[p] = salt;
        kvk_snapshot *snapshot = begin_snapshot(store);
        assert_ok(compare_content(find_session(snapshot, "chat"), salts, 0));
        kvk_snapshot_end(snapshot);
    }
}
END_TEST

START_TEST(rewind_to_0_always_works_and_keeps_the_session)
{
    grow_under("chat", &sliding_layout, 50, 4, KVK_UNSET);
    kvk_change change;
    assert_ok(kvk_rewind(store, "chat", 0, &change));
    assert_change(change, 0, 0, 0);
    assert_equal(change.dropped_count, 4);
    kvk_session session = describe(store, "chat");
    assert_equal(session.inexact_from, KVK_UNSET);
    assert_equal(session.history.digest_end, 0);
    assert_change(grow_under("chat", &sliding_layout, 9, 2, 3), 5, 4, 9);
    assert_intact("chat");
}
END_TEST

START_TEST(rewind_to_the_current_position_changes_nothing)
{
    int64_t revision = grow_under("chat", &sliding_layout, 20, 3, KVK_UNSET).revision;
    kvk_change change;
    remember_store();
    assert_ok(kvk_rewind(store, "chat", 20, &change));
    assert_store_unchanged();
    assert_equal(change.revision, revision);
    assert_equal(change.dropped_count, 0);
}
END_TEST

START_TEST(rewind_to_a_position_not_yet_reached_is_refused)
{
    grow("chat", &plain_layout, 20);
    assert_refused(kvk_rewind(store, "chat", 21, NULL), KVK_NOT_HELD, "\"chat\"", "21", "20");
}
END_TEST

START_TEST(rewind_into_a_gap_names_the_nearest_position_below)
{
    grow_under("chat", &plain_layout, 100, 8, 4);
    assert_refused(kvk_rewind(store, "chat", 50, NULL), KVK_NOT_HELD, "\"chat\"", "50", "nearest",
                   " 4");
    assert_refused(kvk_rewind(store, "chat", 92, NULL), KVK_NOT_HELD, "92", " 4");
    assert_refused(kvk_rewind(store, "chat", 5, NULL), KVK_NOT_HELD, " 4");
    assert_ok(kvk_rewind(store, "chat", 93, NULL));
    assert_holds(store, "chat", 0, "0-3 92");
    kvk_change change;
    assert_ok(kvk_rewind(store, "chat", 4, &change));
    assert_equal(change.dropped_count, 1);
    assert_change(grow("chat", &plain_layout, 2), 6, 0, 6);
    assert_intact("chat");
}
END_TEST

START_TEST(sliding_layer_must_hold_its_whole_window)
{
    grow("chat", &sliding_layout, 30);
    assert_refused(kvk_rewind(store, "chat", 29, NULL), KVK_NOT_HELD, "layer 1", "24-29", "nearest",
                   " 2");
    assert_refused(kvk_rewind(store, "chat", 3, NULL), KVK_NOT_HELD, "layer 1");
    assert_ok(kvk_rewind(store, "chat", 2, NULL));
    grow("chat", &sliding_layout, 10);
    assert_holds(store, "chat", 1, "0-1 6-11");
    assert_intact("chat");
}
END_TEST

START_TEST(sliding_layer_that_has_lost_nothing_can_go_back)
{
    grow("chat", &sliding_layout, 8);
    assert_ok(kvk_rewind(store, "chat", 7, NULL));
    assert_holds(store, "chat", 1, "0-6");
    assert_intact("chat");
}
END_TEST

START_TEST(rewind_clamps_inexactness_and_clears_it_on_a_whole_prefix)
{
    grow_under("chat", &plain_layout, 20, 8, 4);
    grow("chat", &plain_layout, 5);
    assert_ok(kvk_rewind(store, "chat", 22, NULL));
    assert_equal(describe(store, "chat").inexact_from, 20);
    assert_ok(kvk_rewind(store, "chat", 15, NULL));
    assert_equal(describe(store, "chat").inexact_from, 15);
    assert_ok(kvk_rewind(store, "chat", 4, NULL));
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
}
END_TEST

START_TEST(eviction_is_counted_from_after_the_rewind)
{
    grow("chat", &plain_layout, 20);
    batch *again = planned((batch_plan){"chat", &plain_layout, .first = 10, .tokens = 3});
    again->update.rewind_to = 10;
    again->update.window = 5;
    kvk_change change = apply(&again->update);
    assert_change(change, 5, 8, 13);
    assert_equal(change.dropped_count, 10);
    assert_intact("chat");
}
END_TEST

START_TEST(epoch_changes_only_when_positions_can_get_other_bytes)
{
    grow("chat", &plain_layout, 20);
    int64_t first = describe(store, "chat").epoch;
    grow_under("chat", &plain_layout, 5, 10, KVK_UNSET);
    assert_equal(describe(store, "chat").epoch, first);

    assert_ok(kvk_rewind(store, "chat", 22, NULL));
    grow("chat", &plain_layout, 3);
    int64_t second = describe(store, "chat").epoch;
    ck_assert_int_ne(second, first);

    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    grow("chat", &plain_layout, 25);
    ck_assert_int_ne(describe(store, "chat").epoch, first);
    ck_assert_int_ne(describe(store, "chat").epoch, second);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("rewind");
    TCase *tests = add_store_case(suite, "rewind");
    tcase_add_test(tests, rewind_drops_the_newest_tokens);
    tcase_add_loop_test(tests, tokens_after_a_rewind_replace_the_dropped_ones, 0,
                        COUNT(token_sizes));
    tcase_add_test(tests, rewind_to_0_always_works_and_keeps_the_session);
    tcase_add_test(tests, rewind_to_the_current_position_changes_nothing);
    tcase_add_test(tests, rewind_to_a_position_not_yet_reached_is_refused);
    tcase_add_test(tests, rewind_into_a_gap_names_the_nearest_position_below);
    tcase_add_test(tests, sliding_layer_must_hold_its_whole_window);
    tcase_add_test(tests, sliding_layer_that_has_lost_nothing_can_go_back);
    tcase_add_test(tests, rewind_clamps_inexactness_and_clears_it_on_a_whole_prefix);
    tcase_add_test(tests, eviction_is_counted_from_after_the_rewind);
    tcase_add_test(tests, epoch_changes_only_when_positions_can_get_other_bytes);
    return suite;
}
