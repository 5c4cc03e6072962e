/* Readers that cannot write to lock.mdb, and so cannot register with LMDB. */
#include "roles.h"

#include <stdio.h>
#include <sys/stat.h>

enum {
    BY_MOUNT,
    BY_MODE,
    WAYS
};

/* Those who have the store open keep their descriptors, and go on writing. */
static void lose_write_access(int64_t way)
{
    close_store();
    if (way == BY_MOUNT) {
        mount_read_only(STORE_PATH);
        return;
    }
    assert_call(chmod(DATA_PATH, 0400) == 0);
    assert_call(!exists(LOCK_PATH) || chmod(LOCK_PATH, 0400) == 0);
    drop_capabilities();
}

static void inspect(peer parent, int64_t way)
{
    lose_write_access(way);
    const char *cause = way == BY_MOUNT ? "Read-only file system" : "Permission denied";
    assert_fails(reopen_as(KVK_CREATE, 0), KVK_IO, "cannot write to", cause);
    assert_ok(reopen_as(KVK_INSPECT, 0));
    kvk_store *writer = NULL;
    assert_fails(kvk_open(STORE_PATH, NULL, &writer), KVK_IO, "cannot write to", cause);
    assert_intact("chat");
    assert_sound(store);
    tell(parent, (int64_t)fingerprint(store));
}

START_TEST(store_can_be_inspected_with_or_without_its_lock_file)
{
    grow("chat", &sliding_layout, 20);
    uint64_t before = fingerprint(store);
    close_store();
    bool locked = _i < WAYS;
    assert_call(locked || remove(LOCK_PATH) == 0);
    peer reader = start_process(inspect, _i % WAYS);
    assert_equal(hear(reader), before);
    finish(reader);
    assert_equal(entry_count(STORE_PATH), 1 + locked);
}
END_TEST

/* The first snapshot to end must not let go for both. */
static void hold_then_let_go(peer parent, int64_t way)
{
    lose_write_access(way);
    assert_ok(reopen_as(KVK_INSPECT, 0));
    kvk_snapshot *first = begin_snapshot(store);
    kvk_snapshot *second = begin_snapshot(store);
    kvk_snapshot_end(first);
    ask(parent, 0);
    kvk_snapshot_end(second);
    ask(parent, 0);
    assert_holds(store, "chat", 0, "0-3");
    assert_intact("large");
}

START_TEST(snapshot_keeps_writers_out_until_it_ends)
{
    grow("chat", &plain_layout, 3);
    assert_ok(reopen_as(KVK_WRITE, BRIEFLY_MS));
    peer reader = start_process(hold_then_let_go, _i);
    hear(reader);
    assert_refused(append_one("chat"), KVK_BUSY, naming(reader.pid), "without write access");
    kvk_process seen = the_other_process();
    ck_assert(seen.pid == reader.pid && seen.unregistered && !seen.writing);
    ask(reader, 0);
    assert_ok(append_one("chat"));
    grow("large", wide_layout(), WIDE_TOKENS_PER_MIB);
    tell(reader, 0);
    finish(reader);
}
END_TEST

static void find_store_busy(peer parent, int64_t way)
{
    lose_write_access(way);
    assert_ok(reopen_as(KVK_INSPECT, BRIEFLY_MS));
    ask(parent, 0);
    kvk_snapshot *snapshot = NULL;
    const char *writer = naming(parent.pid);
    assert_fails(kvk_snapshot_begin(store, NULL, &snapshot), KVK_BUSY, writer, "writing");
    assert_fails(reopen_as(KVK_INSPECT, BRIEFLY_MS), KVK_BUSY, writer, "writing");
    tell(parent, 0);
    assert_ok(reopen_as(KVK_INSPECT, KVK_UNSET));
    assert_holds(store, "chat", 0, "0");
}

START_TEST(reader_waits_for_a_commit_or_reports_the_store_busy)
{
    peer reader = start_process(find_store_busy, _i);
    hear(reader);
    peer writer = start_thread(pause_in_commit, 0);
    hear(writer);
    ask(reader, 0);
    await_waiting_process(store);
    tell(writer, 0);
    finish(writer);
    finish(reader);
}
END_TEST

static void read_until_done(peer parent, int64_t way)
{
    lose_write_access(way);
    assert_ok(reopen_as(KVK_INSPECT, KVK_UNSET));
    tell(parent, 0);
    for (int64_t revision = 0; revision == 0;) {
        assert_intact("chat");
        assert_ok(kvk_wait(store, "done", 0, 1, &revision));
    }
}

START_TEST(reader_sees_only_committed_states_beside_a_busy_writer)
{
    churn(1);
    peer reader = start_process(read_until_done, _i);
    hear(reader);
    churn(20);
    grow("done", &plain_layout, 1);
    finish(reader);
}
END_TEST

static void hold_two_snapshots_in_turn(peer parent, int64_t unused)
{
    (void)unused;
    assert_ok(reopen_as(KVK_INSPECT, KVK_UNSET));
    for (int i = 0; i < 2; i++) {
        kvk_snapshot *snapshot = begin_snapshot(store);
        ask(parent, 0);
        assert_holds(store, "chat", 0, i ? "0-3" : "0-2");
        kvk_snapshot_end(snapshot);
    }
}

START_TEST(reader_registers_once_a_writer_has_made_the_lock_file)
{
    grow("chat", &plain_layout, 3);
    close_store();
    assert_call(remove(LOCK_PATH) == 0);
    peer reader = start_process(hold_two_snapshots_in_turn, 0);
    hear(reader);
    ck_assert(!exists(LOCK_PATH));
    assert_ok(reopen_as(KVK_WRITE, BRIEFLY_MS));
    assert_fails(append_one("chat"), KVK_BUSY, naming(reader.pid));
    ask(reader, 0);
    ck_assert(!the_other_process().unregistered);
    assert_ok(append_one("chat"));
    tell(reader, 0);
    finish(reader);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("read only");
    TCase *tests = add_store_case(suite, "read only");
    tcase_add_loop_test(tests, store_can_be_inspected_with_or_without_its_lock_file, 0, 2 * WAYS);
    tcase_add_loop_test(tests, snapshot_keeps_writers_out_until_it_ends, 0, WAYS);
    tcase_add_loop_test(tests, reader_waits_for_a_commit_or_reports_the_store_busy, 0, WAYS);
    tcase_add_loop_test(tests, reader_sees_only_committed_states_beside_a_busy_writer, 0, WAYS);
    tcase_add_test(tests, reader_registers_once_a_writer_has_made_the_lock_file);
    return suite;
}
