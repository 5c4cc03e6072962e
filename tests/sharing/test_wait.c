/* Waiting for a session to change. */
#include "roles.h"

#include <unistd.h>

static int64_t wait_for(const char *name, int64_t revision, int64_t timeout_ms)
{
    int64_t latest = -1;
    assert_ok(kvk_wait(store, name, revision, timeout_ms, &latest));
    return latest;
}

static _Thread_local peer listener;

static verdict pause_in_sleep(system_call call)
{
    if (call == CALL_SLEEP && ask(listener, KVK_UNSET) == 0)
        intercept(NULL);
    return (verdict){0};
}

/* Says KVK_UNSET each time that it goes to sleep, until it is told 0; then what it found. */
static void wait_for_chat(peer parent, int64_t revision)
{
    if (parent.pid != getpid())
        assert_ok(reopen_as(KVK_INSPECT, KVK_UNSET));
    listener = parent;
    intercept(pause_in_sleep);
    tell(parent, wait_for("chat", revision, KVK_UNSET));
}

enum {
    CREATED,
    APPENDED,
    TRIMMED,
    RENAMED,
    DELETED,
    CHANGES
};

/* Returns the revision that "chat" has afterwards. */
static int64_t change_chat(int how)
{
    if (how == TRIMMED)
        assert_ok(kvk_trim(store, "chat", 1, KVK_UNSET, NULL));
    else if (how == RENAMED)
        assert_ok(kvk_rename(store, "chat", "renamed"));
    else if (how == DELETED)
        assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    else
        grow("chat", &plain_layout, 1);
    return how < RENAMED ? describe(store, "chat").revision : 0;
}

START_TEST(waiter_holds_no_snapshot_and_wakes_only_for_its_session)
{
    int how = _i % CHANGES;
    int64_t revision = how == CREATED ? 0 : grow("chat", &plain_layout, 3).revision;
    peer waiter = (_i < CHANGES ? start_thread : start_process)(wait_for_chat, revision);
    assert_equal(hear(waiter), KVK_UNSET);
    assert_equal(reader_slots(store), 0);
    grow("other", &plain_layout, 1);
    assert_equal(ask(waiter, 1), KVK_UNSET);
    tell(waiter, 0);
    int64_t latest = change_chat(how);
    assert_equal(hear(waiter), latest);
    finish(waiter);
}
END_TEST

START_TEST(wait_returns_at_once_for_a_change_that_has_happened)
{
    int64_t first = grow("chat", &plain_layout, 1).revision;
    int64_t second = grow("chat", &plain_layout, 1).revision;
    assert_equal(wait_for("chat", first, KVK_UNSET), second);
    assert_equal(wait_for("chat", 0, KVK_UNSET), second);
    assert_equal(wait_for("missing", first, KVK_UNSET), 0);
}
END_TEST

START_TEST(wait_that_times_out_gives_the_same_revision)
{
    int64_t revision = grow("chat", &plain_layout, 1).revision;
    assert_equal(wait_for("chat", revision, 0), revision);
    assert_equal(wait_for("chat", revision, BRIEFLY_MS), revision);
    assert_equal(wait_for("missing", 0, BRIEFLY_MS), 0);
}
END_TEST

START_TEST(wait_refuses_bad_arguments)
{
    int64_t latest = 0;
    assert_fails(kvk_wait(store, "chat", 0, -2, &latest), KVK_INVALID, "time-out");
    assert_fails(kvk_wait(store, "", 0, 0, &latest), KVK_INVALID, "name");
    assert_fails(kvk_wait(store, "chat", 0, 0, NULL), KVK_INVALID, "latest");
    assert_fails(kvk_wait(NULL, "chat", 0, 0, &latest), KVK_INVALID, "store");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("wait");
    TCase *tests = add_store_case(suite, "wait");
    tcase_add_loop_test(tests, waiter_holds_no_snapshot_and_wakes_only_for_its_session, 0,
                        2 * CHANGES);
    tcase_add_test(tests, wait_returns_at_once_for_a_change_that_has_happened);
    tcase_add_test(tests, wait_that_times_out_gives_the_same_revision);
    tcase_add_test(tests, wait_refuses_bad_arguments);
    return suite;
}
