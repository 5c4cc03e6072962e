/* What resumes have to tell the store. They never write, so it waits here for a later commit. */
#ifndef KVK_STORAGE_ENV_PENDING_H
#define KVK_STORAGE_ENV_PENDING_H

#include "kvkeep.h"

#include <pthread.h>

enum {
    MOST_PENDING_USES = 4096,
    USES_PER_COMMIT = 256
};

typedef struct pending_use {
    uint64_t session;
    int64_t date;
} pending_use;

typedef struct pending {
    pthread_mutex_t mutex;
    kvk_counters counts;
    pending_use *uses; /* oldest first */
    size_t use_count;
    /* Those of them that the writer's transaction has. */
    kvk_counters taken_counts;
    size_t taken_uses;
} pending;

/* `use` may be NULL. If there is no room for it, the oldest is forgotten. */
kvk_status pending_add(pending *waiting, const kvk_counters *counts, const pending_use *use);

bool pending_is_empty(pending *waiting);
void pending_add_counts_to(pending *waiting, kvk_counters *sums);

/* For the writer: adds the counts to `sums`, and copies up to USES_PER_COMMIT uses. All stay here
 * until pending_committed(), so that a transaction that fails loses none. */
size_t pending_take(pending *waiting, kvk_counters *sums, pending_use *uses);
void pending_committed(pending *waiting);

void pending_free(pending *waiting);

#endif
