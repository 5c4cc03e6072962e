/* Evicting until the store keeps its budget and its margin. */
#ifndef KVK_SESSION_SPACE_BUDGET_H
#define KVK_SESSION_SPACE_BUDGET_H

#include "base/ranges.h"
#include "session/space/evict.h"

/* What counts against the budget. Stages do not, since they may yet come to nothing. */
static inline uint64_t budget_used(const totals *sums)
{
    return excess(sums->live_bytes, sums->staged_bytes);
}

/* A change that has not made the store grow since its totals were `before` is never refused. */
static inline bool budget_applies(const txn *in, const totals *before)
{
    return in->adds && budget_used(&in->totals) > budget_used(before);
}

/* What a change asks of the store. */
typedef struct demand {
    uint64_t incoming; /* the bytes that it has yet to write */
    uint64_t staged;   /* and those in stages that the budget is to count as well */
    /* If it is a prompt that can do without its end: its kind. `incoming` is then lowered. */
    const prompt_kind *yielding;
    uint64_t origin_bytes; /* the most that its origin has beyond what the two share */
    shortage lacking;      /* after KVK_NO_SPACE */
} demand;

/* After a failure, the transaction must not be committed. */
kvk_status budget_make_room(txn *in, eviction *work, demand *asked);

/* The bytes that a prompt may add, whatever it displaces. */
static inline uint64_t budget_share(const totals *sums)
{
    return sums->budget > 0 ? sums->budget / 8 : UINT64_MAX;
}

#endif
