/* Handles that are opened twice, or inherited through fork and exec. */
#include "roles.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

static void find_parent_in_the_way(peer parent, int64_t unused)
{
    (void)unused;
    hear(parent);
    assert_ok(reopen_as(KVK_WRITE, 0));
    assert_fails(append_one("other"), KVK_BUSY, naming(parent.pid));
    kvk_process seen = the_other_process();
    assert_equal(seen.pid, parent.pid);
    assert_equal(seen.snapshots, 1);
}

START_TEST(closing_one_of_two_handles_keeps_the_locks)
{
    static const char *const paths[] = {STORE_PATH, "link", "./link/../" STORE_PATH "/"};
    assert_call(symlink(STORE_PATH, "link") == 0);
    peer other = start_process(find_parent_in_the_way, 0);
    kvk_snapshot *snapshot = begin_snapshot(store);
    peer writer = start_thread(pause_in_commit, 0);
    hear(writer);
    for (size_t i = 0; i < COUNT(paths); i++)
        kvk_close(open_store(paths[i]));
    tell(other, 0);
    finish(other);
    tell(writer, 0);
    finish(writer);
    kvk_snapshot_end(snapshot);
}
END_TEST

static kvk_snapshot *inherited;
static const kvk_session *inherited_session;

#define assert_forked(call) assert_fails(call, KVK_FORKED, "fork", "open the store again")

static void use_inherited_store(void)
{
    const double one = 1;
    kvk_snapshot *snapshot = NULL;
    int64_t latest = 0;
    assert_forked(kvk_append_vector(store, "new", &one, 1, &one, 1, KVK_NO_WINDOW, NULL));
    assert_forked(kvk_trim(store, "chat", 1, KVK_UNSET, NULL));
    assert_forked(kvk_rewind(store, "chat", 0, NULL));
    assert_forked(kvk_rename(store, "chat", "new"));
    assert_forked(kvk_delete(store, (const char *[]){"chat"}, 1));
    assert_forked(kvk_sync(store));
    assert_forked(kvk_verify(store, NULL));
    assert_forked(kvk_repair(store, NULL));
    assert_forked(kvk_wait(store, "chat", 0, 0, &latest));
    assert_forked(kvk_snapshot_begin(store, NULL, &snapshot));
}

static void use_inherited_snapshot(void)
{
    const kvk_session *session = NULL;
    const char *const *names = NULL;
    const kvk_process *const *processes = NULL;
    const kvk_usage *usage = NULL;
    const kvk_field *fields = NULL;
    size_t count = 0;
    kvk_view view;
    int32_t ids[8];
    assert_forked(kvk_find(inherited, "chat", &session));
    assert_forked(kvk_list(inherited, &names, &count));
    assert_forked(kvk_list_processes(inherited, &processes, &count));
    assert_forked(kvk_store_usage(inherited, &usage));
    assert_forked(kvk_read(inherited_session, NULL, &(kvk_output){0}, 1));
    assert_forked(kvk_view_rows(inherited_session, 0, 0, 0, &view));
    assert_forked(kvk_read_ids(inherited_session, NULL, ids));
    assert_forked(kvk_read_metadata(inherited_session, &fields, &count));
}

static void use_and_close_inherited(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    use_inherited_store();
    use_inherited_snapshot();
    kvk_snapshot_end(inherited);
    close_store();
}

START_TEST(inherited_handles_fail_and_closing_them_harms_nobody)
{
    grow("chat", wide_layout(), 8);
    remember_store();
    inherited = begin_snapshot(store);
    inherited_session = find_session(inherited, "chat");
    finish(start_process(use_and_close_inherited, 0));
    assert_store_unchanged();
    assert_equal(reader_slots(store), 1);
    churn(1);
    assert_ok(compare_content(inherited_session, NULL, 0));
    kvk_snapshot_end(inherited);
}
END_TEST

static void open_then_close_inherited(peer parent, int64_t unused)
{
    (void)unused;
    kvk_store *parents = store;
    store = open_store(STORE_PATH);
    kvk_snapshot *own = begin_snapshot(store);
    kvk_snapshot_end(inherited);
    kvk_close(parents);
    assert_ok(append_one("chat"));
    ask(parent, 0);
    kvk_snapshot_end(own);
}

START_TEST(child_opens_its_own_handle_and_keeps_its_locks)
{
    inherited = begin_snapshot(store);
    peer child = start_process(open_then_close_inherited, 0);
    hear(child);
    assert_equal(the_other_process().pid, child.pid);
    assert_equal(the_other_process().snapshots, 1);
    assert_ok(append_one("chat"));
    tell(child, 0);
    finish(child);
    kvk_snapshot_end(inherited);
    assert_holds(store, "chat", 0, "0-1");
}
END_TEST

