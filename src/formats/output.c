#include "formats/output.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rename would replace a device itself, and ignore the file's mode. */
static kvk_status check_replaceable(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? KVK_OK : fail_errno("the path cannot be written");
    if (S_ISDIR(status.st_mode))
        return FAIL(KVK_INVALID, "it is a directory; name a file in it");
    if (!S_ISREG(status.st_mode))
        return FAIL(KVK_INVALID, "it is a device, a pipe or a socket; name a regular file");
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return fail_errno("the file cannot be written");
    return KVK_OK;
}

static kvk_status choose_target(kvf_output *output, const char *path)
{
    TRY(check_replaceable(path));
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return realpath(path, output->target) ? KVK_OK : fail_errno("its link cannot be followed");
    if ((size_t)snprintf(output->target, PATH_MAX, "%s", path) >= PATH_MAX)
        return FAIL(KVK_INVALID, "the path is too long");
    return KVK_OK;
}

static int directory_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

typedef struct descriptor_path {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int fd)
{
    descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* A file with no name goes with its process, however that ends. -1 where there are none. */
static int create_unnamed(int directory)
{
#ifdef O_TMPFILE
    int fd = openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0 || access(path_of(fd).text, F_OK) == 0)
        return fd;
    close(fd);
#endif
    (void)directory;
    return -1;
}

/* A link cannot replace the target. No other file there has this one's inode number. */
static kvk_status name_temporary(kvf_output *output)
{
    struct stat file;
    if (fstat(output->fd, &file) != 0)
        return fail_errno("writing failed");
    char name[sizeof output->temporary];
    (void)snprintf(name, sizeof name, "%.*s.kvkeep-export-%" PRIx64,
                   directory_length(output->target), output->target, (uint64_t)file.st_ino);
    if (linkat(AT_FDCWD, path_of(output->fd).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0)
        return fail_errno("its directory cannot be written");
    memcpy(output->temporary, name, strlen(name) + 1);
    /* The link is part of the file's own metadata. */
    return file_sync(output->fd) == 0 ? KVK_OK : fail_errno("writing failed");
}

static kvk_status create_temporary(kvf_output *output)
{
    int length = directory_length(output->target);
    char name[sizeof output->temporary];
    (void)snprintf(name, sizeof name, "%.*s.", length, output->target);
    output->directory_fd = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (output->directory_fd < 0)
        return fail_errno("its directory cannot be opened");

    output->fd = create_unnamed(output->directory_fd);
    if (output->fd >= 0)
        return KVK_OK;
    (void)snprintf(name, sizeof name, "%.*s.kvkeep-export-XXXXXX", length, output->target);
    output->fd = mkostemp(name, O_CLOEXEC);
    if (output->fd < 0)
        return fail_errno("its directory cannot be written");
    memcpy(output->temporary, name, strlen(name) + 1);
    return KVK_OK;
}

kvk_status kvf_output_open(kvf_output *output, const char *path, uint32_t mode)
{
    *output = (kvf_output){.fd = -1, .directory_fd = -1, .size_limit = UINT64_MAX};
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        output->size_limit = limit.rlim_cur;

    TRY(choose_target(output, path));
    if (is_store_file(output->target))
        return FAIL(KVK_INVALID, "that name is for a store's own file; choose another");
    TRY(create_temporary(output));
    /* File systems without modes, such as FAT, refuse; the file is good all the same. */
    (void)fchmod(output->fd, (mode_t)mode);
    return KVK_OK;
}

kvk_status kvf_output_write(const kvf_output *output, uint64_t offset, const void *data,
                            size_t size)
{
    /* Left to the kernel, this raises SIGXFSZ, which ends the process. */
    if (size > 0 && offset + size > output->size_limit)
        return FAIL(KVK_NO_SPACE,
                    "the file would pass this process's file-size limit of %" PRIu64
                    " bytes; raise it with ulimit -f",
                    output->size_limit);
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(output->fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return fail_errno("writing failed");
        done += written > 0 ? (size_t)written : 0;
    }
    return KVK_OK;
}

kvk_status kvf_output_commit(kvf_output *output)
{
    if (file_sync(output->fd) != 0)
        return fail_errno("writing failed");
    if (!output->temporary[0])
        TRY(name_temporary(output));
    if (rename(output->temporary, output->target) != 0)
        return fail_errno("the finished file cannot be given that name");
    output->temporary[0] = '\0';
    /* EINVAL: this file system does not sync directories. */
    if (file_sync(output->directory_fd) != 0 && errno != EINVAL)
        return FAIL(KVK_UNKNOWN_OUTCOME,
                    "the file is in place, but may not survive a power cut, because syncing its "
                    "directory failed: %s; export it again",
                    strerror(errno));
    return KVK_OK;
}

void kvf_output_close(kvf_output *output)
{
    if (output->temporary[0])
        unlink(output->temporary);
    if (output->fd >= 0)
        close(output->fd);
    if (output->directory_fd >= 0)
        close(output->directory_fd);
}
