/* A run: consecutive new rows of one lane, and the blocks that they make if stored in bulk.
 *
 * Its blocks number their rows as the feed does, so they can be written before the positions
 * that they will have are certain. */
#ifndef KVK_STORAGE_BLOCKS_RUN_H
#define KVK_STORAGE_BLOCKS_RUN_H

#include "storage/blocks/record.h"
#include "storage/env/table.h"

typedef struct row_run {
    feed feed;
    kvk_range rows;
    int64_t origin; /* the position of the feed's row 0 */
    geometry geometry;
    bool bulk;                        /* it gets blocks of its own, even if it is not staged */
    const kvk_checkpoint *checkpoint; /* the copied one that it belongs to, or NULL */
    uint64_t first_block;             /* 0 until its blocks have ids */
} row_run;

uint64_t run_bytes(const row_run *run);
uint64_t run_block_count(const row_run *run);

/* Steps through a run's records in key order, from a zeroed `at`. False after the last. */
bool run_next_record(const row_run *run, block_record *at);

/* Gives the run ids, and writes its records. */
kvk_status run_write(txn *in, row_run *written);

/* Makes a run's written blocks part of a session. */
kvk_status run_publish(txn *in, const row_run *published, uint64_t owner);

#endif
