/* LMDB is a shared library, which the linker's --wrap cannot reach. So the program exports these
 * functions under the C library's names. */
#include "system/intercept.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define SMALLEST_PAGE 512

#define EXPORTED(name) __asm__(#name) __attribute__((visibility("default")))
#define REPLACE(name, result, ...)                                                                 \
    result replace_##name(__VA_ARGS__) EXPORTED(name);                                             \
    result replace_##name(__VA_ARGS__)
#define REPLACE_64(name)                                                                           \
    __typeof__(replace_##name) replace_##name##64 EXPORTED(name##64) __attribute__((alias(#name)))

static _Thread_local call_hook *current_hook;
static _Thread_local struct timespec frozen_at;
static _Thread_local uint32_t pretended_magic;

void intercept(call_hook *hook)
{
    current_hook = hook;
}

void freeze_clock(bool frozen)
{
    frozen_at = (struct timespec){0};
    if (frozen)
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &frozen_at);
}

void pretend_file_system(uint32_t magic)
{
    pretended_magic = magic;
}

static verdict judge(system_call call)
{
    static _Thread_local bool judging;
    if (!current_hook || judging)
        return (verdict){0};
    judging = true;
    verdict given = current_hook(call);
    judging = false;
    return given;
}

static long perform(verdict given, long number, long a, long b, long c, long d)
{
    long result = !given.error || given.after_effect ? syscall(number, a, b, c, d) : -1;
    if (!given.error)
        return result;
    errno = given.error;
    return -1;
}

REPLACE(pread, ssize_t, int fd, void *data, size_t size, off_t offset)
{
    return perform(judge(CALL_READ), SYS_pread64, fd, (long)data, (long)size, offset);
}
REPLACE_64(pread);

REPLACE(pwrite, ssize_t, int fd, const void *data, size_t size, off_t offset)
{
    verdict given = judge(size < SMALLEST_PAGE ? CALL_META_WRITE : CALL_PAGE_WRITE);
    size_t taken = given.cut_short ? size / 2 : size;
    return perform(given, SYS_pwrite64, fd, (long)data, (long)taken, offset);
}
REPLACE_64(pwrite);

REPLACE(writev, ssize_t, int fd, const struct iovec *buffers, int count)
{
    verdict given = judge(CALL_PAGE_WRITE);
    if (given.cut_short)
        return write(fd, buffers->iov_base, buffers->iov_len / 2);
    return perform(given, SYS_writev, fd, (long)buffers, count, 0);
}

REPLACE(fdatasync, int, int fd)
{
    return (int)perform(judge(CALL_SYNC), SYS_fdatasync, fd, 0, 0, 0);
}

REPLACE(fsync, int, int fd)
{
    return (int)perform(judge(CALL_SYNC), SYS_fsync, fd, 0, 0, 0);
}

REPLACE(fallocate, int, int fd, int mode, off_t offset, off_t size)
{
    verdict given = (unsigned)mode & FALLOC_FL_PUNCH_HOLE ? judge(CALL_PUNCH) : (verdict){0};
    return (int)perform(given, SYS_fallocate, fd, mode, offset, size);
}
REPLACE_64(fallocate);

REPLACE(fstatvfs, int, int fd, struct statvfs *disk)
{
    struct statfs system = {0};
    int result = (int)perform(judge(CALL_DISK_SIZE), SYS_fstatfs, fd, (long)&system, 0, 0);
    *disk = (struct statvfs){.f_frsize = (unsigned long)system.f_frsize,
                             .f_blocks = system.f_blocks,
                             .f_bavail = system.f_bavail};
    return result;
}
REPLACE_64(fstatvfs);

REPLACE(nanosleep, int, const struct timespec *pause, struct timespec *left)
{
    return (int)perform(judge(CALL_SLEEP), SYS_nanosleep, (long)pause, (long)left, 0, 0);
}

REPLACE(clock_gettime, int, clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC || frozen_at.tv_sec == 0)
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = frozen_at;
    return 0;
}

REPLACE(fstatfs, int, int fd, struct statfs *system)
{
    int result = (int)syscall(SYS_fstatfs, fd, system);
    if (result == 0 && pretended_magic)
        system->f_type = pretended_magic;
    return result;
}
REPLACE_64(fstatfs);
