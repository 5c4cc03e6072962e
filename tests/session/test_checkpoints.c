/* Checkpoints let sliding windows and state go back. */
#include "session/talk.h"

static const struct {
    const kvk_layout *layout;
} forgetful[] = {{&sliding_layout}, {&hybrid_layout}};

static void grow_to(int64_t position, const kvk_layout *layout, uint32_t flags, const char *label)
{
    int64_t first = has_session(store, "chat") ? describe(store, "chat").position : 0;
    kvk_update update = planned((batch_plan){"chat", layout, first, position - first,
                                             .state_position = count_states(layout) ? position : 0})
                            ->update;
    update.flags = flags;
    update.checkpoint_label = label;
    apply(&update);
}

static kvk_status set_limit(int64_t limit)
{
    kvk_update update = kvk_update_init("chat");
    update.max_checkpoints = limit;
    return kvk_append(store, &update, NULL);
}

START_TEST(rewind_goes_back_to_a_checkpoint_and_drops_later_ones)
{
    grow_to(20, forgetful[_i].layout, KVK_CHECKPOINT, "system");
    grow_to(40, forgetful[_i].layout, KVK_CHECKPOINT, NULL);
    grow_to(60, forgetful[_i].layout, 0, NULL);
    assert_checkpoints("chat", "20:system 40");
    assert_refused(kvk_rewind(store, "chat", 39, NULL), KVK_NOT_HELD, "works is 20");
    for (int round = 0; round < 2; round++) {
        assert_ok(kvk_rewind(store, "chat", 20, NULL));
        assert_checkpoints("chat", "20:system");
        assert_equal(describe(store, "chat").resume_position, 20);
        assert_intact("chat");
        grow_to(50, forgetful[_i].layout, 0, NULL);
        assert_intact("chat");
    }
}
END_TEST

START_TEST(checkpoint_is_read_without_changing_anything)
{
    grow_to(20, forgetful[_i].layout, KVK_CHECKPOINT, NULL);
    grow_to(60, forgetful[_i].layout, 0, NULL);
    remember_store();
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *now = find_session(snapshot, "chat");
    const kvk_session *then = NULL;
    assert_fails(kvk_find_at(now, 21, &then), KVK_NOT_HELD, "works is 20");
    assert_ok(kvk_find_at(now, 20, &then));
    assert_equal(then->resume_position, 20);
    assert_ok(compare_content(then, NULL, 0));
    assert_ok(compare_content(now, NULL, 0));
    kvk_snapshot_end(snapshot);
    assert_store_unchanged();
}
END_TEST

START_TEST(checkpoint_shares_blocks_until_it_is_dropped)
{
    static shape large;
    shape_add_bytes(&large, 16 * KIB);
    shape_slide(&large, 128, 0);
    grow("chat", &large.layout, 128);
    uint64_t alone = usage_of(store).live_bytes;
    set_flags("chat", KVK_CHECKPOINT);
    ck_assert_uint_lt(usage_of(store).live_bytes, alone + 4 * KIB);
    grow("chat", &large.layout, 128);
    ck_assert_uint_gt(usage_of(store).live_bytes, alone + 128 * (16 * KIB));
    kvk_update update = kvk_update_init("chat");
    update.drop_checkpoint = 128;
    apply(&update);
    ck_assert_uint_lt(usage_of(store).live_bytes, alone + 8 * KIB);
    assert_refused(kvk_append(store, &update, NULL), KVK_NOT_FOUND, "no checkpoint at 128");
}
END_TEST

START_TEST(taking_one_again_keeps_its_label_unless_another_is_given)
{
    grow_to(20, &sliding_layout, KVK_CHECKPOINT, "first");
    grow_to(20, &sliding_layout, KVK_CHECKPOINT, NULL);
    assert_checkpoints("chat", "20:first");
    grow_to(20, &sliding_layout, KVK_CHECKPOINT, "second");
    assert_checkpoints("chat", "20:second");
}
END_TEST

