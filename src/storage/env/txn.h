/* Transactions. One wrapper owns begin, commit, abort and retry. */
#ifndef KVK_STORAGE_ENV_TXN_H
#define KVK_STORAGE_ENV_TXN_H

#include "storage/env/env.h"

typedef struct txn {
    env *env;
    struct MDB_txn *lmdb;
    struct MDB_cursor *cursors[TABLE_COUNT];
    totals totals;
    int64_t first_revision; /* the store's, when a write began */
    bool changed;
    bool counts_in_doubt; /* an entry went without its block's count being lowered */
    bool carries_pending; /* it has written what pending_take() gave */
    bool adds;            /* it is no deletion or trim, so it may be refused for lack of room */
    bool lengthens;       /* and it does more than move full windows on */
    room_view room;
    room_attempts *attempts;
    bool map_full;
    bool disk_full; /* and the commit surely did not happen */
} txn;

/* After a failure there is nothing to end. */
kvk_status txn_begin_read(const kvk_store *store, txn *in);
void txn_end_read(txn *in);

typedef kvk_status txn_body(txn *in, void *context);

kvk_status txn_read(const kvk_store *store, txn_body *body, void *context);

/* Runs `body`, and commits if it succeeds and has changed something. It runs again from the
 * start if the map has to grow, or room has to be made (room.h). */
kvk_status txn_write(const kvk_store *store, txn_body *body, void *context);

/* Commits no change, so that later snapshots can be told from earlier ones, and what the last
 * commit freed can be used. */
kvk_status txn_age(const kvk_store *store);

kvk_status txn_sync(const kvk_store *store);

/* Sets the sizes of the file, and the margin that is in force. */
kvk_status txn_measure(const txn *in, kvk_usage *usage);

/* Checks LMDB's own pages without mapping them. `in` only reads. */
kvk_status txn_check_pages(const txn *in);

/* Fails for an LMDB error inside a transaction. */
kvk_status txn_fail(txn *in, int error, const char *action);

static inline int64_t txn_new_revision(txn *in)
{
    return ++in->totals.revision;
}

/* The first of `count` new ids. */
static inline uint64_t txn_new_ids(txn *in, uint64_t count)
{
    in->totals.next_id += count;
    return in->totals.next_id - count;
}

#endif
