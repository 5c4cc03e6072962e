/* A store that is deleted, moved or linked to, and one that belongs to another user. */
#include "roles.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define assert_displaced(call) assert_fails(call, KVK_IO, "deleted, moved or replaced")

static void delete_directory(void)
{
    ck_assert(remove_tree(STORE_PATH));
}

static void delete_data(void)
{
    assert_call(remove(DATA_PATH) == 0);
}

static void move_directory(void)
{
    assert_call(rename(STORE_PATH, "moved") == 0);
}

static void move_data(void)
{
    assert_call(rename(DATA_PATH, "moved") == 0);
}

static void replace_directory(void)
{
    move_directory();
    kvk_close(open_store(STORE_PATH));
}

static void replace_data(void)
{
    assert_ok(kvk_backup(store, "copy", NULL));
    assert_call(rename("copy/data.mdb", DATA_PATH) == 0);
}

static void (*const displacements[])(void) = {delete_directory, delete_data,       move_directory,
                                              move_data,        replace_directory, replace_data};

START_TEST(displaced_store_acknowledges_nothing_and_can_still_be_read)
{
    assert_ok(append_one("chat"));
    displacements[_i]();
    assert_displaced(append_one("chat"));
    assert_displaced(kvk_delete(store, (const char *[]){"chat"}, 1));
    assert_displaced(kvk_sync(store));
    assert_holds(store, "chat", 0, "0");
    close_store();
}
END_TEST

START_TEST(store_that_is_moved_back_works_again)
{
    move_directory();
    assert_displaced(append_one("chat"));
    assert_call((_i ? symlink("moved", STORE_PATH) : rename("moved", STORE_PATH)) == 0);
    assert_ok(append_one("chat"));
}
END_TEST

static void write_from_elsewhere(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    reopen_store();
    int above = open(".", O_RDONLY | O_CLOEXEC);
    assert_call(chdir("/") == 0 && fchmod(above, 0) == 0);
    drop_capabilities();
    assert_ok(append_one("chat"));
    assert_call(fchmod(above, 0700) == 0);
}

START_TEST(writer_that_can_no_longer_reach_the_path_goes_on)
{
    finish(start_process(write_from_elsewhere, 0));
    assert_holds(store, "chat", 0, "0");
}
END_TEST

START_TEST(linked_data_file_is_not_compacted)
{
    close_store();
    move_data();
    assert_call(symlink("../moved", DATA_PATH) == 0);
    assert_fails(kvk_compact(STORE_PATH, NULL, NULL), KVK_UNSUPPORTED, "symbolic link", "gc");
    struct stat link;
    ck_assert(lstat(DATA_PATH, &link) == 0 && S_ISLNK(link.st_mode));
    reopen_store();
    assert_ok(append_one("chat"));
}
END_TEST

/* Only root can give a file away. For another user these hold that the files stay that user's. */
static uid_t service_user(void)
{
    return geteuid() == 0 ? 65534 : geteuid();
}

static void make_services_directory(void)
{
    assert_call(mkdir("theirs", 0700) == 0 && chown("theirs", service_user(), (gid_t)-1) == 0);
}

static uid_t owner_of(const char *path)
{
    struct stat file;
    assert_call(stat(path, &file) == 0);
    return file.st_uid;
}

START_TEST(new_store_or_backup_belongs_to_the_owner_of_its_directory)
{
    make_services_directory();
    if (_i)
        assert_ok(kvk_backup(store, "theirs", NULL));
    else
        kvk_close(open_store("theirs"));
    assert_equal(owner_of("theirs/data.mdb"), service_user());
    assert_equal(owner_of("theirs/lock.mdb"), service_user());
}
END_TEST

static bool die(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)done;
    (void)total;
    _exit(0);
}

static void die_in_a_compaction(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    assert_ok(kvk_compact("theirs", NULL, &(kvk_progress){.report = die}));
}

START_TEST(killed_compaction_leaves_only_what_the_owner_can_remove)
{
    make_services_directory();
    assert_ok(append_one("chat"));
    assert_ok(kvk_backup(store, "theirs", NULL));
    finish(start_process(die_in_a_compaction, 0));
    assert_equal(owner_of("theirs/rewrite.tmp"), service_user());
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("places");
    TCase *tests = add_store_case(suite, "places");
    tcase_add_loop_test(tests, displaced_store_acknowledges_nothing_and_can_still_be_read, 0,
                        COUNT(displacements));
    tcase_add_loop_test(tests, store_that_is_moved_back_works_again, 0, 2);
    tcase_add_test(tests, writer_that_can_no_longer_reach_the_path_goes_on);
    tcase_add_test(tests, linked_data_file_is_not_compacted);
    tcase_add_loop_test(tests, new_store_or_backup_belongs_to_the_owner_of_its_directory, 0, 2);
    tcase_add_test(tests, killed_compaction_leaves_only_what_the_owner_can_remove);
    return suite;
}
