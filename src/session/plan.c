#include "session/plan.h"

#include "core/ranges.h"
#include "session/lookup.h"
#include "session/spans.h"

/* Far more than any disk holds. It keeps sums of bytes from overflowing. */
#define MAX_RUN_BYTES ((uint64_t)1 << 52U)

#define READ_AGAIN "; another writer came first, so read it again"

static kvk_status expectations_check(const kvk_update *update, bool exists,
                                     const stored_session *found)
{
    if (exists && (update->flags & KVK_EXPECT_NEW))
        return FAIL(KVK_CONFLICT, "it already exists, but was expected to be new; choose another "
                                  "name, or replace it");
    if (update->expect_position != KVK_UNSET && update->expect_position != found->extent.position)
        return FAIL(KVK_CONFLICT,
                    "it is at position %" PRId64 ", not the expected %" PRId64 READ_AGAIN,
                    found->extent.position, update->expect_position);
    if (update->expect_revision != KVK_UNSET && update->expect_revision != found->header.revision)
        return FAIL(KVK_CONFLICT,
                    "it is at revision %" PRId64 ", not the expected %" PRId64 READ_AGAIN,
                    found->header.revision, update->expect_revision);
    return KVK_OK;
}

/* Loads the session that the update applies to, or describes the one that it creates. */
static kvk_status find_or_describe(txn *in, arena *memory, plan *made)
{
    const kvk_update *update = made->update;
    stored_session *found = &made->session;
    bool replace = (update->flags & KVK_REPLACE) != 0;
    bool expects = update->expect_position != KVK_UNSET || update->expect_revision != KVK_UNSET;
    kvk_status status = name_find(in, update->session, &found->id);
    /* Replacing is how a damaged session gets computed again. */
    if (status != KVK_DAMAGED || !replace || expects)
        TRY(status);
    bool exists = found->id != 0 || status == KVK_DAMAGED;
    if (exists && (!replace || expects))
        TRY(replace ? header_load(in, found) : session_load(in, memory, found));
    TRY(expectations_check(update, exists, found));
    if (exists && !replace)
        return shape_compare(&found->shape, update->model, update->layout);
    if (!update->layout)
        return KVK_NOT_FOUND;
    made->replaces = exists;
    *found = (stored_session){.extent = EXTENT_EMPTY};
    return shape_make(update->model ? update->model : &(kvk_model){.name = ""}, update->layout,
                      memory, &found->shape);
}

static kvk_status buffers_check(const shape *of, const kvk_update *update)
{
    if (update_has_state(update) && of->state_count == 0)
        return FAIL(KVK_WRONG_LAYOUT, "the update has state, but its layout has no state tensors");
    if (update->state && update->state_count != of->state_count)
        return FAIL(KVK_WRONG_LAYOUT, "it has %zu state tensors, but the update has %zu",
                    of->state_count, update->state_count);
    for (size_t i = 0; update->state && i < update->state_count; i++)
        if (!update->state[i])
            return FAIL(KVK_INVALID, "state tensor %zu is NULL; give all of them, or none", i);
    if (update->source || update->tokens == 0)
        return KVK_OK;
    if (update->input_count != of->tensor_count)
        return FAIL(KVK_WRONG_LAYOUT, "it has %zu per-token tensors, but the update has %zu inputs",
                    of->tensor_count, update->input_count);
    if (of->tensor_count > 0)
        REQUIRE(update->inputs);
    if ((of->layout.coords > 0) != (update->coords != NULL))
        return FAIL(KVK_WRONG_LAYOUT,
                    "it has %" PRIu32 " coordinates per token, but the update has %s",
                    of->layout.coords, update->coords ? "some" : "none");
    return KVK_OK;
}

/* Whole bulk records go first, and the rows that are left over follow as a tail's would. */
static void runs_add(plan *made, run rest, size_t page_size)
{
    const lane *of = rest.feed.lane;
    int64_t window = made->update->window;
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

static kvk_status runs_of_lane(plan *made, const lane *of, size_t page_size)
{
    int64_t base = made->rewound.position;
    kvk_ranges held = retention_holds(&made->session.shape, &made->after, of);
    kvk_ranges rows = ranges_within(&held, (kvk_range){base, made->after.position});
    feed from = {.update = made->update, .lane = of};
    for (size_t i = 0; i < rows.count; i++) {
        rows.at[i] = range_shift(rows.at[i], -base);
        if ((uint64_t)range_size(rows.at[i]) > MAX_RUN_BYTES / of->bytes)
            return FAIL(KVK_LIMIT, "the update is past the limit of %" PRIu64 " bytes",
                        MAX_RUN_BYTES);
        runs_add(made, (run){.feed = from, .rows = rows.at[i], .origin = base}, page_size);
    }
    return feed_check(&from, &rows);
}

static kvk_status runs_make(plan *made, arena *memory, size_t page_size)
{
    const shape *of = &made->session.shape;
    size_t states = update_has_state(made->update) ? of->state_count : 0;
    size_t ranges = made->update->tokens > 1 ? made->after.kept.count + 1 : 1;
    ALLOC(memory, made->runs, 2 * of->lane_count * ranges + states);
    for (size_t i = 0; i < of->lane_count; i++)
        if (i != LANE_STATE)
            TRY(runs_of_lane(made, &of->lanes[i], page_size));
    for (size_t i = 0; i < states; i++)
        made->runs[made->run_count++] =
            (run){.feed = {made->update, &of->lanes[LANE_STATE], i},
                  .rows = {0, of->state_offsets[i + 1] - of->state_offsets[i]},
                  .origin = of->state_offsets[i],
                  .geometry = geometry_of_state(page_size),
                  .bulk = true};
    return KVK_OK;
}

static kvk_status work_out(plan *made, arena *memory, size_t page_size)
{
    const kvk_update *update = made->update;
    const shape *of = &made->session.shape;
    TRY(buffers_check(of, update));
    made->rewound = made->session.extent;
    if (update->rewind_to != KVK_UNSET)
        TRY(retention_rewind(of, &made->rewound, update->rewind_to));
    made->after = made->rewound;
    TRY(retention_advance(&made->after, update));
    TRY(spans_check(update->spans, update->span_count,
                    (kvk_range){made->rewound.position, made->after.position}));
    TRY(runs_make(made, memory, page_size));
    made->change = (kvk_change){
        .seq_len = retention_seq_len(of, &made->after),
        .dropped_count =
            kvk_ranges_size(&made->session.extent.kept) - kvk_ranges_size(&made->rewound.kept),
        .position = made->after.position,
        .revision = made->session.header.revision,
    };
    made->change.evicted_count =
        retention_seq_len(of, &made->rewound) + update->tokens - made->change.seq_len;
    return KVK_OK;
}

kvk_status plan_make(txn *in, const kvk_update *update, arena *memory, plan *made)
{
    *made = (plan){.update = update};
    kvk_status status = find_or_describe(in, memory, made);
    if (status == KVK_NOT_FOUND)
        return fail_no_session(update->session);
    if (status == KVK_OK)
        status = work_out(made, memory, in->env->page_size);
    return error_in_session(status, update->session);
}
