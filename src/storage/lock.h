/* Locks between processes: POSIX locks on single bytes of data.mdb, which LMDB does not lock.
 *
 * They belong to the process, end with it, are not inherited, and name their holder. Threads
 * share them, so env.h adds exclusion inside the process. */
#ifndef KVK_STORAGE_LOCK_H
#define KVK_STORAGE_LOCK_H

#include "core/error.h"

/* Every second byte, since the system merges a process's adjacent locks. */
enum {
    LOCK_OPENING = 0, /* held while LMDB opens, which it does not serialise safely itself */
    LOCK_WRITING = 2, /* in front of LMDB's writer lock, which cannot time out */
    LOCK_WAITING = 4, /* shared by those who wait for LOCK_WRITING */
    LOCK_PROCESSES = 1024
};

/* Held by the process with this id for as long as it has the store open. */
static inline int64_t lock_of_process(int64_t pid)
{
    return LOCK_PROCESSES + 2 * pid;
}

/* Returns 0, EAGAIN if another process is in the way, or another errno value. */
int lock_try(int fd, int64_t byte, bool shared);

/* Waits until the deadline. KVK_BUSY names the process in the way, as `doing` something. */
kvk_status lock_take(int fd, int64_t byte, bool shared, int64_t deadline, const char *doing,
                     const char *path);

void lock_release(int fd, int64_t byte);

/* Whether another process holds the byte, or that cannot be told. */
bool lock_is_held(int fd, int64_t byte);

#endif