START_TEST(thinning_keeps_the_earliest_the_newest_and_then_labelled_ones)
{
    for (int64_t position = 10; position <= 300; position += 10)
        grow_to(position, forgetful[_i].layout, KVK_CHECKPOINT, position == 20 ? "tools" : NULL);
    assert_equal(describe(store, "chat").checkpoint_count, KVK_DEFAULT_CHECKPOINTS);
    assert_ok(set_limit(3));
    assert_checkpoints("chat", "10 20:tools 300");
    assert_ok(set_limit(2));
    grow_to(310, forgetful[_i].layout, KVK_CHECKPOINT, NULL);
    assert_checkpoints("chat", "10 310");
    assert_refused(set_limit(1), KVK_INVALID, NULL);
    remember_store();
    ck_assert_int_ne(set_limit(KVK_MAX_CHECKPOINTS + 1), KVK_OK);
    assert_store_unchanged();
    assert_ok(kvk_rewind(store, "chat", 10, NULL));
    assert_intact("chat");
}
END_TEST

START_TEST(session_can_have_the_most_checkpoints)
{
    grow("chat", &sliding_layout, 1);
    assert_ok(set_limit(KVK_MAX_CHECKPOINTS));
    for (int64_t i = 1; i <= KVK_MAX_CHECKPOINTS + 2; i++)
        grow_to(10 * i, &sliding_layout, KVK_CHECKPOINT, "label");
    assert_equal(describe(store, "chat").checkpoint_count, KVK_MAX_CHECKPOINTS);
}
END_TEST

START_TEST(checkpoint_goes_with_the_token_before_it)
{
    for (int64_t position = 10; position <= 40; position += 10)
        grow_to(position, forgetful[_i].layout, KVK_CHECKPOINT, NULL);
    assert_ok(kvk_trim(store, "chat", 11, 10, NULL));
    assert_checkpoints("chat", "10 30 40");
    assert_ok(kvk_rewind(store, "chat", 30, NULL));
    assert_holds(store, "chat", 0, "0-9 29");
    assert_intact("chat");
    assert_ok(kvk_rewind(store, "chat", 10, NULL));
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_intact("chat");
}
END_TEST

START_TEST(checkpoint_needs_the_state_of_its_position)
{
    grow_to(20, &hybrid_layout, 0, NULL);
    kvk_update update = next_tokens("chat", &hybrid_layout, 5);
    update.flags = KVK_CHECKPOINT;
    assert_refused(kvk_append(store, &update, NULL), KVK_NOT_HELD, "no state");
}
END_TEST

START_TEST(copy_has_the_checkpoints_and_the_pin)
{
    grow_to(20, forgetful[_i].layout, KVK_CHECKPOINT | KVK_PIN, "system");
    grow_to(60, forgetful[_i].layout, 0, NULL);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(kvk_copy(find_session(snapshot, "chat"), store, "copy", NULL));
    kvk_snapshot_end(snapshot);
    assert_checkpoints("copy", "20:system");
    assert_equal(describe(store, "copy").pinned, true);
    assert_ok(kvk_rewind(store, "copy", 20, NULL));
    assert_intact("copy");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checkpoints");
    TCase *tests = add_store_case(suite, "checkpoints");
    tcase_add_loop_test(tests, rewind_goes_back_to_a_checkpoint_and_drops_later_ones, 0,
                        COUNT(forgetful));
    tcase_add_loop_test(tests, checkpoint_is_read_without_changing_anything, 0, COUNT(forgetful));
    tcase_add_test(tests, checkpoint_shares_blocks_until_it_is_dropped);
    tcase_add_test(tests, taking_one_again_keeps_its_label_unless_another_is_given);
    tcase_add_loop_test(tests, thinning_keeps_the_earliest_the_newest_and_then_labelled_ones, 0,
                        COUNT(forgetful));
    tcase_add_test(tests, session_can_have_the_most_checkpoints);
    tcase_add_loop_test(tests, checkpoint_goes_with_the_token_before_it, 0, COUNT(forgetful));
    tcase_add_test(tests, checkpoint_needs_the_state_of_its_position);
    tcase_add_loop_test(tests, copy_has_the_checkpoints_and_the_pin, 0, COUNT(forgetful));
    return suite;
}
