#include "storage/env/lock.h"

#include "base/ranges.h"
#include "storage/platform.h"

#include <errno.h>
#include <fcntl.h>

static struct flock lock_request(int64_t byte, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

static int lock_call(int fd, int command, int64_t byte, bool shared)
{
    struct flock request = lock_request(byte, shared ? F_RDLCK : F_WRLCK);
    if (fcntl(fd, command, &request) == 0)
        return 0;
    /* The system sees deadlocks between processes where only their threads wait. */
    return errno == EACCES || errno == EINTR || errno == EDEADLK ? EAGAIN : errno;
}

int lock_try(int fd, int64_t byte, bool shared)
{
    return lock_call(fd, F_SETLK, byte, shared);
}

bool lock_find(int fd, int64_t first, int64_t count, lock_holder *found)
{
    struct flock holder = lock_request(first, F_WRLCK);
    holder.l_len = count;
    if (fcntl(fd, F_GETLK, &holder) != 0 || holder.l_type == F_UNLCK)
        return false;
    *found = (lock_holder){holder.l_start, max64(holder.l_pid, 0), holder.l_type == F_RDLCK};
    return true;
}

static kvk_status fail_busy(int fd, int64_t byte, const char *doing, const char *path)
{
    lock_holder holder = {0};
    if (lock_find(fd, byte, 1, &holder) && holder.shared)
        doing = "reading it without write access, which keeps writers out";
    if (holder.pid == 0)
        return FAIL(KVK_BUSY, "%s is busy: another process is %s; try again, or wait longer", path,
                    doing);
    return FAIL(KVK_BUSY,
                "%s is busy: process %ld is %s; wait longer, or if that process is stopped, "
                "continue or end it",
                path, (long)holder.pid, doing);
}

kvk_status lock_take(int fd, int64_t byte, bool shared, int64_t deadline, const char *doing,
                     const char *path)
{
    /* A wait in the kernel has no time-out, so a deadline means polling. */
    int command = deadline == NO_DEADLINE ? F_SETLKW : F_SETLK;
    for (int64_t pause = 20;; pause = min64(2 * pause, 1000)) {
        int error = lock_call(fd, command, byte, shared);
        if (error == 0)
            return KVK_OK;
        if (error != EAGAIN)
            return error_system(error, "lock", path);
        if (platform_now() >= deadline)
            return fail_busy(fd, byte, doing, path);
        platform_sleep(pause);
    }
}

void lock_release(int fd, int64_t byte)
{
    struct flock request = lock_request(byte, F_UNLCK);
    fcntl(fd, F_SETLK, &request);
}

bool lock_is_held(int fd, int64_t byte)
{
    struct flock holder = lock_request(byte, F_WRLCK);
    return fcntl(fd, F_GETLK, &holder) != 0 || holder.l_type != F_UNLCK;
}