START_TEST(child_forked_during_a_commit_waits_its_turn)
{
    peer writer = start_thread(pause_in_commit, 0);
    hear(writer);
    peer child = start_process(append_to_other, 0);
    await_waiting_process(store);
    tell(writer, 0);
    finish(writer);
    finish(child);
    ck_assert_int_gt(describe(store, "other").revision, describe(store, "chat").revision);
}
END_TEST

static void idle(peer parent, int64_t unused)
{
    (void)unused;
    ask(parent, 0);
}

START_TEST(idle_child_does_not_keep_the_store_in_use)
{
    peer child = start_process(idle, 0);
    hear(child);
    assert_equal(count_other_processes(), 0);
    close_store();
    int directory = open(STORE_PATH, O_RDONLY | O_CLOEXEC);
    assert_call(flock(directory, LOCK_EX | LOCK_NB) == 0);
    close(directory);
    tell(child, 0);
    finish(child);
}
END_TEST

static void read_the_files(void)
{
    size_t size = 0;
    free(read_file(DATA_PATH, &size));
    free(read_file(LOCK_PATH, &size));
}

static void overwrite_beside_reader(peer parent, int64_t unused)
{
    (void)unused;
    reopen_store();
    churn(3);
    kvk_process seen = the_other_process();
    assert_equal(seen.pid, parent.pid);
    assert_equal(seen.snapshots, 1);
}

START_TEST(copying_the_files_leaves_a_snapshot_whole)
{
    churn(1);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    read_the_files();
    finish(start_process(overwrite_beside_reader, 0));
    assert_ok(compare_content(session, NULL, 0));
    kvk_snapshot_end(snapshot);
}
END_TEST

static void find_store_busy(peer parent, int64_t named)
{
    assert_ok(reopen_as(KVK_WRITE, 0));
    assert_fails(append_one("other"), KVK_BUSY, named ? naming(parent.pid) : "is writing");
}

static void keep_child_out(void *copies)
{
    if (copies)
        read_the_files();
    finish(start_process(find_store_busy, !copies));
}

START_TEST(copying_the_files_keeps_the_turn_to_write)
{
    keep_writers_out(store, keep_child_out, store);
    keep_writers_out(store, keep_child_out, NULL);
}
END_TEST

static void leave_child_and_die(void *parent)
{
    if (fork() == 0)
        ask(*(peer *)parent, 0);
    _exit(0);
}

static void die_while_writing(peer parent, int64_t unused)
{
    (void)unused;
    reopen_store();
    begin_snapshot(store);
    keep_writers_out(store, leave_child_and_die, &parent);
}

START_TEST(child_does_not_keep_a_dead_parents_locks)
{
    peer dead = start_process(die_while_writing, 0);
    hear(dead);
    assert_call(waitpid(dead.pid, NULL, 0) == dead.pid);
    assert_ok(reopen_as(KVK_WRITE, 0));
    assert_ok(append_one("chat"));
    assert_equal(count_other_processes(), 0);
    assert_equal(reader_slots(store), 0);
    tell(dead, 0);
    close(dead.socket);
}
END_TEST

/* posix_spawn() runs no fork handlers, so only close-on-exec is at work. */
START_TEST(no_descriptor_of_the_store_survives_exec)
{
    grow("chat", &plain_layout, 1);
    char *const command[] = {"sh", "-c", "ls -l /proc/self/fd/ >listing", NULL};
    pid_t pid = 0;
    int status = 0;
    assert_equal(posix_spawnp(&pid, command[0], NULL, NULL, command, environ), 0);
    assert_call(waitpid(pid, &status, 0) == pid);
    assert_equal(status, 0);
    size_t size = 0;
    char *listing = read_file("listing", &size);
    char *directory = realpath(STORE_PATH, NULL);
    assert_that(strstr(listing, "/listing") && !strstr(listing, directory), "%s", listing);
    free(directory);
    free(listing);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("handles");
    TCase *tests = add_store_case(suite, "handles");
    tcase_add_test(tests, closing_one_of_two_handles_keeps_the_locks);
    tcase_add_test(tests, inherited_handles_fail_and_closing_them_harms_nobody);
    tcase_add_test(tests, child_opens_its_own_handle_and_keeps_its_locks);
    tcase_add_test(tests, child_forked_during_a_commit_waits_its_turn);
    tcase_add_test(tests, idle_child_does_not_keep_the_store_in_use);
    tcase_add_test(tests, copying_the_files_leaves_a_snapshot_whole);
    tcase_add_test(tests, copying_the_files_keeps_the_turn_to_write);
    tcase_add_test(tests, child_does_not_keep_a_dead_parents_locks);
    tcase_add_test(tests, no_descriptor_of_the_store_survives_exec);
    return suite;
}
