/* Many readers, dead ones, and the list of who has the store open. */
#include "roles.h"

enum {
    READERS = 1000,
    PROCESSES = 250,
    MORE_THAN_FIT = 5000
};

static kvk_snapshot *snapshots[MORE_THAN_FIT];

START_TEST(thousand_snapshots_each_keep_their_own_state)
{
    for (int i = 0; i < READERS; i++) {
        grow_under("chat", &plain_layout, 1, 4, KVK_UNSET);
        snapshots[i] = begin_snapshot(store);
    }
    for (int i = 0; i < READERS; i++) {
        const kvk_session *session = find_session(snapshots[i], "chat");
        assert_equal(session->position, i + 1);
        assert_ok(compare_content(session, NULL, 0));
        kvk_snapshot_end(snapshots[i]);
    }
}
END_TEST

START_TEST(thousand_readers_in_many_processes_work_and_are_listed)
{
    static peer readers[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        grow_under("chat", &plain_layout, 1, 4, KVK_UNSET);
        readers[i] = start_process(hold_snapshots, READERS / PROCESSES);
        hear(readers[i]);
    }
    assert_equal(reader_slots(store), READERS);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_process *const *listed = NULL;
    size_t count = 0;
    assert_ok(kvk_list_processes(snapshot, &listed, &count));
    assert_equal(count, PROCESSES);
    for (size_t i = 0; i < count; i++) {
        ck_assert(i == 0 || listed[i - 1]->own_pid < listed[i]->own_pid);
        ck_assert_uint_lt(listed[i]->commits_behind, PROCESSES);
        assert_equal(listed[i]->pid, readers[PROCESSES - 1 - listed[i]->commits_behind].pid);
        assert_equal(listed[i]->snapshots, READERS / PROCESSES);
    }
    kvk_snapshot_end(snapshot);
    for (int i = 0; i < PROCESSES; i++)
        tell(readers[i], 0);
    for (int i = 0; i < PROCESSES; i++)
        finish(readers[i]);
    assert_equal(count_other_processes(), 0);
}
END_TEST

/* Returns how many snapshots it began. */
static int take_every_slot(void)
{
    int count = 0;
    kvk_status status = KVK_OK;
    while (count < MORE_THAN_FIT &&
           (status = kvk_snapshot_begin(store, NULL, &snapshots[count])) == KVK_OK)
        count++;
    assert_fails(status, KVK_BUSY, "reader slots");
    return count;
}

START_TEST(full_table_of_readers_is_reported_and_stops_no_writer)
{
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    int count = take_every_slot();
    ck_assert_int_ge(count, 2048);
    apply(&update);
    while (count > 0)
        kvk_snapshot_end(snapshots[--count]);
    assert_intact("chat");
}
END_TEST

static void hold_every_slot(peer parent, int64_t unused)
{
    (void)unused;
    reopen_store();
    ask(parent, take_every_slot());
}

START_TEST(dead_readers_make_room_for_new_ones)
{
    grow("chat", &plain_layout, 1);
    peer reader = start_process(hold_every_slot, 0);
    int64_t taken = hear(reader);
    kill_process(reader);
    assert_equal(reader_slots(store), taken);
    if (_i)
        finish(start_process(append_to_other, 0));
    else
        assert_intact("chat");
    assert_equal(reader_slots(store), 0);
}
END_TEST

START_TEST(dead_reader_does_not_make_the_file_grow)
{
    churn(1);
    peer reader = start_process(hold_snapshots, 1);
    hear(reader);
    kill_process(reader);
    churn(12);
    ck_assert_int_lt(file_size(DATA_PATH), 4 * MIB);
}
END_TEST

START_TEST(stopped_reader_is_not_taken_for_dead)
{
    churn(1);
    peer reader = start_process(hold_snapshots, 1);
    hear(reader);
    stop_process(reader);
    churn(3);
    reopen_store();
    churn(1);
    continue_process(reader);
    tell(reader, 0);
    finish(reader);
}
END_TEST

START_TEST(list_tells_idle_reading_and_writing_apart)
{
    grow("chat", &plain_layout, 1);
    assert_equal(count_other_processes(), 0);
    bool writes = _i == 3;
    peer other = start_process(writes ? pause_in_commit : hold_snapshots, _i);
    hear(other);
    for (int i = 0; !writes && i < 5; i++)
        grow("chat", &plain_layout, 1);
    kvk_process seen = the_other_process();
    assert_equal(seen.pid, other.pid);
    assert_equal(seen.own_pid, other.pid);
    assert_equal(seen.writing, writes);
    assert_equal(seen.unregistered, false);
    assert_equal(seen.snapshots, writes ? 0 : _i);
    assert_equal(seen.commits_behind, seen.snapshots ? 5 : 0);
    kill_process(other);
    assert_equal(count_other_processes(), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("readers");
    TCase *tests = add_store_case(suite, "readers");
    tcase_add_test(tests, thousand_snapshots_each_keep_their_own_state);
    tcase_add_test(tests, thousand_readers_in_many_processes_work_and_are_listed);
    tcase_add_test(tests, full_table_of_readers_is_reported_and_stops_no_writer);
    tcase_add_loop_test(tests, dead_readers_make_room_for_new_ones, 0, 2);
    tcase_add_test(tests, dead_reader_does_not_make_the_file_grow);
    tcase_add_test(tests, stopped_reader_is_not_taken_for_dead);
    tcase_add_loop_test(tests, list_tells_idle_reading_and_writing_apart, 0, 4);
    return suite;
}
