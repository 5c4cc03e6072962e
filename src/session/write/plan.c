#include "session/write/plan.h"

#include "base/ranges.h"
#include "session/write/continuity.h"
#include "storage/index/spans.h"

static kvk_status copied_checkpoints_check(const plan *made)
{
    const kvk_update *update = &made->update;
    const shape *of = &made->session.shape;
    for (size_t i = 0; i < update->checkpoint_count; i++) {
        const kvk_checkpoint *copied = &update->checkpoints[i];
        if (!ranges_cover(&made->after.kept, (kvk_range){copied->position - 1, copied->position}))
            return FAIL(KVK_INVALID, "the token before the checkpoint at %" PRId64 " is not kept",
                        copied->position);
        if ((of->state_count > 0 || shape_slides(of)) &&
            (!copied->source || !copied->source->fetch))
            return FAIL(KVK_INVALID,
                        "the checkpoint at %" PRId64 " needs a source for its windows and state",
                        copied->position);
    }
    return KVK_OK;
}

static kvk_status checkpoints_check(const plan *made)
{
    const kvk_update *update = &made->update;
    const extent *after = &made->after;
    if (update->drop_checkpoint != KVK_UNSET &&
        !checkpoint_at(&made->session.checkpoints, update->drop_checkpoint))
        return FAIL(KVK_NOT_FOUND,
                    "it has no checkpoint at %" PRId64 "; list them to see which it has",
                    update->drop_checkpoint);
    if ((update->flags & KVK_CHECKPOINT) && after->position == 0)
        return FAIL(KVK_INVALID, "it is empty, and position 0 needs no checkpoint");
    if ((update->flags & KVK_CHECKPOINT) && made->session.shape.state_count > 0 &&
        after->state_position != after->position)
        return FAIL(KVK_NOT_HELD,
                    "cannot take a checkpoint at %" PRId64 ": it has no state from there; give the "
                    "state with the update",
                    after->position);
    return copied_checkpoints_check(made);
}

static kvk_status work_out(plan *made, size_t page_size)
{
    const kvk_update *update = &made->update;
    const stored_session *from = &made->session;
    const checkpoint *through = NULL;
    TRY(buffers_check(update, from->shape.tensor_count, from->shape.state_count,
                      from->shape.layout.coords));
    made->rewound = from->extent;
    if (update->rewind_to != KVK_UNSET)
        TRY(retention_rewind(&from->shape, &made->rewound, &from->checkpoints, update->rewind_to,
                             &through));
    if (through)
        made->through = *through;
    made->after = made->rewound;
    TRY(retention_advance(&made->after, update));
    TRY(spans_check(update->spans, update->span_count,
                    (kvk_range){made->rewound.position, made->after.position}));
    TRY(checkpoints_check(made));
    TRY(plan_runs(made, page_size));
    int64_t dropped = kvk_ranges_size(&from->extent.kept) - kvk_ranges_size(&made->rewound.kept);
    made->change = (kvk_change){
        .seq_len = retention_seq_len(&from->shape, &made->after),
        .dropped_count = made->approach == IN_PLACE ? dropped : 0,
        .position = made->after.position,
        .revision = from->header.revision,
    };
    made->change.evicted_count =
        retention_seq_len(&from->shape, &made->rewound) + update->tokens - made->change.seq_len;
    return KVK_OK;
}

kvk_status plan_make(txn *in, const kvk_update *update, starter how, arena *memory, plan *made)
{
    *made = (plan){.given = update, .memory = memory, .update = *update};
    TRY(continuity_reserve(in->env, update->session));
    TRY(how.start(in, how.context, made));
    return error_in_plan(work_out(made, in->env->page_size), made);
}
