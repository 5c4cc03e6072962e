/* Network file systems. The FUSE mounts are real, and the others a substituted fstatfs(). */
#include "support/fixture.h"
#include "system/confine.h"
#include "system/fuse.h"
#include "system/intercept.h"

#include <linux/magic.h>
#include <sys/stat.h>

static kvk_status open_on(const char *path, kvk_access access, bool allow_network)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = access;
    options.allow_network = allow_network;
    close_store();
    return kvk_open(path, &options, &store);
}

static const struct {
    uint32_t magic;
    const char *kind;
} remote[] = {{NFS_SUPER_MAGIC, "NFS"}, {SMB_SUPER_MAGIC, "SMB"}, {AFS_FS_MAGIC, "AFS"}};

START_TEST(network_file_system_is_refused_unless_allowed)
{
    pretend_file_system(remote[_i].magic);
    for (kvk_access access = KVK_CREATE; access <= KVK_SALVAGE; access++)
        assert_fails(open_on(STORE_PATH, access, false), KVK_UNSUPPORTED, "network file system",
                     remote[_i].kind, "allow_network");
    assert_fails(open_on("new", KVK_CREATE, false), KVK_UNSUPPORTED, remote[_i].kind);
    ck_assert(!exists("new"));
    assert_ok(open_on("new", KVK_CREATE, true));
    grow("chat", &plain_layout, 3);
    assert_intact("chat");
}
END_TEST

static const struct {
    const char *type;
    const char *kind; /* NULL if it is local */
} mounts[] = {{"fuse.sshfs", "sshfs"}, {"fuse.rclone", "rclone"}, {"fuse.gocryptfs", NULL}};

/* The mount is empty, so an open that gets past the check finds no store. */
START_TEST(fuse_mount_is_judged_by_its_type)
{
    assert_call(mkdir("mount", 0700) == 0);
    peer server = mount_empty_fuse("mount", mounts[_i].type);
    if (mounts[_i].kind)
        assert_fails(open_on("mount", KVK_CREATE, false), KVK_UNSUPPORTED, mounts[_i].kind);
    assert_fails(open_on("mount", KVK_WRITE, mounts[_i].kind != NULL), KVK_NOT_FOUND, "no store");
    kill_process(server);
    unmount("mount");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("network");
    tcase_add_loop_test(add_store_case(suite, "substituted"),
                        network_file_system_is_refused_unless_allowed, 0, COUNT(remote));
    tcase_add_loop_test(add_case(suite, "fuse"), fuse_mount_is_judged_by_its_type, 0,
                        COUNT(mounts));
    return suite;
}
