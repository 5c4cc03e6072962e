/* Several who create, open and close a store at once. */
#include "roles.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    RACERS = 6,
    RACES = 8,
    REOPENINGS = 40,
    DESCRIPTORS = 256
};

static void append_through_new_handle(const char *path)
{
    const double one = 1;
    kvk_store *handle = open_store(path);
    assert_ok(kvk_append_vector(handle, "count", &one, 1, &one, 1, KVK_NO_WINDOW, NULL));
    kvk_close(handle);
}

static void race(peer_body *body, int processes)
{
    peer racers[RACERS];
    for (int i = 0; i < RACERS; i++)
        racers[i] = (i < processes ? start_process : start_thread)(body, 0);
    for (int i = 0; i < RACERS; i++)
        tell(racers[i], 0);
    for (int i = 0; i < RACERS; i++)
        finish(racers[i]);
}

static void create_and_append(peer parent, int64_t unused)
{
    (void)unused;
    hear(parent);
    append_through_new_handle(STORE_PATH);
}

START_TEST(racing_creators_make_one_store)
{
    for (int round = 0; round < RACES; round++) {
        close_store();
        ck_assert(remove_tree(STORE_PATH));
        race(create_and_append, _i * RACERS / 2);
        assert_equal(entry_count(STORE_PATH), 2);
        reopen_store();
        assert_equal(describe(store, "count").position, RACERS);
    }
}
END_TEST

static void reopen_and_append(peer parent, int64_t unused)
{
    (void)unused;
    hear(parent);
    for (int i = 0; i < REOPENINGS; i++)
        append_through_new_handle(STORE_PATH);
}

START_TEST(opening_and_closing_all_the_time_loses_no_commit)
{
    close_store();
    race(reopen_and_append, _i * RACERS / 2);
    reopen_store();
    assert_equal(describe(store, "count").position, RACERS * REOPENINGS);
}
END_TEST

static bool is_open_on(int fd, const char *path)
{
    struct stat opened;
    struct stat named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

static peer listener;

static bool has_open(const char *path)
{
    bool found = false;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        found |= is_open_on(fd, path);
    return found;
}

/* LMDB reads data.mdb just after it has reset lock.mdb, and fills that in later. When told, this
 * closes data.mdb alone: a dying process loses its files one at a time. */
static verdict pause_with_lock_file_reset(system_call call)
{
    if (call != CALL_READ || !has_open(LOCK_PATH))
        return (verdict){0};
    ask(listener, 0);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        if (is_open_on(fd, DATA_PATH))
            close(fd);
    hear(listener);
    return (verdict){0};
}

static void pause_in_open(peer parent, int64_t unused)
{
    (void)unused;
    listener = parent;
    intercept(pause_with_lock_file_reset);
    reopen_store();
}

/* An opener waits for data.mdb, and then for lock.mdb. This says so once for each. */
static verdict tell_of_waits(system_call call)
{
    static int told;
    if (call == CALL_SLEEP && told < 2 && told == has_open(LOCK_PATH))
        tell(listener, told++);
    return (verdict){0};
}

static void append_behind_opener(peer parent, int64_t unused)
{
    listener = parent;
    intercept(tell_of_waits);
    append_to_other(parent, unused);
}

/* An opener that starts from transaction 0 takes the meta page of the even commits. */
START_TEST(opener_killed_midway_does_not_mislead_the_next)
{
    int64_t commits = 3 + _i % 2;
    for (int64_t i = 0; i < commits; i++)
        assert_ok(append_one("other"));
    close_store();
    peer first = start_process(pause_in_open, 0);
    hear(first);
    peer second = start_process(append_behind_opener, 0);
    hear(second);
    if (_i / 2) {
        tell(first, 0);
        hear(second);
    }
    kill_process(first);
    finish(second);
    reopen_store();
    assert_equal(describe(store, "other").position, commits + 1);
}
END_TEST

START_TEST(time_out_behind_a_stopped_opener_names_it)
{
    close_store();
    peer first = start_process(pause_in_open, 0);
    hear(first);
    assert_fails(reopen_as(KVK_WRITE, BRIEFLY_MS), KVK_BUSY, naming(first.pid), "opening");
    kill_process(first);
    assert_ok(reopen_as(KVK_WRITE, BRIEFLY_MS));
}
END_TEST

START_TEST(directory_lock_keeps_users_and_replacers_apart)
{
    int directory = open(STORE_PATH, O_RDONLY | O_CLOEXEC);
    assert_equal(flock(directory, LOCK_EX | LOCK_NB), -1);
    close_store();
    assert_call(flock(directory, LOCK_EX | LOCK_NB) == 0);
    assert_fails(reopen_as(KVK_INSPECT, BRIEFLY_MS), KVK_BUSY, "anew");
    close(directory);
    assert_ok(reopen_as(KVK_INSPECT, 0));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("opening");
    TCase *tests = add_store_case(suite, "opening");
    tcase_add_loop_test(tests, racing_creators_make_one_store, 0, 3);
    tcase_add_loop_test(tests, opening_and_closing_all_the_time_loses_no_commit, 0, 3);
    tcase_add_loop_test(tests, opener_killed_midway_does_not_mislead_the_next, 0, 4);
    tcase_add_test(tests, time_out_behind_a_stopped_opener_names_it);
    tcase_add_test(tests, directory_lock_keeps_users_and_replacers_apart);
    return suite;
}
