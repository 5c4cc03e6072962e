#include "calls.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The label sets the symbol's name, whatever libc's headers make of it. */
#define HOOK(type, name, ...)                                                                      \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name);           \
    type hook_##name(__VA_ARGS__)

#define WATCHED(...) (boundary(), finish(syscall(__VA_ARGS__)))

#define TELL(event, ...)                                                                           \
    do {                                                                                           \
        const call_watcher *told = current;                                                        \
        int error = errno;                                                                         \
        if (told && told->event) {                                                                 \
            current = NULL;                                                                        \
            told->event(__VA_ARGS__);                                                              \
            current = told;                                                                        \
        }                                                                                          \
        errno = error;                                                                             \
    } while (0)

static const call_watcher *current;

void calls_watch(const call_watcher *watcher)
{
    current = watcher;
}

static void boundary(void)
{
    TELL(boundary, );
}

static int finish(long result)
{
    boundary();
    return (int)result;
}

/* An offset of -1 is the descriptor's own. */
static ssize_t write_parts(int fd, const struct iovec *parts, int count, off_t offset)
{
    boundary();
    ssize_t bytes = offset < 0 ? syscall(SYS_writev, fd, parts, count)
                               : syscall(SYS_pwritev, fd, parts, count, offset, 0L);
    if (bytes > 0)
        TELL(wrote, fd, offset < 0 ? lseek(fd, 0, SEEK_CUR) - bytes : offset, parts, (size_t)bytes);
    boundary();
    return bytes;
}

static int sync_file(long call, int fd)
{
    boundary();
    long result = syscall(call, fd);
    if (result == 0)
        TELL(synced, fd);
    return finish(result);
}

static int allocate_range(int fd, int mode, off_t offset, off_t bytes)
{
    boundary();
    long result = syscall(SYS_fallocate, fd, mode, offset, bytes);
    if (result == 0 && (unsigned)mode & FALLOC_FL_PUNCH_HOLE)
        TELL(punched, fd, offset, bytes);
    return finish(result);
}

static int open_file(int directory, const char *path, int flags, va_list rest)
{
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): every caller has started it */
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    return WATCHED(SYS_openat, directory, path, flags, mode);
}

#define OPEN_HOOK(name, directory, ...)                                                            \
    HOOK(int, name, __VA_ARGS__, int flags, ...)                                                   \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        int fd = open_file(directory, path, flags, rest);                                          \
        va_end(rest);                                                                              \
        return fd;                                                                                 \
    }

/* LMDB may have been built for either size of offsets, so these have two names. */
#define SIZED_HOOKS(suffix)                                                                        \
    OPEN_HOOK(open##suffix, AT_FDCWD, const char *path)                                            \
    OPEN_HOOK(openat##suffix, directory, int directory, const char *path)                          \
    HOOK(ssize_t, pwrite##suffix, int fd, const void *data, size_t size, off_t offset)             \
    {                                                                                              \
        return write_parts(fd, &(struct iovec){(void *)data, size}, 1, offset);                    \
    }                                                                                              \
    HOOK(ssize_t, pwritev##suffix, int fd, const struct iovec *parts, int count, off_t offset)     \
    {                                                                                              \
        return write_parts(fd, parts, count, offset);                                              \
    }                                                                                              \
    HOOK(int, fallocate##suffix, int fd, int mode, off_t offset, off_t bytes)                      \
    {                                                                                              \
        return allocate_range(fd, mode, offset, bytes);                                            \
    }                                                                                              \
    HOOK(int, ftruncate##suffix, int fd, off_t size)                                               \
    {                                                                                              \
        return WATCHED(SYS_ftruncate, fd, size);                                                   \
    }

SIZED_HOOKS()
SIZED_HOOKS(64)

HOOK(ssize_t, write, int fd, const void *data, size_t size)
{
    return write_parts(fd, &(struct iovec){(void *)data, size}, 1, -1);
}

HOOK(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    return write_parts(fd, parts, count, -1);
}

HOOK(int, fsync, int fd)
{
    return sync_file(SYS_fsync, fd);
}

HOOK(int, fdatasync, int fd)
{
    return sync_file(SYS_fdatasync, fd);
}

HOOK(int, mkdir, const char *path, mode_t mode)
{
    return WATCHED(SYS_mkdirat, AT_FDCWD, path, mode);
}

HOOK(int, unlinkat, int directory, const char *path, int flags)
{
    return WATCHED(SYS_unlinkat, directory, path, flags);
}

HOOK(int, unlink, const char *path)
{
    return hook_unlinkat(AT_FDCWD, path, 0);
}

HOOK(int, rmdir, const char *path)
{
    return hook_unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

HOOK(int, linkat, int from_directory, const char *from, int to_directory, const char *to, int flags)
{
    return WATCHED(SYS_linkat, from_directory, from, to_directory, to, flags);
}

HOOK(int, renameat, int from_directory, const char *from, int to_directory, const char *to)
{
    return WATCHED(SYS_renameat2, from_directory, from, to_directory, to, 0);
}

HOOK(int, rename, const char *from, const char *to)
{
    return hook_renameat(AT_FDCWD, from, AT_FDCWD, to);
}
