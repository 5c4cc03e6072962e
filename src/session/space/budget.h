/* Dropping the least recently used sessions, for the budget and for kvk_gc(). */
#ifndef KVK_SESSION_SPACE_BUDGET_H
#define KVK_SESSION_SPACE_BUDGET_H

#include "base/arena.h"
#include "storage/env/txn.h"

/* The sessions that a transaction has dropped, oldest first. Start from zeros. */
typedef struct drop_log {
    struct drop *first, *last;
    int64_t count;
} drop_log;

/* What counts against the budget. Stages do not, since they may yet come to nothing. */
static inline uint64_t budget_used(const totals *sums)
{
    return sums->live_bytes > sums->staged_bytes ? sums->live_bytes - sums->staged_bytes : 0;
}

/* Refuses at once what could never fit. */
kvk_status budget_check(const txn *in, uint64_t new_bytes);

/* The ids of the sessions that a transaction writes or copies. */
typedef struct spared {
    const uint64_t *ids;
    size_t count;
} spared;

/* Makes room, if the transaction has made the store grow past its budget since the totals were
 * `before`. */
kvk_status budget_enforce(txn *in, const totals *before, spared written, arena *memory,
                          drop_log *log);

void drops_report(const drop_log *log, const kvk_drops *to);

#endif
