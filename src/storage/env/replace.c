#include "storage/env/replace.h"

#include "storage/env/create.h"
#include "storage/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define INNER_DATA REWRITE_DIRECTORY "/" DATA_FILE

void replacement_remove_litter(int directory)
{
    int inner =
        openat(directory, REWRITE_DIRECTORY, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return;
    unlinkat(inner, DATA_FILE, 0);
    unlinkat(inner, NEW_FILE, 0);
    unlinkat(inner, LOCK_FILE, 0);
    close(inner);
    unlinkat(directory, REWRITE_DIRECTORY, AT_REMOVEDIR);
}

static kvk_status fail_in_use(const char *path)
{
    return FAIL(KVK_BUSY,
                "%s is busy: others have it open; close every handle of it first, or back it up "
                "instead",
                path);
}

static kvk_status lock_alone(replacement *begun)
{
    if (snprintf(begun->inner, sizeof begun->inner, "%s/" REWRITE_DIRECTORY, begun->path) >=
        (int)sizeof begun->inner)
        return error_system(ENAMETOOLONG, "write to", begun->path);
    if (flock(begun->directory, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? fail_in_use(begun->path)
                                    : error_system(errno, "lock", begun->path);
    replacement_remove_litter(begun->directory);
    return KVK_OK;
}

/* Whoever can use the store must be able to remove what a killed compaction leaves. */
static kvk_status make_inner(const replacement *begun, const struct stat *like, mode_t mode)
{
    int fd = -1;
    if (mkdirat(begun->directory, REWRITE_DIRECTORY, 0700) == 0)
        fd = openat(begun->directory, REWRITE_DIRECTORY,
                    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_system(errno, "write to", begun->path);
    (void)file_share_like(fd, like, mode | (mode & 0444U) >> 2U);
    close(fd);
    return KVK_OK;
}

kvk_status replacement_begin_in_place(const env *shared, replacement *begun)
{
    *begun = (replacement){.path = shared->path, .directory = shared->directory};
    struct stat data;
    if (fstatat(shared->directory, DATA_FILE, &data, AT_SYMLINK_NOFOLLOW) != 0)
        return error_system(errno, "read", shared->path);
    if (S_ISLNK(data.st_mode))
        return FAIL(KVK_UNSUPPORTED,
                    "cannot compact %s: its data.mdb is a symbolic link, and the old file would "
                    "stay where that leads; run gc, which gives space back in place, or move the "
                    "whole store there and link to its directory",
                    shared->path);
    /* A lock that fails to become exclusive is lost, so it must be this handle's alone. */
    TRY(env_claim_alone(shared) ? KVK_OK : fail_in_use(shared->path));
    TRY(lock_alone(begun));
    return make_inner(begun, &data, data.st_mode & 0666U);
}

static kvk_status begin_new(replacement *begun)
{
    begun->created = mkdir(begun->path, 0700) == 0;
    if (!begun->created && errno != EEXIST)
        return error_system(errno, "create", begun->path);
    begun->directory = open(begun->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat place;
    if (begun->directory < 0 || fstat(begun->directory, &place) != 0)
        return error_system(errno, "write to", begun->path);
    TRY(create_check_unused(begun->path));
    TRY(lock_alone(begun));
    TRY(create_check_unused(begun->path));
    return make_inner(begun, &place, 0600);
}

kvk_status replacement_begin_new(const char *path, replacement *begun)
{
    *begun = (replacement){.path = path, .directory = -1, .fresh = true};
    kvk_status status = begin_new(begun);
    if (status != KVK_OK && begun->directory >= 0)
        close(begun->directory);
    if (status != KVK_OK && begun->created)
        rmdir(path);
    return status;
}

static kvk_status prepare_file(const replacement *begun, int fd, const env *original)
{
    struct stat like;
    if (fstat(original->file, &like) != 0)
        return env_fail(original, errno, "read");
    /* A store that changed hands would lock its users out. A backup has its directory's owner. */
    if (!begun->fresh && fchown(fd, like.st_uid, like.st_gid) != 0)
        return error_system(errno, "keep the owner of", begun->path);
    mode_t mode = (like.st_mode & 0666U) | (begun->fresh ? 0600U : 0U);
    bool moded = fchmod(fd, mode) == 0 &&
                 (!begun->created || fchmod(begun->directory, mode | (mode & 0444U) >> 2U) == 0);
    int error = moded ? file_sync(fd) : errno;
    if (error == 0 && begun->fresh)
        error = create_sync_parent(begun->directory);
    if (error != 0)
        return error_system(error, "write to", begun->path);
    return begun->fresh ? create_lock_file(begun->directory, fd, begun->path) : KVK_OK;
}

kvk_status replacement_finish(const replacement *begun, const env *original)
{
    int fd = openat(begun->directory, INNER_DATA, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_system(errno, "write to", begun->path);
    kvk_status status = prepare_file(begun, fd, original);
    close(fd);
    TRY(status);
    if (renameat(begun->directory, INNER_DATA, begun->directory, DATA_FILE) != 0)
        return error_system(errno, "write to", begun->path);
    int error = file_sync(begun->directory);
    if (error != 0)
        return FAIL(KVK_UNKNOWN_OUTCOME,
                    "cannot sync %s: %s; the new file is in place, but a power cut may undo that",
                    begun->path, strerror(error));
    return KVK_OK;
}

void replacement_end(const replacement *begun)
{
    replacement_remove_litter(begun->directory);
    if (!begun->fresh)
        return;
    if (faccessat(begun->directory, DATA_FILE, F_OK, 0) != 0)
        unlinkat(begun->directory, LOCK_FILE, 0);
    flock(begun->directory, LOCK_UN);
    close(begun->directory);
    /* It fails, as it should, if the store is there. */
    if (begun->created)
        rmdir(begun->path);
}
