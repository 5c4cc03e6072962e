/* Locks between processes: POSIX locks on single bytes of data.mdb, which LMDB does not lock.
 *
 * They belong to the process, end with it, are not inherited, and name their holder. Threads
 * share them, so env.h adds exclusion inside the process. */
#ifndef KVK_STORAGE_ENV_LOCK_H
#define KVK_STORAGE_ENV_LOCK_H

#include "core/error.h"

/* Every second byte, since the system merges a process's adjacent locks. */
enum {
    LOCK_OPENING = 0, /* held while LMDB opens, which it does not serialise safely itself */
    LOCK_WRITING = 2, /* in front of LMDB's writer lock, which cannot time out */
    LOCK_WAITING = 4, /* shared by those who wait for LOCK_WRITING */
    LOCK_PROCESSES = 1024
};

#define LOCK_PROCESSES_END (LOCK_PROCESSES + 4 * (int64_t)INT32_MAX)

/* Held by the process with this id for as long as it has the store open. One that is not
 * registered with LMDB shares another byte, only so as to be listed. */
static inline int64_t lock_of_process(int64_t pid)
{
    return LOCK_PROCESSES + 4 * pid;
}

static inline int64_t lock_of_unregistered(int64_t pid)
{
    return lock_of_process(pid) + 2;
}

static inline int64_t lock_process_of(int64_t byte)
{
    return (byte - LOCK_PROCESSES) / 4;
}

/* Shared by the processes that use the lock.mdb with this inode. On lock.mdb, the same bytes stand
 * for inodes of data.mdb. */
#define LOCK_TABLES ((int64_t)1 << 40U)

static inline int64_t lock_of_table(uint64_t inode)
{
    return LOCK_TABLES + (int64_t)(inode % (uint64_t)LOCK_TABLES);
}

typedef struct lock_holder {
    int64_t byte;
    int64_t pid; /* 0 if it is in a PID namespace that this process cannot see */
    bool shared;
} lock_holder;

/* Finds another process's lock on any of `count` bytes. */
bool lock_find(int fd, int64_t first, int64_t count, lock_holder *found);

/* Returns 0, EAGAIN if another process is in the way, or another errno value. */
int lock_try(int fd, int64_t byte, bool shared);

/* Waits until the deadline. KVK_BUSY names the process in the way, as `doing` something. */
kvk_status lock_take(int fd, int64_t byte, bool shared, int64_t deadline, const char *doing,
                     const char *path);

void lock_release(int fd, int64_t byte);

/* Whether another process holds the byte, or that cannot be told. */
bool lock_is_held(int fd, int64_t byte);

#endif
