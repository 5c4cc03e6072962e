/* Forks share their parent's blocks, and nothing else. */
#include "session/talk.h"

#include <stdio.h>

static shape wide;
static const int64_t fork_positions[] = {0, 1, 47, 48, 2999, 3000, KVK_UNSET};

START_TEST(parent_and_child_go_their_own_ways)
{
    int64_t at = fork_positions[_i] == KVK_UNSET ? 3000 : fork_positions[_i];
    talk *parent = talk_new("parent", &plain_layout, 0);
    talk_save(parent, 2990, 0);
    int64_t revision = talk_save(parent, 3000, 0).revision;
    kvk_change change;
    assert_ok(kvk_fork(store, "parent", "child", fork_positions[_i], NULL, &change));
    assert_change(change, at, 0, at);
    assert_equal(describe(store, "parent").revision, revision);
    kvk_update update =
        planned((batch_plan){"child", &plain_layout, .first = at, .tokens = 5, .salt = 1})->update;
    apply(&update);
    grow("parent", &plain_layout, 7);
    assert_intact("parent");
    assert_talk("child", talk_part(talk_new(NULL, &plain_layout, 0), at, 1));
}
END_TEST

static const char *const pairs[][2] = {{"parent", "child"}, {"child", "parent"}};

START_TEST(rewinding_trimming_or_deleting_one_leaves_the_other_whole)
{
    const char *changed = pairs[_i][0];
    const char *other = pairs[_i][1];
    grow("parent", shape_add_bytes(&wide, 8 * KIB), 290);
    grow("parent", &wide.layout, 10);
    assert_ok(kvk_fork(store, "parent", "child", KVK_UNSET, NULL, NULL));
    kvk_update update =
        planned((batch_plan){changed, &wide.layout, .first = 295, .tokens = 9, .salt = 1})->update;
    update.rewind_to = 295;
    apply(&update);
    assert_intact(other);
    assert_ok(kvk_rewind(store, changed, 100, NULL));
    assert_intact(other);
    assert_ok(kvk_trim(store, changed, 3, 1, NULL));
    assert_intact(other);
    assert_intact(changed);
    assert_ok(kvk_delete(store, &changed, 1));
    assert_holds(store, other, 0, "0-299");
    assert_intact(other);
    assert_equal(shared_bytes_of(other), 0);
}
END_TEST

START_TEST(hundred_forks_add_under_two_percent)
{
    grow("parent", shape_add_bytes(&wide, 32 * KIB), 2048);
    assert_equal(shared_bytes_of("parent"), 0);
    kvk_usage before = usage_of(store);
    for (int i = 0; i < 100; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "fork %d", i);
        assert_ok(kvk_fork(store, "parent", name, 2048 - i, NULL, NULL));
    }
    ck_assert_uint_lt(usage_of(store).live_bytes, before.live_bytes + before.live_bytes / 50);
    ck_assert_uint_lt(usage_of(store).file_bytes, before.file_bytes + before.file_bytes / 50);
    assert_equal(shared_bytes_of("fork 99"), describe(store, "fork 99").bytes);
    assert_intact("fork 99");
}
END_TEST

START_TEST(fork_has_the_metadata_and_earlier_checkpoints_but_no_pin)
{
    talk *parent = talk_new("parent", &hybrid_layout, 0);
    for (int64_t count = 10; count <= 30; count += 10)
        talk_save(parent, count, KVK_CHECKPOINT | KVK_PIN);
    kvk_update update = kvk_update_init("parent");
    update.metadata = &(kvk_field){"user", "ann"};
    update.metadata_count = 1;
    apply(&update);
    assert_ok(kvk_fork(store, "parent", "child", 20, NULL, NULL));
    assert_checkpoints("parent", "10 20 30");
    assert_ok(kvk_delete(store, (const char *[]){"parent"}, 1));
    assert_checkpoints("child", "10 20");
    assert_intact("child");
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *child = find_session(snapshot, "child");
    const kvk_field *fields = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(child, &fields, &count));
    assert_that(count == 1 && strcmp(fields->value, "ann") == 0, "wrong metadata");
    assert_ok(kvk_check(child, &talk_model, &hybrid_layout));
    assert_equal(child->pinned, false);
    assert_equal(child->state_position, 20);
    kvk_snapshot_end(snapshot);
    assert_ok(kvk_rewind(store, "child", 10, NULL));
    assert_intact("child");
}
END_TEST

START_TEST(fork_of_a_windowed_session_is_as_inexact)
{
    grow_under("parent", &plain_layout, 100, 8, 4);
    assert_ok(kvk_fork(store, "parent", "child", KVK_UNSET, NULL, NULL));
    assert_equal(describe(store, "child").inexact_from, 100);
    grow_under("child", &plain_layout, 1, 8, KVK_UNSET);
    assert_holds(store, "child", 0, "0-3 93-100");
    assert_intact("child");
}
END_TEST

START_TEST(fork_is_refused_where_a_rewind_would_be)
{
    grow("parent", &sliding_layout, 10);
    set_flags("parent", KVK_CHECKPOINT);
    grow("parent", &sliding_layout, 20);
    assert_refused(kvk_fork(store, "parent", "child", 20, NULL, NULL), KVK_NOT_HELD, "\"parent\"",
                   "works is 10");
    assert_refused(kvk_fork(store, "parent", "child", 31, NULL, NULL), KVK_NOT_HELD, "not yet");
    assert_refused(kvk_fork(store, "parent", "child", -2, NULL, NULL), KVK_INVALID, "-2");
    assert_refused(kvk_fork(store, "parent", "parent", 0, NULL, NULL), KVK_CONFLICT, "exists");
    assert_refused(kvk_fork(store, "nobody", "child", 0, NULL, NULL), KVK_NOT_FOUND, "nobody");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("fork");
    TCase *tests = add_store_case(suite, "fork");
    tcase_add_loop_test(tests, parent_and_child_go_their_own_ways, 0, COUNT(fork_positions));
    tcase_add_loop_test(tests, rewinding_trimming_or_deleting_one_leaves_the_other_whole, 0,
                        COUNT(pairs));
    tcase_add_test(tests, hundred_forks_add_under_two_percent);
    tcase_add_test(tests, fork_has_the_metadata_and_earlier_checkpoints_but_no_pin);
    tcase_add_test(tests, fork_of_a_windowed_session_is_as_inexact);
    tcase_add_test(tests, fork_is_refused_where_a_rewind_would_be);
    return suite;
}
