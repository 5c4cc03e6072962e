/* Locks between processes, on single bytes of data.mdb, which LMDB does not lock.
 *
 * They belong to a descriptor from lock_open(), so the program may open and close the same files
 * without harm. Threads share them, so env.h adds exclusion inside the process. Such a lock does
 * not say who holds it, so its holder signs it with a POSIX lock, on which only messages depend.
 *
 * Release 0.1 takes POSIX locks on the same bytes, and the two kinds keep each other out. */
#ifndef KVK_STORAGE_ENV_LOCK_H
#define KVK_STORAGE_ENV_LOCK_H

#include "storage/env/patience.h"
#include "storage/platform_sharing.h"

/* Every second byte, since the system merges adjacent locks. */
enum {
    LOCK_OPENING = 0, /* held while LMDB opens, which it does not serialise safely itself */
    LOCK_WRITING = 2, /* in front of LMDB's writer lock, which cannot time out */
    LOCK_WAITING = 4, /* shared by those who wait for LOCK_WRITING */
    LOCK_PROCESSES = 1024
};

#define LOCK_PROCESSES_END (LOCK_PROCESSES + 4 * (int64_t)INT32_MAX)

/* Held by the process with this id (identity.h) for as long as it has the store open. One that is
 * not registered with LMDB shares another byte, only so as to be listed. */
static inline int64_t lock_of_process(int64_t id)
{
    return LOCK_PROCESSES + 4 * id;
}

static inline int64_t lock_of_unregistered(int64_t id)
{
    return lock_of_process(id) + 2;
}

static inline int64_t lock_id_of(int64_t byte)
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

/* Sets *fd, or returns an errno value. A child of fork() must close its copy, or the locks would
 * outlive the parent. Between the last two calls no *fd changes, so that it can. */
int lock_open(int directory, const char *name, int flags, int *fd);
void lock_close(int *fd);
void lock_before_fork(void);
void lock_after_fork(void);

typedef struct lock_holder {
    int64_t byte;
    int64_t pid; /* 0 if it is in a PID namespace that this process cannot see */
    int64_t id;  /* 0 if unknown */
    bool shared;
} lock_holder;

/* Finds another process's lock on any of `count` bytes. */
bool lock_find(int fd, int64_t first, int64_t count, lock_holder *found);

/* "process 12", or the nearest to that that is known. */
typedef struct lock_name {
    char text[64];
} lock_name;

lock_name lock_name_of(const lock_holder *holder);

/* Returns 0, EAGAIN if another process is in the way, or another errno value. */
int lock_try(int fd, int64_t byte, bool shared);
void lock_release(int fd, int64_t byte);

/* Signs LOCK_OPENING, LOCK_WRITING, or with LOCK_PROCESSES all that last while the file is open. */
void lock_sign(int fd, int64_t byte, int64_t id);
void lock_release_signed(int fd, int64_t byte, int64_t id);

/* Waits for one try of `wait`. LOCK_WRITING is given in the order of arrival. KVK_BUSY names the
 * process in the way, as `doing` something. */
kvk_status lock_take(int fd, int64_t byte, bool shared, patience *wait, const char *doing,
                     const char *path);
kvk_status lock_fail_busy(int fd, int64_t byte, const char *doing, const char *path);

/* Signing each write would double what its lock costs. So one writer, the resident, says once who
 * it is, and then locks a byte more instead. Start from zeros for each descriptor. */
typedef struct writer_lock {
    bool resident;
    bool as_resident;      /* LOCK_WRITING is held, and with that byte */
    int64_t line_empty_at; /* by patience_arrival() */
} writer_lock;

/* Takes LOCK_WRITING alone, as lock_take() does, so that others can name the process `id`. */
kvk_status lock_take_writing(int fd, int64_t id, writer_lock *own, patience *wait,
                             const char *path);
void lock_release_writing(int fd, int64_t id, const writer_lock *own);

/* Whether another process holds the byte, or that cannot be told. */
bool lock_is_held(int fd, int64_t byte);

/* The same for one that holds it alone. */
bool lock_is_owned(int fd, int64_t byte);

/* Turns a POSIX lock that LMDB holds on this byte into one of these. For a moment, nobody may. */
int lock_take_over(int fd, int64_t byte, bool shared);

#endif
