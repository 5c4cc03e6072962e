/* The snapshots, of any process, that keep freed pages from being used again. */
#ifndef KVK_STORAGE_ENV_READERS_H
#define KVK_STORAGE_ENV_READERS_H

#include "storage/env/txn.h"

#define NO_READER UINT64_MAX

/* The commit that the oldest live snapshot reads. The caller is in a transaction. */
uint64_t readers_oldest(const env *shared);

/* Waits a short while for the snapshots from before `commit` to end, and says whether they have.
 * One that has outlasted a wait is not waited for again. The caller is in no transaction. */
bool readers_await(const kvk_store *store, uint64_t commit);

/* For messages: "process 12", or "this process (12)". `in` writes. */
typedef struct holder_text {
    char text[96];
} holder_text;

holder_text readers_name_oldest(txn *in);

#endif
