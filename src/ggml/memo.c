#include "ggml/memo.h"

#include "base/system.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define MEMO "weights"
#define DRAFT "weights.new"

enum {
    MAX_ENTRIES = 256
};

typedef struct entry {
    kvg_stamp stamp;
    kvg_hash hash;
    uint64_t check;
} entry;

kvg_stamp kvg_stamp_of(const struct stat *file)
{
    return (kvg_stamp){(int64_t)file->st_dev, (int64_t)file->st_ino, file->st_size,
                       file->st_mtim.tv_sec,  file->st_mtim.tv_nsec, file->st_ctim.tv_sec,
                       file->st_ctim.tv_nsec};
}

/* Writing through a map leaves the times alone on tmpfs, and an overlay, FUSE or a network may hide
 * anything. An image that was built reproducibly has the same whole seconds as any other. */
bool kvg_stamp_tells(int fd, const kvg_stamp *stamp)
{
#ifdef __linux__
    static const uint32_t keeping_times[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             F2FS_SUPER_MAGIC};
    struct statfs system;
    if (stamp->changed_ns == 0 || fstatfs(fd, &system) != 0)
        return false;
    for (size_t i = 0; i < sizeof keeping_times / sizeof *keeping_times; i++)
        if ((uint32_t)system.f_type == keeping_times[i])
            return true;
#else
    (void)fd, (void)stamp;
#endif
    return false;
}

static uint64_t check_of(const entry *one)
{
    return XXH3_64bits(one, offsetof(entry, check));
}

static bool path_of(const kvk_store *store, const char *name, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%s", kvk_store_path(store), name) < PATH_MAX;
}

static int open_directory(const kvk_store *store)
{
    char path[PATH_MAX];
    if (!path_of(store, KVG_MEMO_DIRECTORY, path))
        return -1;
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static size_t load(int directory, entry *entries, size_t room)
{
    int fd = openat(directory, MEMO, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t got = read(fd, entries, room * sizeof *entries);
    close(fd);
    return got > 0 ? (size_t)got / sizeof *entries : 0;
}

bool kvg_memo_recall(const kvk_store *store, const kvg_stamp *stamp, kvg_hash *hash)
{
    int directory = open_directory(store);
    if (directory < 0)
        return false;
    entry entries[MAX_ENTRIES];
    size_t count = load(directory, entries, MAX_ENTRIES);
    close(directory);
    for (size_t i = 0; i < count; i++) {
        if (memcmp(&entries[i].stamp, stamp, sizeof *stamp) == 0 &&
            entries[i].check == check_of(&entries[i])) {
            *hash = entries[i].hash;
            return true;
        }
    }
    return false;
}

static void put_first(int directory, const struct stat *data, const entry *newest)
{
    entry entries[MAX_ENTRIES] = {*newest};
    size_t size = (1 + load(directory, entries + 1, MAX_ENTRIES - 1)) * sizeof *entries;
    (void)unlinkat(directory, DRAFT, 0);
    int fd = openat(directory, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    bool written = file_share_like(fd, data, data->st_mode & 0666U) &&
                   write(fd, entries, size) == (ssize_t)size;
    if (close(fd) != 0 || !written || renameat(directory, DRAFT, directory, MEMO) != 0)
        (void)unlinkat(directory, DRAFT, 0);
}

void kvg_memo_keep(const kvk_store *store, const kvg_stamp *stamp, const kvg_hash *hash)
{
    char path[PATH_MAX];
    struct stat data;
    if (!path_of(store, "data.mdb", path) || stat(path, &data) != 0 ||
        !path_of(store, KVG_MEMO_DIRECTORY, path))
        return;
    bool created = mkdir(path, 0700) == 0;
    int directory = open_directory(store);
    if (directory < 0)
        return;
    entry newest = {*stamp, *hash, 0};
    newest.check = check_of(&newest);
    mode_t mode = (data.st_mode & 0666U) | (data.st_mode & 0444U) >> 2U;
    if ((!created || file_share_like(directory, &data, mode)) &&
        flock(directory, LOCK_EX | LOCK_NB) == 0)
        put_first(directory, &data, &newest);
    close(directory);
}
