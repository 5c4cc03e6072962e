#include "session/write/plan.h"

#include "base/ranges.h"
#include "session/write/continuity.h"
#include "storage/index/spans.h"

static kvk_status copied_checkpoints_check(const update_plan *plan)
{
    const kvk_update *update = &plan->update;
    const session_shape *shape = &plan->session.shape;
    for (size_t i = 0; i < update->checkpoint_count; i++) {
        const kvk_checkpoint *copied = &update->checkpoints[i];
        if (!ranges_cover(&plan->after.kept, (kvk_range){copied->position - 1, copied->position}))
            return FAIL(KVK_INVALID, "the token before the checkpoint at %" PRId64 " is not kept",
                        copied->position);
        if ((shape->state_count > 0 || shape_slides(shape)) &&
            (!copied->source || !copied->source->fetch))
            return FAIL(KVK_INVALID,
                        "the checkpoint at %" PRId64 " needs a source for its windows and state",
                        copied->position);
    }
    return KVK_OK;
}

static kvk_status checkpoints_check(const update_plan *plan)
{
    const kvk_update *update = &plan->update;
    const extent *after = &plan->after;
    if (update->drop_checkpoint != KVK_UNSET &&
        !checkpoint_at(&plan->session.checkpoints, update->drop_checkpoint))
        return FAIL(KVK_NOT_FOUND,
                    "it has no checkpoint at %" PRId64 "; list them to see which it has",
                    update->drop_checkpoint);
    if ((update->flags & KVK_CHECKPOINT) && after->position == 0)
        return FAIL(KVK_INVALID, "it is empty, and position 0 needs no checkpoint");
    if ((update->flags & KVK_CHECKPOINT) && plan->session.shape.state_count > 0 &&
        after->state_position != after->position)
        return FAIL(KVK_NOT_HELD,
                    "cannot take a checkpoint at %" PRId64 ": it has no state from there; give the "
                    "state with the update",
                    after->position);
    return copied_checkpoints_check(plan);
}

static kvk_status work_out(update_plan *plan, size_t page_size)
{
    const kvk_update *update = &plan->update;
    const stored_session *from = &plan->session;
    const checkpoint *through = NULL;
    TRY(buffers_check(update, from->shape.tensor_count, from->shape.state_count,
                      from->shape.layout.coords));
    plan->rewound = from->extent;
    if (update->rewind_to != KVK_UNSET)
        TRY(retention_rewind(&from->shape, &plan->rewound, &from->checkpoints, update->rewind_to,
                             &through));
    if (through)
        plan->through = *through;
    plan->after = plan->rewound;
    TRY(retention_advance(&plan->after, update));
    assert(plan->after.position == plan->rewound.position + update->tokens);
    assert(ranges_valid_history(&plan->after.kept, plan->after.position));
    TRY(spans_check(update->spans, update->span_count,
                    (kvk_range){plan->rewound.position, plan->after.position}));
    TRY(checkpoints_check(plan));
    TRY(plan_runs(plan, page_size));
    int64_t dropped = kvk_ranges_size(&from->extent.kept) - kvk_ranges_size(&plan->rewound.kept);
    plan->change = (kvk_change){
        .seq_len = retention_seq_len(&from->shape, &plan->after),
        .dropped_count = plan->approach == IN_PLACE ? dropped : 0,
        .position = plan->after.position,
        .revision = from->header.revision,
    };
    plan->change.evicted_count =
        retention_seq_len(&from->shape, &plan->rewound) + update->tokens - plan->change.seq_len;
    assert(dropped >= 0);
    return KVK_OK;
}

kvk_status plan_make(txn *in, const kvk_update *update, operation how, arena *memory,
                     update_plan *plan)
{
    *plan = (update_plan){.given = update, .memory = memory, .update = *update};
    TRY(continuity_reserve(in->env, update->session));
    TRY(how.start(in, how.context, plan));
    assert((plan->approach == REFILL) == (plan->former != NULL));
    assert(plan->approach != IN_PLACE || plan->session.id != 0);
    return error_in_plan(work_out(plan, in->env->page_size), plan);
}
