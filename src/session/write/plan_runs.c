/* Cutting what a plan will keep of its new rows into runs. */
#include "session/write/plan.h"

#include "base/ranges.h"

/* Far more than any disk holds. It keeps sums of bytes from overflowing. */
#define MAX_RUN_BYTES ((uint64_t)1 << 52U)

/* Whole bulk records go first, and the rows that are left over follow as a tail's would. */
static void runs_add(plan *made, run rest, size_t page_size)
{
    const lane *of = rest.feed.lane;
    int64_t window = made->update.window;
    run bulk = rest;
    bulk.bulk = geometry_of_bulk(of, range_size(rest.rows), window, page_size, &bulk.geometry);
    if (bulk.bulk) {
        bulk.rows.end -= range_size(bulk.rows) % bulk.geometry.record_rows;
        made->runs[made->run_count++] = bulk;
        rest.rows.begin = bulk.rows.end;
    }
    rest.geometry = geometry_of_tail(of, page_size);
    if (range_size(rest.rows) > 0)
        made->runs[made->run_count++] = rest;
}

/* Adds runs like `model` for what its lane holds at `at`, from position `begin` on. */
static kvk_status runs_of_lane(plan *made, run model, const extent *at, int64_t begin,
                               size_t page_size)
{
    const lane *of = model.feed.lane;
    kvk_ranges held = retention_holds(&made->session.shape, at, of);
    kvk_ranges rows = ranges_within(&held, (kvk_range){begin, at->position});
    for (size_t i = 0; i < rows.count; i++) {
        model.rows = rows.at[i] = range_shift(rows.at[i], -model.origin);
        if ((uint64_t)range_size(model.rows) > MAX_RUN_BYTES / of->bytes)
            return FAIL(KVK_LIMIT, "the update is past the limit of %" PRIu64 " bytes",
                        MAX_RUN_BYTES);
        runs_add(made, model, page_size);
    }
    return feed_check(&model.feed, &rows);
}

static void runs_of_state(plan *made, run model, size_t page_size)
{
    const shape *of = &made->session.shape;
    model.feed.lane = &of->lanes[LANE_STATE];
    model.geometry = geometry_of_state(page_size);
    model.bulk = true;
    for (size_t i = 0; i < of->state_count; i++) {
        model.feed.state_index = i;
        model.rows = (kvk_range){0, of->state_offsets[i + 1] - of->state_offsets[i]};
        model.origin = of->state_offsets[i];
        made->runs[made->run_count++] = model;
    }
}

static kvk_status runs_of_checkpoint(plan *made, const kvk_checkpoint *copied, size_t page_size)
{
    const shape *of = &made->session.shape;
    extent then = retention_at_checkpoint(of, &made->after, copied->position);
    run model = {.feed = {.update = made->given, .source = copied->source}, .checkpoint = copied};
    for (size_t i = LANE_FIRST_LAYERS; i < of->lane_count; i++) {
        model.feed.lane = &of->lanes[i];
        if (lane_forgets(model.feed.lane))
            TRY(runs_of_lane(made, model, &then, 0, page_size));
    }
    runs_of_state(made, model, page_size);
    return KVK_OK;
}

/* The source gives what the update has no buffer for. */
static feed feed_of(const kvk_update *given, const lane *of)
{
    bool buffered = (of->part == KVK_PART_IDS && given->ids) ||
                    (of->part == KVK_PART_COORDS && given->coords) ||
                    (of->part == KVK_PART_STATE && given->state);
    return (feed){.update = given, .lane = of, .source = buffered ? NULL : given->source};
}

kvk_status plan_runs(plan *made, size_t page_size)
{
    const shape *of = &made->session.shape;
    const kvk_update *update = &made->update;
    bool one_row = update->tokens <= 1 && update->checkpoint_count == 0;
    bool states = update_has_state(update) || update->checkpoint_count > 0;
    size_t most = of->lane_count * (one_row ? 1 : 2 * (made->after.kept.count + 1)) +
                  (states ? of->state_count : 0);
    ALLOC(made->memory, made->runs, most * (1 + update->checkpoint_count));
    run model = {.origin = made->rewound.position - made->skipped};
    for (size_t i = 0; i < of->lane_count; i++) {
        model.feed = feed_of(made->given, &of->lanes[i]);
        if (i != LANE_STATE)
            TRY(runs_of_lane(made, model, &made->after, made->rewound.position, page_size));
    }
    model.feed = feed_of(made->given, &of->lanes[LANE_STATE]);
    if (update_has_state(update))
        runs_of_state(made, model, page_size);
    for (size_t i = 0; i < update->checkpoint_count; i++)
        TRY(runs_of_checkpoint(made, &update->checkpoints[i], page_size));
    return KVK_OK;
}
