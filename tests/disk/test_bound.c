/* A budget bounds what the files take of the disk. */
#include "space.h"

#include "support/random.h"
#include "system/intercept.h"
#include "system/peer.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static int64_t budget, peak;
static int punches, passes, sleeps, punch_error;

static verdict watch(system_call call)
{
    static bool punching;
    punches += call == CALL_PUNCH;
    passes += call == CALL_PUNCH && !punching;
    punching = call == CALL_PUNCH;
    sleeps += call == CALL_SLEEP;
    if (call == CALL_META_WRITE && store_disk_bytes() > peak)
        peak = store_disk_bytes();
    return (verdict){.error = call == CALL_PUNCH ? punch_error : 0};
}

static void set_budget(int64_t bytes)
{
    assert_ok(kvk_set_budget(store, (uint64_t)(budget = bytes)));
    intercept(watch);
}

static int64_t bound(void)
{
    return budget * 115 / 100 + 2 * MIB;
}

#define assert_bounded() ck_assert_int_le(store_disk_bytes(), bound())

/* Sessions of many sizes leave gaps that the next do not fit. */
START_TEST(files_stay_within_the_bound_during_and_after_each_change)
{
    static const int64_t largest[] = {256 * KIB, 6 * MIB, 12 * MIB};
    rng random = {(uint64_t)setting("KVKEEP_TEST_SEED", 1)};
    set_budget(16 * MIB);
    int64_t fullest = 0;
    for (int64_t i = 0, written = 0; written < 6 * budget; i++) {
        int64_t bytes = rng_between(&random, TOKEN_BYTES, largest[_i]);
        grow_bytes(numbered(i), bytes);
        written += bytes;
        assert_bounded();
        int64_t live = (int64_t)usage_of(store).live_bytes;
        fullest = live > fullest ? live : fullest;
    }
    ck_assert_int_le(peak, bound());
    ck_assert_int_ge(fullest, budget - largest[_i] / 4);
}
END_TEST

START_TEST(steady_churn_seldom_makes_holes)
{
    rng random = {1};
    set_budget(8 * MIB);
    for (int i = 0; i < 1000; i++)
        grow_bytes(numbered(i), rng_between(&random, TOKEN_BYTES, 200 * KIB));
    assert_bounded();
    ck_assert_int_le(passes, 50);
}
END_TEST

/* Their pages take far more than their records. */
START_TEST(tiny_sessions_are_dropped_before_their_pages_pass_the_bound)
{
    static shape awkward;
    shape_add_bytes(&awkward, 2100);
    set_budget(6 * MIB);
    for (int i = 0; i < 2500; i++)
        grow(numbered(i), &awkward.layout, 1);
    ck_assert_int_le(peak, bound());
    ck_assert_uint_lt(usage_of(store).sessions, 2500);
}
END_TEST

START_TEST(a_lower_budget_takes_back_the_free_pages)
{
    grow_bytes("large", 20 * MIB);
    delete_session("large");
    ck_assert_int_gt(store_disk_bytes(), 20 * MIB);
    set_budget(MIB);
    assert_bounded();
}
END_TEST

START_TEST(a_file_system_without_holes_is_not_asked_at_every_change)
{
    grow_bytes("large", 20 * MIB);
    delete_session("large");
    punch_error = EOPNOTSUPP;
    intercept(watch);
    set_budget(MIB);
    for (int i = 0; i < 100; i++)
        grow_under("chat", wide_layout(), 1, 8, KVK_UNSET);
    ck_assert_int_le(punches, 3);
}
END_TEST

static void hold_snapshot(peer parent, int64_t forked)
{
    if (forked)
        reopen_store();
    kvk_snapshot *snapshot = begin_snapshot(store);
    ask(parent, 0);
    kvk_snapshot_end(snapshot);
}

static kvk_status slide(int64_t tokens)
{
    kvk_update update = next_tokens("chat", wide_layout(), tokens);
    update.window = 16;
    return kvk_append(store, &update, NULL);
}

START_TEST(a_forgotten_snapshot_stops_changes_that_add_and_is_named)
{
    grow_bytes("other", MIB);
    grow_bytes("doomed", MIB);
    set_budget(4 * MIB);
    peer reader = (_i ? start_process : start_thread)(hold_snapshot, _i);
    hear(reader);
    char holder[64];
    snprintf(holder, sizeof holder, _i ? "process %d " : "this process (%d)",
             _i ? reader.pid : getpid());
    int steps = 0;
    while (steps < 100 && slide(16) == KVK_OK)
        steps++;
    ck_assert_int_ge(steps, 8);

    /* Asking again costs neither time nor space. */
    int64_t size = store_disk_bytes();
    sleeps = 0;
    for (int i = 0; i < 20; i++)
        assert_refused(slide(16), KVK_NO_SPACE, "snapshot", holder, "budget");
    kvk_update large = next_tokens("new", wide_layout(), 3 * MIB / TOKEN_BYTES);
    assert_refused(kvk_append(store, &large, NULL), KVK_NO_SPACE, "snapshot", holder);
    assert_equal(sleeps, 0);
    assert_equal(store_disk_bytes(), size);
    assert_bounded();

    for (int keep = 60; keep > 40; keep--)
        assert_ok(kvk_trim(store, "other", keep, KVK_UNSET, NULL));
    delete_session("doomed");
    tell(reader, 0);
    finish(reader);
    assert_ok(slide(16));
    assert_bounded();
}
END_TEST

static kvk_snapshot *brief;

/* Each snapshot lasts until the writer waits for it, and the next has begun by then. */
static verdict renew_when_waited_for(system_call call)
{
    if (call == CALL_SLEEP) {
        kvk_snapshot *next = begin_snapshot(store);
        kvk_snapshot_end(brief);
        brief = next;
    }
    return watch(call);
}

START_TEST(brief_snapshots_are_waited_for)
{
    set_budget(4 * MIB);
    brief = begin_snapshot(store);
    intercept(renew_when_waited_for);
    for (int i = 0; i < 12; i++) {
        grow_bytes(numbered(i), 3 * MIB);
        assert_bounded();
    }
    ck_assert_int_gt(sleeps, 0);
    intercept(NULL);
    kvk_snapshot_end(brief);
}
END_TEST

START_TEST(a_full_store_takes_changes_under_the_writers_own_new_snapshot)
{
    set_budget(8 * MIB);
    for (int i = 0; i < 40; i++) {
        kvk_snapshot *own = begin_snapshot(store);
        grow_bytes(numbered(i), 768 * KIB);
        kvk_snapshot_end(own);
    }
    ck_assert_int_le(peak, bound());
    assert_equal(sleeps, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("bound");
    TCase *tests = add_store_case(suite, "bound");
    tcase_add_loop_test(tests, files_stay_within_the_bound_during_and_after_each_change, 0, 3);
    tcase_add_test(tests, steady_churn_seldom_makes_holes);
    tcase_add_test(tests, tiny_sessions_are_dropped_before_their_pages_pass_the_bound);
    tcase_add_test(tests, a_lower_budget_takes_back_the_free_pages);
    tcase_add_test(tests, a_file_system_without_holes_is_not_asked_at_every_change);
    tcase_add_loop_test(tests, a_forgotten_snapshot_stops_changes_that_add_and_is_named, 0, 2);
    tcase_add_test(tests, brief_snapshots_are_waited_for);
    tcase_add_test(tests, a_full_store_takes_changes_under_the_writers_own_new_snapshot);
    return suite;
}
