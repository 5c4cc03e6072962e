#include "session/space/make_room.h"

#include "session/space/budget.h"
#include "storage/blocks/stage.h"
#include "storage/index/spans.h"

/* What a token takes in the prefix index, and a new session beside its rows. */
#define INDEX_BYTES 12
#define SESSION_BYTES 1024

static uint64_t new_bytes(const update_plan *plan)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->run_count; i++)
        bytes += run_bytes(&plan->runs[i]);
    return bytes;
}

/* The least by which a plan makes the store grow. */
static uint64_t least_growth(const update_plan *plan)
{
    const stored_session *from = &plan->session;
    uint64_t added = new_bytes(plan);
    switch (plan->approach) {
    case IN_PLACE:
        return excess(added, excess(retention_bytes(&from->shape, &from->extent) + added,
                                    retention_bytes(&from->shape, &plan->after)));
    case REFILL:
        return plan->former->shape.lanes
                   ? excess(added, retention_bytes(&plan->former->shape, &plan->former->extent))
                   : 0;
    case REPLACE:
        return 0;
    default:
        return added;
    }
}

/* A little more than is written beside so many bytes of rows, and tokens that are indexed. */
static uint64_t beside_rows(uint64_t bytes, int64_t indexed)
{
    return bytes / 128 + INDEX_BYTES * (uint64_t)max64(indexed, 0);
}

/* A little more than a yielding plan takes for each token, so that it seldom yields twice. */
static uint64_t token_bytes(const update_plan *plan)
{
    uint64_t bytes = new_bytes(plan) / (uint64_t)plan->update.tokens;
    return bytes + beside_rows(bytes, 1);
}

static uint64_t overhead(const update_plan *plan, uint64_t growth)
{
    int64_t indexed = plan->after.has_ids ? plan->update.tokens - plan->change.evicted_count : 0;
    return growth > 0 ? beside_rows(growth, indexed) + SESSION_BYTES : 0;
}

typedef struct estimate {
    uint64_t written, growth, overhead;
} estimate;

/* False if the plans are small enough to make their room afterwards. */
static bool is_large(const txn *in, const update_plan *plans, size_t count, estimate *size)
{
    *size = (estimate){0};
    for (size_t i = 0; i < count; i++) {
        uint64_t growth = least_growth(&plans[i]);
        size->written += new_bytes(&plans[i]);
        size->growth += growth;
        size->overhead += overhead(&plans[i], growth);
    }
    return room_is_needed_first(in, size->written) ||
           (plans->yielding && size->written > budget_share(&in->totals));
}

/* A prompt that can store nothing new is refused, unless it is itself what fills the budget. */
static int64_t tokens_to_leave_out(const txn *in, const update_plan *plan, uint64_t bytes)
{
    const kvk_update *update = &plan->update;
    int64_t tokens = min64((int64_t)((bytes - 1) / token_bytes(plan)) + 1, update->tokens);
    int64_t end = plan->after.position - tokens;
    if (spans_round_down(update->spans, update->span_count, end) > plan->rewound.position)
        return tokens;
    return retention_bytes(&plan->session.shape, &plan->rewound) > in->totals.budget / 2 ? tokens
                                                                                         : 0;
}

static kvk_status eviction_for(const update_plan *plans, size_t count, drop_log *log,
                               eviction *work)
{
    uint64_t *ids = NULL;
    ALLOC(plans->memory, ids, count + 2);
    for (size_t i = 0; i < count; i++)
        ids[i + 2] = plans[i].session.id;
    ids[0] = plans->original;
    ids[1] = plans->former ? plans->former->id : 0;
    *work = (eviction){.kept = {ids, count + 2}, .memory = plans->memory, .log = log};
    return KVK_OK;
}

