/* What an update will do, worked out and checked before anything is written. */
#ifndef KVK_SESSION_PLAN_H
#define KVK_SESSION_PLAN_H

#include "storage/header.h"
#include "storage/run.h"

typedef struct plan {
    const kvk_update *update;
    stored_session session; /* as it is now; its id is 0 if the update creates it */
    bool replaces;          /* a session of that name must go first */
    extent rewound;
    extent after;
    run *runs; /* the new rows that will be kept, lane by lane */
    size_t run_count;
    kvk_change change; /* its revision is the new one once the plan is applied */
} plan;

/* The checks that need no store. */
kvk_status update_check(const kvk_update *update);

/* Failures name the session. */
kvk_status plan_make(txn *in, const kvk_update *update, arena *memory, plan *made);

/* Carries a plan out. Runs that have blocks already were staged. */
kvk_status plan_apply(txn *in, plan *applied);

#endif
