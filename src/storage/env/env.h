/* A store as this process has it open. LMDB must not open a file twice in one process, so all
 * handles of a store share one env. */
#ifndef KVK_STORAGE_ENV_ENV_H
#define KVK_STORAGE_ENV_ENV_H

#include "storage/env/lock.h"
#include "storage/env/pages.h"
#include "storage/env/patience.h"
#include "storage/env/pending.h"
#include "storage/env/recall.h"
#include "storage/env/room.h"
#include "storage/env/shapes.h"
#include "storage/format.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

typedef struct env {
    /* Owned by the registry (env.c). */
    struct env *next;
    atomic_uint references;
    dev_t device;
    ino_t inode;
    char *path, *data_path;
    int directory; /* holds a shared flock */
    pid_t pid;
    bool salvaged; /* opened with KVK_SALVAGE, and so with fewer checks */
    bool claimed;  /* by a compaction */
    bool forked;   /* this is a child's copy: nothing in it may be used, closed or unlocked */

    /* Set by attach.c, while no transaction is open. */
    int file; /* data.mdb, for the locks of lock.h */
    int lock_file;
    int64_t id; /* see identity.h */
    struct MDB_env *lmdb;
    unsigned tables[TABLE_COUNT];
    size_t page_size;
    size_t map_size;
    bool registered;     /* in LMDB's table of readers; otherwise reading must keep writers out */
    unused_pages unused; /* known only if `salvaged` */
    struct guard *guard; /* NULL if no pages are left to check */

    /* Guarded by `mutex` (admission.c). */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    unsigned transactions;
    patience *waiting_writers;
    bool writing;
    bool draining; /* somebody waits for the transactions to end, so as to remap */
    bool broken;   /* LMDB must be opened again */

    /* The writer's. */
    writer_lock writer;
    kvk_durability durability;
    size_t checked_at; /* the bytes in use when dead readers were last cleared */
    room_state room;
    uint64_t washed_at; /* totals.scrubs, when LMDB's spare buffers were last cleared */
    struct ghost *ghosts;

    atomic_bool stages_seen; /* the store had staged blocks when last looked at */
    atomic_uint own_stages;
    shape_cache shapes;
    pending pending;
    recall positions, lost_bases; /* session/write/continuity.c */
} env;

struct kvk_store {
    env *env;
    kvk_open_options options;
};

static inline bool options_write(const kvk_open_options *options)
{
    return options->access == KVK_CREATE || options->access == KVK_WRITE;
}

/* Fails for a handle that only reads. */
kvk_status store_check_writable(const kvk_store *store);

/* Sets store->env, for the store's options. */
kvk_status env_open(const char *path, kvk_store *store);

/* If this is its only reference, keeps every other handle from joining it, and returns true. */
bool env_claim_alone(const env *shared);

void env_retain(env *shared);
void env_release(env *shared);

/* Fails in a child of the process that opened it. */
kvk_status env_check_owner(const env *shared);

/* Fails for an LMDB or errno value, as "cannot `action` the store: reason". */
kvk_status env_fail(const env *shared, int error, const char *action);

#endif
