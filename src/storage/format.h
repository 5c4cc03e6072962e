/* What makes an LMDB environment a kvkeep store: its tables and its "store" record. */
#ifndef KVK_STORAGE_FORMAT_H
#define KVK_STORAGE_FORMAT_H

#include "core/error.h"
#include "storage/key.h"

#define DATA_FILE "data.mdb"
#define NEW_FILE "data.mdb.new"
#define LOCK_FILE "lock.mdb"
/* A store inside the store, whose data.mdb is to take the place of the outer one's. */
#define REWRITE_DIRECTORY "rewrite.tmp"

const char *format_table_name(table which);

/* No store gets this far, so a higher revision is damage, and counting on cannot overflow. */
#define MAX_REVISION (INT64_C(1) << 62)

typedef struct totals {
    int64_t revision;    /* the latest given out */
    uint64_t next_id;    /* for sessions, blocks and stages; never reused */
    uint64_t live_bytes; /* the keys and values of all other records */
    uint64_t sessions;
    uint64_t stages;
    uint64_t staged_bytes; /* those of the live bytes that stages hold */
    uint64_t budget;       /* 0 for none */
    /* Format 1 ends here, and the rest reads as zeros. */
    uint64_t margin; /* 1 more than the bytes that were set; 0 for the default */
    kvk_counters counters;
    uint64_t scrubs;          /* how many have begun; see env/scrub.c */
    uint64_t unscrubbed_ends; /* 1 if large values of format 1 may have old bytes behind them */
} totals;

_Static_assert(sizeof(kvk_counters) == 128, "the store's record holds these counters");

/* The first three fields will stand here in every version. */
typedef struct store_record {
    char magic[8];
    uint32_t byte_order;
    uint32_t version;
    totals totals;
    uint64_t checksum;
} store_record;

store_record format_encode(const totals *sums);

/* `value` may be absent. `path` is the store's, for messages. */
kvk_status format_decode(slice value, const char *path, totals *sums);

kvk_status format_fail_foreign(const char *path);

#endif