/* A session must not be safe just because every new prompt shares its opening. */
static void expose_origin(const update_plan *plan, eviction *work, demand *asked)
{
    const stored_session *origin = &plan->session;
    if (origin->id == 0 || plan->approach == IN_PLACE)
        return;
    work->kept.count--;
    work->origin = origin->id;
    work->origin_tokens = plan->rewound.position;
    work->origin_stays_whole = (plan->update.flags & KVK_OWN_ROWS) != 0;
    asked->origin_bytes = excess(retention_bytes(&origin->shape, &origin->extent),
                                 retention_bytes(&origin->shape, &plan->rewound));
}

kvk_status make_room_before(txn *in, const update_plan *plans, size_t count, drop_log *log,
                            int64_t *left_out, room_fit *fit)
{
    estimate size;
    if (*fit == FIT_DOUBTFUL || !is_large(in, plans, count, &size))
        return KVK_OK;
    demand asked = {.incoming = size.growth + (*fit == FIT_UNKNOWN ? size.overhead : 0),
                    .yielding = plans->update.tokens > 0 ? plans->yielding : NULL};
    uint64_t budget = in->totals.budget;
    if (asked.yielding)
        asked.incoming = (uint64_t)plans->update.tokens * token_bytes(plans) + SESSION_BYTES;
    else if (budget > 0 && size.written > budget)
        return room_fail(in, size.written, (shortage){.budget = size.written - budget});
    if (asked.incoming == 0)
        return KVK_OK;
    uint64_t wanted = asked.incoming;
    TRY(room_check_snapshots(in, budget > 0 && wanted > budget ? budget : wanted));
    eviction work;
    TRY(eviction_for(plans, count, log, &work));
    expose_origin(&plans[count - 1], &work, &asked);
    work.rehearsal = !asked.yielding && *fit == FIT_UNKNOWN;
    kvk_status status = budget_make_room(in, &work, &asked);
    bool close = status == KVK_NO_SPACE && asked.lacking.margin == 0 && asked.lacking.budget > 0 &&
                 asked.lacking.budget <= size.overhead;
    if (work.rehearsal && (status == KVK_OK || close)) {
        *fit = close ? FIT_DOUBTFUL : FIT_SURE;
        return KVK_OK;
    }
    if (status == KVK_OK && asked.incoming < wanted) {
        *left_out = tokens_to_leave_out(in, plans, wanted - asked.incoming);
        if (*left_out == 0)
            return room_fail(in, wanted, (shortage){.budget = wanted - asked.incoming});
    } else if (status == KVK_NO_SPACE && asked.yielding && asked.lacking.budget > 0) {
        *left_out = tokens_to_leave_out(in, plans, wanted);
    }
    return status;
}

kvk_status make_room_during(txn *in, const update_plan *plans, size_t count, drop_log *log,
                            uint64_t done)
{
    estimate size;
    if (!is_large(in, plans, count, &size) || size.growth == 0)
        return KVK_OK;
    demand asked = {.incoming = excess(size.growth, done)};
    asked.staged = size.growth - asked.incoming + excess(in->totals.staged_bytes, done);
    /* Each other stage may write a slab before it looks at the room again. */
    uint64_t slab = min_u64(size.written, 2 * TRANSACTION_BUDGET);
    asked.incoming += excess(in->totals.stages, 1) * slab;
    eviction work;
    TRY(eviction_for(plans, count, log, &work));
    expose_origin(&plans[count - 1], &work, &asked);
    return budget_make_room(in, &work, &asked);
}

kvk_status make_room_after(txn *in, const update_plan *plans, size_t count, drop_log *log,
                           int64_t *left_out)
{
    demand asked = {0};
    eviction work;
    TRY(eviction_for(plans, count, log, &work));
    kvk_status status = budget_make_room(in, &work, &asked);
    if (status == KVK_NO_SPACE && plans->yielding && plans->update.tokens > 0 &&
        asked.lacking.budget > 0)
        *left_out = tokens_to_leave_out(in, plans, asked.lacking.budget);
    return status;
}
