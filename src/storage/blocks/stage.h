/* Staging: blocks that are written in many small transactions, and published in one.
 *
 * LMDB keeps a transaction's pages in memory and has one writer, so a large append must not be
 * one transaction. Until it is published, a stage record owns its blocks and names its process. */
#ifndef KVK_STORAGE_BLOCKS_STAGE_H
#define KVK_STORAGE_BLOCKS_STAGE_H

#include "storage/blocks/run.h"

/* The most bytes of rows that one transaction takes, unless a single record is larger. */
#define TRANSACTION_BUDGET ((uint64_t)8 << 20U)

typedef struct stage {
    uint64_t first_block; /* also its id */
    uint64_t block_count;
    int64_t pid;    /* its process's id (identity.h); 0 once it is being discarded */
    uint64_t bytes; /* of its records so far */
} stage;

/* Records a stage for the runs, and gives them their ids. The caller counts it in the env's
 * own_stages from before this until it is published or discarded. */
kvk_status stage_begin(txn *in, row_run *const *runs, size_t count, stage *begun);

/* Writes the runs' records. Rows are gathered and checksummed under no lock. */
kvk_status stage_write(const kvk_store *store, const stage *into, row_run *const *runs,
                       size_t count, const kvk_progress *progress);

/* Gives up the stage's claim, in the transaction that publishes all of its runs. */
kvk_status stage_finish(txn *in, const stage *finished);

/* Deletes a stage's blocks, unless it has been published. If that fails, a later writer does it.
 * The thread's message stays as it is. */
void stage_discard(const kvk_store *store, uint64_t id);

/* Discards the stages of processes that have died. It costs nothing while there are none, since it
 * knows only what this process's last write saw. So call it before a write, to make room, and
 * again afterwards. */
void stage_reclaim(const kvk_store *store);

kvk_status stage_parse(const key *name, slice value, stage *found);

#endif
