#include "transfer.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_old_file(void)
{
    write_file("out/file", "old", 3);
}

static void set_up(void)
{
    static shape built;
    grow("chat", shape_add_attention(&built, 3, KVK_F16, 2, 64), 1000);
    assert_equal(mkdir("out", 0755), 0);
    write_old_file();
}

static void assert_only_the_old_file(void)
{
    assert_equal(entry_count("out"), 1);
    assert_equal(file_size("out/file"), 3);
}

START_TEST(file_is_private_unless_a_mode_is_given)
{
    int descriptors = descriptor_count();
    umask(0);
    assert_ok(export_to("chat", "out/file"));
    assert_equal(file_mode("out/file"), 0600);
    umask(077);
    kvk_export_options options = kvk_export_options_init();
    options.mode = 0644;
    assert_ok(export_with("chat", "out/file", &options));
    assert_equal(file_mode("out/file"), 0644);
    assert_equal(entry_count("out"), 1);
    assert_equal(descriptor_count(), descriptors);
}
END_TEST

START_TEST(link_is_followed)
{
    assert_equal(symlink("out/file", "link"), 0);
    assert_ok(export_to("chat", "link"));
    assert_ok(import_as("copy", "out/file"));
    assert_equal(symlink("nowhere", "dangling"), 0);
    assert_fails(export_to("chat", "dangling"), KVK_NOT_FOUND, "link");
}
END_TEST

START_TEST(only_regular_files_are_replaced)
{
    assert_equal(mkfifo("pipe", 0600), 0);
    assert_equal(symlink(DATA_PATH, "link"), 0);
    assert_fails(export_to("chat", "pipe"), KVK_INVALID, "pipe", "regular file");
    assert_fails(export_to("chat", "out"), KVK_INVALID, "directory");
    assert_fails(export_to("chat", DATA_PATH), KVK_INVALID, "store's own file");
    assert_fails(export_to("chat", STORE_PATH "/lock.mdb"), KVK_INVALID, "store's own file");
    assert_fails(export_to("chat", "link"), KVK_INVALID, "store's own file");
    reopen_store();
    assert_intact("chat");
}
END_TEST

START_TEST(unwritable_path_is_named)
{
    assert_fails(export_to("chat", "missing/file"), KVK_NOT_FOUND, "missing/file", "directory");
    assert_fails(export_to("chat", "out/file/x"), KVK_IO, "Not a directory");

    /* Modes do not bind root. */
    bool root = geteuid() == 0;
    assert_equal(chmod(".", 0755) | chmod("out", 0555) | chmod("out/file", 0444), 0);
    assert_that(!root || seteuid(65534) == 0, "cannot give up root");
    assert_fails(export_to("chat", "out/new"), KVK_IO, "directory cannot be written", "denied");
    assert_fails(export_to("chat", "out/file"), KVK_IO, "file cannot be written", "denied");
    assert_that(!root || seteuid(0) == 0, "cannot become root again");
    assert_equal(chmod("out", 0755), 0);
    assert_only_the_old_file();
}
END_TEST

static void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;
    assert_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

START_TEST(file_size_limit_is_an_error_and_not_a_signal)
{
    limit_file_size(100000);
    kvk_status status = export_to("chat", "out/file");
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, KVK_NO_SPACE, "100000", "ulimit");
    assert_only_the_old_file();
}
END_TEST

static bool write_setting(const char *path, const char *format, unsigned id)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && dprintf(fd, format, id, id) > 0;
    return fd >= 0 && close(fd) == 0 && written;
}

static bool mount_small_disk(void)
{
    unsigned user = geteuid(), group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/setgroups", "deny", 0) &&
           write_setting("/proc/self/uid_map", "%u %u 1", user) &&
           write_setting("/proc/self/gid_map", "%u %u 1", group) &&
           mount("none", "out", "tmpfs", 0, "size=512k") == 0;
}

START_TEST(full_disk_leaves_the_old_file)
{
    assert_that(mount_small_disk(), "cannot mount a disk; this test needs user namespaces");
    write_old_file();
    assert_fails(export_to("chat", "out/file"), KVK_NO_SPACE, "out/file", "No space left",
                 "free some space");
    assert_only_the_old_file();
    assert_that(umount("out") == 0, "cannot unmount the disk");
}
END_TEST

START_TEST(cancelling_at_any_report_leaves_the_old_file)
{
    watcher seen = {0};
    kvk_export_options options = kvk_export_options_init();
    options.progress = (kvk_progress){watch, &seen};
    assert_ok(export_with("chat", "whole", &options));
    assert_equal(seen.done, 1000 * (3 * 2 * 256 + 4));
    assert_equal(seen.total, seen.done);
    for (int64_t calls = -seen.calls_left; calls > 0; calls--) {
        seen = (watcher){.calls_left = calls};
        assert_fails(export_with("chat", "out/file", &options), KVK_CANCELLED, "cancelled");
        assert_only_the_old_file();
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("export");
    TCase *tests = add_store_case(suite, "export");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, file_is_private_unless_a_mode_is_given);
    tcase_add_test(tests, link_is_followed);
    tcase_add_test(tests, only_regular_files_are_replaced);
    tcase_add_test(tests, unwritable_path_is_named);
    tcase_add_test(tests, file_size_limit_is_an_error_and_not_a_signal);
    tcase_add_test(tests, full_disk_leaves_the_old_file);
    tcase_add_test(tests, cancelling_at_any_report_leaves_the_old_file);
    return suite;
}
