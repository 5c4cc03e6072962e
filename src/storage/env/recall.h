/* Positions that this process remembers under a hash, for as long as it has the store open. They
 * outlive the sessions that they are about. Threads may share it. */
#ifndef KVK_STORAGE_ENV_RECALL_H
#define KVK_STORAGE_ENV_RECALL_H

#include "kvkeep.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct recall {
    pthread_mutex_t mutex;
    void *tree;
    atomic_size_t count;
} recall;

/* 0 if there is none. */
int64_t recall_get(recall *from, uint64_t hash);

/* Adds the hash, with 0, unless it is there. */
kvk_status recall_reserve(recall *in, uint64_t hash);

/* Sets the position of a hash that was reserved. It cannot fail, so it may follow a commit. */
void recall_set(recall *in, uint64_t hash, int64_t position);

void recall_forget(recall *in, uint64_t hash);
void recall_free(recall *all);

#endif
