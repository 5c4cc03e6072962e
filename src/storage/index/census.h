/* A count of what the store's records say, to hold against its totals and reference counts. */
#ifndef KVK_STORAGE_INDEX_CENSUS_H
#define KVK_STORAGE_INDEX_CENSUS_H

#include "core/ids.h"
#include "storage/env/table.h"

typedef struct census {
    id_list sessions;    /* that a sound name leads to */
    id_list checkpoints; /* the owners in their sound lists */
    uint64_t staged_bytes;
    id_list blocks;       /* once for each sound entry of those */
    id_list ends;         /* the same entries, as references_end_id() gives them */
    id_list stage_bounds; /* the first block of each stage, and the one after its last */
} census;

/* The caller frees it, also after a failure. */
kvk_status census_take(txn *in, census *taken);
void census_free(census *taken);

/* Adds up the bytes of all records, and counts those with no owner, or with `sweep` deletes them.
 */
kvk_status census_weigh(txn *in, const census *taken, bool sweep, uint64_t *bytes,
                        uint64_t *strays);

#endif
