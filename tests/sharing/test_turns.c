/* The order in which writers get their turns, and what they are told while they wait. */
#include "roles.h"

#include <unistd.h>

static peer_starter *const starters[] = {start_thread, start_process};

enum {
    TURNS = 40,
    LONG_ENOUGH_MS = 60000
};

static kvk_store *open_with(int64_t timeout_ms, kvk_waiting waiting)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = KVK_NO_SYNC;
    options.timeout_ms = timeout_ms;
    options.waiting = waiting;
    kvk_store *handle = NULL;
    assert_ok(kvk_open(STORE_PATH, &options, &handle));
    return handle;
}

static kvk_status step(kvk_store *handle, const char *name, kvk_change *change)
{
    const double one = 1;
    return kvk_append_vector(handle, name, &one, 1, &one, 1, 1, change);
}

static verdict commit_slowly(system_call call)
{
    if (call == CALL_META_WRITE)
        usleep(10000);
    return (verdict){0};
}

static void write_until_done(peer parent, int64_t unused)
{
    (void)unused;
    kvk_store *own = open_with(KVK_UNSET, (kvk_waiting){0});
    intercept(commit_slowly);
    assert_ok(step(own, "greedy", NULL));
    tell(parent, 0);
    while (!has_session(own, "done"))
        assert_ok(step(own, "greedy", NULL));
    kvk_close(own);
}

/* Without a line, few of this one's turns follow just one of the other's. */
START_TEST(writer_with_a_time_out_alternates_with_a_greedy_one)
{
    kvk_store *own = open_with(LONG_ENOUGH_MS, (kvk_waiting){0});
    peer greedy = starters[_i](write_until_done, 0);
    hear(greedy);
    intercept(commit_slowly);
    int alternations = 0;
    for (int64_t turn = 0, before = 0; turn < TURNS; turn++) {
        kvk_change change;
        assert_ok(step(own, "patient", &change));
        alternations += change.revision == before + 2;
        before = change.revision;
    }
    assert_ok(step(own, "done", NULL));
    finish(greedy);
    kvk_close(own);
    ck_assert_int_gt(alternations, TURNS / 2);
}
END_TEST

static int sleeps;

static verdict count_sleeps(system_call call)
{
    sleeps += call == CALL_SLEEP;
    return (verdict){0};
}

START_TEST(stopped_waiter_holds_the_others_up_only_once)
{
    peer writer = start_thread(pause_in_commit, 0);
    hear(writer);
    peer waiter = start_process(append_to_other, 0);
    await_waiting_process(store);
    stop_process(waiter);
    tell(writer, 0);
    finish(writer);
    /* One that comes just after the waiter ties with it, so the delay may fall on a later one. */
    intercept(count_sleeps);
    int delayed = 0;
    for (int i = 0; i < 20; i++) {
        sleeps = 0;
        assert_ok(append_one("chat"));
        delayed += sleeps > 0;
    }
    ck_assert_int_le(delayed, 1);
    continue_process(waiter);
    finish(waiter);
}
END_TEST

typedef struct listener {
    peer holder;
    int reports;
    int64_t waited_ms;
    bool gives_up;
} listener;

/* At the third report it gives up, or lets the holder go on. */
static bool listen_thrice(void *context, const char *message, int64_t waited_ms)
{
    listener *self = context;
    const char *name = naming(self->holder.pid ? self->holder.pid : getpid());
    assert_that(self->reports >= 3 || strstr(message, name), "%s", message);
    ck_assert_int_gt(waited_ms, self->waited_ms);
    self->waited_ms = waited_ms;
    if (++self->reports == 3 && !self->gives_up)
        tell(self->holder, 0);
    return self->reports < 3 || !self->gives_up;
}

START_TEST(waiting_writer_is_told_whom_it_waits_for)
{
    listener told = {.holder = starters[_i % 2](pause_in_commit, 0), .gives_up = _i / 2};
    hear(told.holder);
    kvk_store *own = open_with(KVK_UNSET, (kvk_waiting){listen_thrice, &told});
    if (told.gives_up) {
        assert_fails(step(own, "other", NULL), KVK_CANCELLED, "is writing");
        tell(told.holder, 0);
    } else {
        assert_ok(step(own, "other", NULL));
    }
    finish(told.holder);
    ck_assert_int_ge(told.reports, 3);
    assert_equal(has_session(store, "other"), !told.gives_up);
    kvk_close(own);
}
END_TEST

static void write_and_idle(peer parent, int64_t unused)
{
    append_to_other(parent, unused);
    ask(parent, 0);
}

enum {
    IDLES,
    HAS_ENDED
};

/* The first process to write has a cheaper way to say who it is. */
START_TEST(holder_is_named_and_not_the_one_that_wrote_first)
{
    peer first = start_process(write_and_idle, 0);
    hear(first);
    if (_i == HAS_ENDED) {
        tell(first, 0);
        finish(first);
    }
    peer holder = start_process(pause_in_commit, 0);
    hear(holder);
    kvk_store *own = open_with(BRIEFLY_MS, (kvk_waiting){0});
    assert_fails(step(own, "last", NULL), KVK_BUSY, naming(holder.pid));
    tell(holder, 0);
    finish(holder);
    assert_ok(step(own, "last", NULL));
    kvk_close(own);
    if (_i == IDLES) {
        tell(first, 0);
        finish(first);
    }
}
END_TEST

/* As a signal handler of Python's may. */
static bool write_meanwhile(void *holder, const char *message, int64_t waited_ms)
{
    (void)message;
    (void)waited_ms;
    tell(*(peer *)holder, 0);
    finish(*(peer *)holder);
    finish(start_process(append_to_other, 0));
    assert_ok(append_one("other"));
    return true;
}

START_TEST(waiting_writer_holds_nothing_while_it_is_told)
{
    peer holder = start_process(pause_in_commit, 0);
    hear(holder);
    kvk_store *own = open_with(KVK_UNSET, (kvk_waiting){write_meanwhile, &holder});
    assert_ok(step(own, "last", NULL));
    assert_holds(store, "other", 0, "0-1");
    kvk_close(own);
}
END_TEST

static bool give_up(void *context, const char *message, int64_t waited_ms)
{
    (void)context;
    (void)message;
    (void)waited_ms;
    return false;
}

START_TEST(options_of_the_last_release_have_no_callback)
{
    peer holder = start_process(pause_in_commit, 0);
    hear(holder);
    kvk_open_options options = kvk_open_options_init();
    options.size = offsetof(kvk_open_options, waiting);
    options.timeout_ms = 150;
    options.waiting.report = give_up;
    kvk_store *own = NULL;
    assert_ok(kvk_open(STORE_PATH, &options, &own));
    assert_fails(step(own, "other", NULL), KVK_BUSY, naming(holder.pid));
    tell(holder, 0);
    finish(holder);
    kvk_close(own);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("turns");
    TCase *tests = add_store_case(suite, "turns");
    tcase_add_loop_test(tests, writer_with_a_time_out_alternates_with_a_greedy_one, 0, 2);
    tcase_add_test(tests, stopped_waiter_holds_the_others_up_only_once);
    tcase_add_loop_test(tests, waiting_writer_is_told_whom_it_waits_for, 0, 4);
    tcase_add_loop_test(tests, holder_is_named_and_not_the_one_that_wrote_first, IDLES,
                        HAS_ENDED + 1);
    tcase_add_test(tests, waiting_writer_holds_nothing_while_it_is_told);
    tcase_add_test(tests, options_of_the_last_release_have_no_callback);
    return suite;
}
