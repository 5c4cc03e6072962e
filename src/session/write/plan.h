/* What an update will do, worked out and checked before anything is written. */
#ifndef KVK_SESSION_WRITE_PLAN_H
#define KVK_SESSION_WRITE_PLAN_H

#include "core/outlook.h"
#include "storage/blocks/run.h"
#include "storage/index/header.h"

/* How the session that an update writes comes by the contents that it starts from. */
typedef enum approach {
    IN_PLACE, /* they are its own */
    CREATE,   /* it is new */
    REPLACE,  /* it is new, and one of its name is deleted first */
    REFILL,   /* it exists, and gives up its own for them */
    REUSE     /* they already are all that was asked for, so nothing is written */
} approach;

typedef struct update_plan {
    const kvk_update *given;
    arena *memory;

    /* Set by an operation's `start`. */
    kvk_update update; /* what is left of `given` to do; with no name for an unnamed session */
    int64_t skipped;   /* of the given tokens, those that the contents have already */
    approach approach;
    stored_session session; /* the contents; with an id of 0, only a shape */
    stored_session *former; /* for REFILL, the session to write, as it is now */
    uint64_t original;      /* the id of a session that it copies, and must not write or evict */
    bool leaves_gap;        /* it adds nothing, and the session is short of where it was left */
    /* For a prompt that can do without its end: its kind, and what leaves so many of its last
     * tokens out of later plans. That takes the operation's context. */
    const prompt_kind *yielding;
    kvk_status (*shorten)(void *context, int64_t tokens);

    /* Worked out from that. */
    extent rewound;
    checkpoint through; /* what a rewind restores; its owner is 0 for nothing */
    extent after;
    row_run *runs; /* the new rows that will be kept, lane by lane; then copied checkpoints' */
    size_t run_count;
    kvk_change change; /* its revision is the new one once the plan is applied */
} update_plan;

/* What an append, a fork, a copy and a save do differently. */
typedef struct operation {
    /* Chooses what a plan starts from, and checks the update's expectations. */
    kvk_status (*start)(txn *in, void *context, update_plan *plan);
    void *context;
    kvk_status (*apply)(txn *in, void *context, update_plan *plan); /* NULL for plan_apply() */
} operation;

/* The start of an ordinary update: the session that it names, or a new one. */
kvk_status start_named(txn *in, void *context, update_plan *plan);

/* `found` is all zeros if the session does not exist. */
kvk_status expectations_check(const kvk_update *update, bool exists, const stored_session *found);

/* The checks that need no store, except that of the name. */
kvk_status update_check(const kvk_update *update);

/* Failures name the session. */
kvk_status plan_make(txn *in, const kvk_update *update, operation how, arena *memory,
                     update_plan *plan);

/* Sets the runs of a plan whose extents are known. */
kvk_status plan_runs(update_plan *plan, size_t page_size);

/* Carries a plan out, and leaves the written session in it. Runs that have blocks were staged. */
kvk_status plan_apply(txn *in, update_plan *plan);

/* Takes a checkpoint of what a plan starts from, if it adds tokens and one can be taken there. */
kvk_status plan_checkpoint_start(txn *in, update_plan *plan);

/* Makes an update inexact from a position on, unless that is KVK_UNSET or it already is. */
static inline void update_limit_exact(kvk_update *update, int64_t position)
{
    if (position != KVK_UNSET &&
        (update->inexact_from == KVK_UNSET || update->inexact_from > position))
        update->inexact_from = position;
}

static inline kvk_status error_in_plan(kvk_status status, const update_plan *plan)
{
    return plan->update.session ? error_in_session(status, plan->update.session) : status;
}

#endif
