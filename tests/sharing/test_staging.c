/* A long append, and the writers that arrive in the middle of it. */
#include "roles.h"

#include <signal.h>
#include <unistd.h>

enum {
    LONG_MIB = 17,
    ARRIVAL = 2 /* the commit during which the other writer begins to wait */
};

typedef enum waiter_kind {
    A_THREAD,
    A_SLOW_PROCESS, /* it runs only once the long append makes way for it */
    A_STOPPED_PROCESS
} waiter_kind;

static waiter_kind kind;
static peer waiter;
static int commits;
static int commits_before_other;

static verdict stop_in_line(system_call call)
{
    static bool stopped;
    if (call == CALL_SLEEP && !stopped) {
        stopped = true;
        raise(SIGSTOP);
    }
    return (verdict){0};
}

static void append_when_told(peer parent, int64_t unused)
{
    hear(parent);
    /* A waiter leaves the line for a moment after each 100 ms. */
    freeze_clock(true);
    if (kind != A_THREAD)
        intercept(stop_in_line);
    append_to_other(parent, unused);
}

static void let_waiter_arrive(void)
{
    tell(waiter, 0);
    if (kind == A_THREAD) {
        while (waiting_threads(store) == 0)
            usleep(1000);
        return;
    }
    await_stop(waiter);
}

static verdict count_commits(system_call call)
{
    if (call == CALL_SLEEP && kind == A_SLOW_PROCESS && commits == ARRIVAL)
        continue_process(waiter);
    if (call != CALL_META_WRITE)
        return (verdict){0};
    commits_before_other += !has_session(store, "other");
    if (++commits == ARRIVAL)
        let_waiter_arrive();
    return (verdict){0};
}

static void append_long_with_waiter(waiter_kind which)
{
    kind = which;
    waiter = (kind == A_THREAD ? start_thread : start_process)(append_when_told, 0);
    intercept(count_commits);
    grow("long", wide_layout(), LONG_MIB * WIDE_TOKENS_PER_MIB);
    intercept(NULL);
    ck_assert_int_gt(commits, LONG_MIB / 4);
    assert_intact("long");
}

START_TEST(waiting_writer_goes_before_the_next_transaction_of_a_long_append)
{
    freeze_clock(true);
    append_long_with_waiter((waiter_kind)_i);
    freeze_clock(false);
    assert_equal(commits_before_other, ARRIVAL);
    finish(waiter);
}
END_TEST

START_TEST(stopped_waiter_does_not_hold_up_a_long_append)
{
    append_long_with_waiter(A_STOPPED_PROCESS);
    assert_equal(commits_before_other, commits);
    continue_process(waiter);
    finish(waiter);
    assert_holds(store, "other", 0, "0");
}
END_TEST

static bool pause_once_begun(void *parent, uint64_t done, uint64_t total)
{
    if (done > 0 && done < total && commits++ == 0)
        ask(*(peer *)parent, 0);
    return true;
}

static void append_long_with_pause(peer parent, int64_t unused)
{
    (void)unused;
    if (parent.pid != getpid())
        reopen_store();
    batch *prompt =
        batch_new((batch_plan){"long", wide_layout(), .tokens = 9 * WIDE_TOKENS_PER_MIB});
    prompt->update.progress = (kvk_progress){pause_once_begun, &parent};
    assert_ok(kvk_append(store, &prompt->update, NULL));
    batch_free(prompt);
}

START_TEST(live_stage_is_unseen_and_left_alone)
{
    peer stager = (_i ? start_process : start_thread)(append_long_with_pause, 0);
    hear(stager);
    ck_assert(!has_session(store, "long"));
    assert_ok(append_one("other"));
    assert_ok(append_one("other"));
    assert_sound(store);
    tell(stager, 0);
    finish(stager);
    assert_intact("long");
}
END_TEST

START_TEST(dead_stage_is_reclaimed_by_a_writer_that_was_already_there)
{
    peer stager = start_process(append_long_with_pause, 0);
    hear(stager);
    ck_assert_uint_gt(usage_of(store).live_bytes, MIB);
    kill_process(stager);
    assert_ok(append_one("other"));
    assert_ok(append_one("other"));
    ck_assert_uint_lt(usage_of(store).live_bytes, 64 * KIB);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("staging");
    TCase *tests = add_store_case(suite, "staging");
    tcase_add_loop_test(tests, waiting_writer_goes_before_the_next_transaction_of_a_long_append,
                        A_THREAD, A_STOPPED_PROCESS);
    tcase_add_test(tests, stopped_waiter_does_not_hold_up_a_long_append);
    tcase_add_loop_test(tests, live_stage_is_unseen_and_left_alone, 0, 2);
    tcase_add_test(tests, dead_stage_is_reclaimed_by_a_writer_that_was_already_there);
    return suite;
}
