/* Cutting what a plan will keep of its new rows into runs. */
#include "session/write/plan.h"

#include "base/ranges.h"

/* Far more than any disk holds. It keeps sums of bytes from overflowing. */
#define MAX_RUN_BYTES ((uint64_t)1 << 52U)

/* Whole bulk records go first, and the rows that are left over follow as a tail's would. */
static void runs_add(update_plan *plan, row_run rest, size_t page_size)
{
    const session_lane *lane = rest.feed.lane;
    int64_t window = plan->update.window;
    row_run bulk = rest;
    bulk.bulk = geometry_of_bulk(lane, range_size(rest.rows), window, page_size, &bulk.geometry);
    if (bulk.bulk) {
        bulk.rows.end -= range_size(bulk.rows) % bulk.geometry.record_rows;
        plan->runs[plan->run_count++] = bulk;
        rest.rows.begin = bulk.rows.end;
    }
    rest.geometry = geometry_of_tail(lane, page_size);
    if (range_size(rest.rows) > 0)
        plan->runs[plan->run_count++] = rest;
}

/* Adds runs like `model` for what its lane holds at `at`, from position `begin` on. */
static kvk_status runs_of_lane(update_plan *plan, row_run model, const extent *at, int64_t begin,
                               size_t page_size)
{
    const session_lane *lane = model.feed.lane;
    model.feed.position = model.origin;
    kvk_ranges held = retention_holds(&plan->session.shape, at, lane);
    kvk_ranges rows = ranges_within(&held, (kvk_range){begin, at->position});
    for (size_t i = 0; i < rows.count; i++) {
        model.rows = rows.at[i] = range_shift(rows.at[i], -model.origin);
        if ((uint64_t)range_size(model.rows) > MAX_RUN_BYTES / lane->bytes)
            return FAIL(KVK_LIMIT, "the update is past the limit of %" PRIu64 " bytes",
                        MAX_RUN_BYTES);
        runs_add(plan, model, page_size);
    }
    return feed_check(&model.feed, &rows);
}

static void runs_of_state(update_plan *plan, row_run model, size_t page_size)
{
    const session_shape *shape = &plan->session.shape;
    model.feed.lane = &shape->lanes[LANE_STATE];
    model.geometry = geometry_of_state(page_size);
    model.bulk = true;
    for (size_t i = 0; i < shape->state_count; i++) {
        model.feed.state_index = i;
        model.rows = (kvk_range){0, shape->state_offsets[i + 1] - shape->state_offsets[i]};
        model.origin = shape->state_offsets[i];
        plan->runs[plan->run_count++] = model;
    }
}

static kvk_status runs_of_checkpoint(update_plan *plan, const kvk_checkpoint *copied,
                                     size_t page_size)
{
    const session_shape *shape = &plan->session.shape;
    extent then = retention_at_checkpoint(shape, &plan->after, copied->position);
    row_run model = {.feed = {.update = plan->given, .source = copied->source},
                     .checkpoint = copied};
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count; i++) {
        model.feed.lane = &shape->lanes[i];
        if (lane_forgets(model.feed.lane))
            TRY(runs_of_lane(plan, model, &then, 0, page_size));
    }
    runs_of_state(plan, model, page_size);
    return KVK_OK;
}

/* The source gives what the update has no buffer for. */
static feed feed_of(const kvk_update *given, const session_lane *lane)
{
    bool buffered = (lane->part == KVK_PART_IDS && given->ids) ||
                    (lane->part == KVK_PART_COORDS && given->coords) ||
                    (lane->part == KVK_PART_STATE && given->state);
    return (feed){.update = given, .lane = lane, .source = buffered ? NULL : given->source};
}

kvk_status plan_runs(update_plan *plan, size_t page_size)
{
    const session_shape *shape = &plan->session.shape;
    const kvk_update *update = &plan->update;
    bool one_row = update->tokens <= 1 && update->checkpoint_count == 0;
    bool states = update_has_state(update) || update->checkpoint_count > 0;
    size_t most = shape->lane_count * (one_row ? 1 : 2 * (plan->after.kept.count + 1)) +
                  (states ? shape->state_count : 0);
    ALLOC(plan->memory, plan->runs, most * (1 + update->checkpoint_count));
    row_run model = {.origin = plan->rewound.position - plan->skipped};
    for (size_t i = 0; i < shape->lane_count; i++) {
        model.feed = feed_of(plan->given, &shape->lanes[i]);
        if (i != LANE_STATE)
            TRY(runs_of_lane(plan, model, &plan->after, plan->rewound.position, page_size));
    }
    model.feed = feed_of(plan->given, &shape->lanes[LANE_STATE]);
    if (update_has_state(update))
        runs_of_state(plan, model, page_size);
    for (size_t i = 0; i < update->checkpoint_count; i++)
        TRY(runs_of_checkpoint(plan, &update->checkpoints[i], page_size));
    assert(plan->run_count <= most * (1 + update->checkpoint_count));
    return KVK_OK;
}
