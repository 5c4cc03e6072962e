/* Processes in separate PID namespaces, on one volume. */
#include "roles.h"

#include <dlfcn.h>
#include <lmdb.h>
#include <unistd.h>

enum {
    ID = 2,
    APPENDS = 200
};

static void count_up(peer parent, int64_t unused)
{
    (void)unused;
    const double one = 1;
    reopen_store();
    ask(parent, 0);
    for (int i = 0; i < APPENDS; i++) {
        assert_ok(kvk_append_vector(store, "count", &one, 1, &one, 1, 8, NULL));
        ck_assert_int_gt(describe(store, "count").position, i);
    }
}

START_TEST(writers_with_the_same_id_or_another_work_together)
{
    peer writers[] = {start_container(count_up, 0, ID), start_container(count_up, 0, ID + _i),
                      start_process(count_up, 0)};
    for (size_t i = 0; i < COUNT(writers); i++)
        hear(writers[i]);
    for (size_t i = 0; i < COUNT(writers); i++)
        tell(writers[i], 0);
    for (size_t i = 0; i < COUNT(writers); i++)
        finish(writers[i]);
    assert_equal(describe(store, "count").position, COUNT(writers) * APPENDS);
}
END_TEST

static void churn_beside_unseen_reader(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    reopen_store();
    churn(3);
    kvk_process seen = the_other_process();
    assert_equal(seen.pid, 0);
    assert_equal(seen.own_pid, ID);
    assert_equal(seen.snapshots, 1);
}

START_TEST(reader_in_another_namespace_is_listed_and_not_taken_for_dead)
{
    churn(1);
    peer reader = start_container(hold_snapshots, 1, ID);
    hear(reader);
    assert_equal(the_other_process().own_pid, ID);
    ck_assert_int_gt(the_other_process().pid, 0);
    ck_assert_int_ne(the_other_process().pid, ID);
    close_store();
    finish(start_container(churn_beside_unseen_reader, 0, ID + _i));
    tell(reader, 0);
    finish(reader);
}
END_TEST

static void find_unseen_writer(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    assert_ok(reopen_as(KVK_WRITE, BRIEFLY_MS));
    assert_fails(append_one("other"), KVK_BUSY, "process 2 of another PID namespace is writing");
    ck_assert(the_other_process().writing);
}

START_TEST(writer_in_another_namespace_keeps_others_out)
{
    peer writer = start_container(pause_in_commit, 0, ID);
    hear(writer);
    ck_assert(the_other_process().writing);
    close_store();
    finish(start_container(find_unseen_writer, 0, ID + _i));
    reopen_store();
    tell(writer, 0);
    finish(writer);
    assert_holds(store, "chat", 0, "0");
}
END_TEST

static void open_and_close(peer parent, int64_t access)
{
    assert_ok(reopen_as((kvk_access)access, KVK_UNSET));
    kvk_snapshot *snapshots[] = {begin_snapshot(store), begin_snapshot(store)};
    ask(parent, 0);
    kvk_snapshot_end(snapshots[0]);
    kvk_snapshot_end(snapshots[1]);
    close_store();
}

START_TEST(process_that_closes_leaves_its_namesakes_snapshot_alone)
{
    churn(1);
    peer first = start_container(hold_snapshots, 1, ID);
    hear(first);
    peer second = start_container(open_and_close, _i, ID);
    hear(second);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_process *const *listed = NULL;
    size_t count = 0;
    assert_ok(kvk_list_processes(snapshot, &listed, &count));
    assert_equal(count, 2);
    ck_assert(listed[0]->own_pid == ID && listed[1]->own_pid == ID);
    ck_assert(listed[0]->pid > 0 && listed[0]->pid < listed[1]->pid);
    assert_equal(listed[0]->snapshots * listed[1]->snapshots, 2);
    kvk_snapshot_end(snapshot);
    tell(second, 0);
    finish(second);
    churn(3);
    assert_equal(the_other_process().snapshots, 1);
    tell(first, 0);
    finish(first);
}
END_TEST

START_TEST(dead_readers_slots_are_cleared_beside_its_live_namesake)
{
    churn(1);
    peer live = start_container(hold_snapshots, 1, ID);
    hear(live);
    peer dead = start_container(hold_snapshots, 3, ID);
    hear(dead);
    tell(dead, 0);
    finish(dead);
    assert_equal(reader_slots(store), 4);
    churn(3);
    assert_equal(reader_slots(store), 1);
    tell(live, 0);
    finish(live);
}
END_TEST

static bool disguised;

/* Stands in front of LMDB's. With one table more LMDB is not recognised, so the process has its pid
 * for its id, as in release 0.1. */
int mdb_env_set_maxdbs(MDB_env *env, MDB_dbi dbs)
{
    int (*real)(MDB_env *, MDB_dbi) = dlsym(RTLD_NEXT, "mdb_env_set_maxdbs");
    return real(env, dbs + disguised);
}

