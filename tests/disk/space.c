#include "space.h"

#include "system/confine.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

const kvk_layout *wide_layout(void)
{
    static shape wide;
    return wide.layout.layer_count ? &wide.layout : shape_add_bytes(&wide, TOKEN_BYTES);
}

/* The image has room for ext4's journal and tables. */
static void mount_ext4(void)
{
    /* NOLINTNEXTLINE(cert-env33-c): a fixed command */
    assert_equal(system("mkfs.ext4 -q -b 4096 -m 0 -N 64 image 21M >/dev/null && "
                        "mount -o loop image disk"),
                 0);
}

void enter_small_disk(void)
{
    assert_call(mkdir("disk", 0700) == 0);
    mount_privately("tmpfs", "disk", "tmpfs", 0, "size=16m");
    if (setting("KVKEEP_TEST_EXT4", 0)) {
        unmount("disk");
        mount_ext4();
    }
    assert_call(chdir("disk") == 0);
    reopen_store();
}

void leave_small_disk(void)
{
    assert_sound(store);
    close_store();
    assert_call(chdir("..") == 0);
    unmount("disk");
}

void fill_disk_except(int64_t room)
{
    static const char zeros[256 * KIB];
    int filler = open("filler", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    /* A file system may find a few more blocks once it has written what it had put off. */
    for (size_t size = sizeof zeros; size >= 4 * KIB; size /= 8) {
        while (write(filler, zeros, size) > 0)
            continue;
        assert_equal(errno, ENOSPC);
        assert_call(fsync(filler) == 0);
    }
    assert_call(ftruncate(filler, file_size("filler") - room) == 0);
    close(filler);
}

int64_t disk_available(void)
{
    struct statvfs disk;
    assert_call(statvfs(".", &disk) == 0);
    return (int64_t)(disk.f_bavail * disk.f_frsize);
}

int64_t store_disk_bytes(void)
{
    struct stat data;
    struct stat lock;
    assert_call(stat(DATA_PATH, &data) == 0 && stat(STORE_PATH "/lock.mdb", &lock) == 0);
    return (data.st_blocks + lock.st_blocks) * 512;
}

const char *numbered(int64_t number)
{
    static _Thread_local char name[24];
    snprintf(name, sizeof name, "%" PRId64, number);
    return name;
}

void delete_session(const char *name)
{
    assert_ok(kvk_delete(store, &name, 1));
}