static void be_refused_then_admitted(peer parent, int64_t unused)
{
    (void)unused;
    assert_fails(reopen_as(KVK_WRITE, KVK_UNSET), KVK_BUSY, "PID namespace", "same id, 2,");
    ask(parent, 0);
    assert_ok(reopen_as(KVK_WRITE, KVK_UNSET));
    assert_intact("chat");
}

START_TEST(process_that_is_bound_to_its_pid_admits_no_namesake_and_harms_nobody)
{
    churn(1);
    disguised = _i != 0;
    peer first = start_container(hold_snapshots, 1, ID);
    hear(first);
    disguised = _i != 1;
    peer second = start_container(be_refused_then_admitted, 0, ID);
    hear(second);
    churn(3);
    assert_equal(the_other_process().snapshots, 1);
    tell(first, 0);
    finish(first);
    tell(second, 0);
    finish(second);
}
END_TEST

/* As when a container is restarted. LMDB takes the old slots for the new process's. */
START_TEST(heir_of_a_dead_readers_id_clears_its_slots)
{
    churn(1);
    disguised = _i % 2;
    peer dead = start_container(hold_snapshots, 3, ID);
    hear(dead);
    tell(dead, 0);
    finish(dead);
    assert_equal(reader_slots(store), 3);
    disguised = _i / 2;
    peer heir = start_container(hold_snapshots, 0, ID);
    hear(heir);
    assert_equal(reader_slots(store), 0);
    churn(12);
    assert_equal(the_other_process().snapshots, 0);
    ck_assert_int_lt(file_size(DATA_PATH), 4 * MIB);
    tell(heir, 0);
    finish(heir);
}
END_TEST

static bool die_once_begun(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (done > 0 && done < total)
        _exit(0);
    return true;
}

static void die_in_a_long_append(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    reopen_store();
    kvk_update update = next_tokens("long", wide_layout(), 9 * WIDE_TOKENS_PER_MIB);
    update.progress.report = die_once_begun;
    apply(&update);
}

START_TEST(heir_of_a_dead_writers_id_reclaims_its_stage)
{
    disguised = _i;
    finish(start_container(die_in_a_long_append, 0, ID));
    disguised = false;
    ck_assert_uint_gt(usage_of(store).live_bytes, MIB);
    finish(start_container(append_to_other, 0, ID));
    ck_assert_uint_lt(usage_of(store).live_bytes, 64 * KIB);
}
END_TEST

START_TEST(reader_with_a_dead_writers_pid_does_not_keep_its_stage_alive)
{
    assert_ok(append_one("chat"));
    disguised = _i;
    finish(start_container(die_in_a_long_append, 0, ID));
    disguised = false;
    peer reader = start_container(hold_snapshots, 0, ID);
    hear(reader);
    assert_ok(append_one("other"));
    ck_assert_uint_lt(usage_of(store).live_bytes, 64 * KIB);
    tell(reader, 0);
    finish(reader);
}
END_TEST

static bool pause_once_begun(void *parent, uint64_t done, uint64_t total)
{
    static bool paused;
    if (done > 0 && done < total && !paused) {
        paused = true;
        ask(*(peer *)parent, 0);
    }
    return true;
}

static void pause_in_a_long_append(peer parent, int64_t unused)
{
    (void)unused;
    reopen_store();
    kvk_update update = next_tokens("long", wide_layout(), 9 * WIDE_TOKENS_PER_MIB);
    update.progress = (kvk_progress){pause_once_begun, &parent};
    apply(&update);
}

START_TEST(namesakes_live_stage_is_left_alone)
{
    peer stager = start_container(pause_in_a_long_append, 0, ID);
    hear(stager);
    finish(start_container(append_to_other, 0, ID));
    tell(stager, 0);
    finish(stager);
    assert_intact("long");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("containers");
    TCase *tests = add_store_case(suite, "containers");
    tcase_add_loop_test(tests, writers_with_the_same_id_or_another_work_together, 0, 2);
    tcase_add_loop_test(tests, reader_in_another_namespace_is_listed_and_not_taken_for_dead, 0, 2);
    tcase_add_loop_test(tests, writer_in_another_namespace_keeps_others_out, 0, 2);
    tcase_add_loop_test(tests, process_that_closes_leaves_its_namesakes_snapshot_alone, KVK_WRITE,
                        KVK_INSPECT + 1);
    tcase_add_test(tests, dead_readers_slots_are_cleared_beside_its_live_namesake);
    tcase_add_loop_test(tests, process_that_is_bound_to_its_pid_admits_no_namesake_and_harms_nobody,
                        0, 3);
    tcase_add_loop_test(tests, heir_of_a_dead_readers_id_clears_its_slots, 0, 4);
    tcase_add_loop_test(tests, heir_of_a_dead_writers_id_reclaims_its_stage, 0, 2);
    tcase_add_loop_test(tests, reader_with_a_dead_writers_pid_does_not_keep_its_stage_alive, 0, 2);
    tcase_add_test(tests, namesakes_live_stage_is_left_alone);
    return suite;
}
