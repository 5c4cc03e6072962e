/* A read, from records in the map, through their checksums, into a caller's memory:
 *
 * 1. This file checks the request, and makes a pass of each lane or layer (copy_out.h).
 * 2. walk.c finds a pass's records without touching their pages, a batch of a few MiB at a time.
 * 3. fetch.c asks the disk for a batch that is not in memory.
 * 4. unpack.c checks each layer's rows, and copies them to the caller's strides.
 *
 * read_pool.c spreads the batches over threads, and runs the callbacks on the calling one. */
#include "base/ranges.h"
#include "core/numeric/finite.h"
#include "core/numeric/recast.h"
#include "core/paging.h"
#include "session/read/read_pool.h"
#include "session/read/snapshot.h"
#include "storage/blocks/rows.h"

static copy_out job_for(const found_session *found, const kvk_output *outputs, size_t count)
{
    return (copy_out){.in = &found->snapshot->txn,
                      .session = &found->stored,
                      .outputs = outputs,
                      .output_count = count,
                      .skip_checksums = found->snapshot->options.skip_checksums,
                      .finite_only = found->snapshot->options.finite_only};
}

static kvk_status range_check(const kvk_range *range)
{
    if (range && (range->begin < 0 || range->end < range->begin))
        return FAIL(KVK_INVALID,
                    "the range %" PRId64 ":%" PRId64
                    " must begin at 0 or later, and not end before it begins",
                    range->begin, range->end);
    return KVK_OK;
}

/* The positions that a read of `range` takes from a lane. */
static kvk_ranges positions_of(const stored_session *session, const session_lane *from,
                               const kvk_range *range)
{
    kvk_ranges held = retention_holds(&session->shape, &session->extent, from);
    return range ? ranges_within(&held, *range) : held;
}

static kvk_status held_check(const stored_session *session, const session_lane *from,
                             const lane_layer *about, const kvk_range *range)
{
    kvk_ranges held = retention_holds(&session->shape, &session->extent, from);
    if (!range || ranges_cover(&held, *range))
        return KVK_OK;
    if (from->part != KVK_PART_ROWS)
        return FAIL(KVK_NOT_HELD, "cannot read positions %s: it holds only %s",
                    range_describe(*range).text, ranges_describe(&held).text);
    return FAIL(KVK_NOT_HELD, "cannot read positions %s: layer %" PRIu32 " holds only %s",
                range_describe(*range).text, about->layer->number, ranges_describe(&held).text);
}

/* Checks the outputs of a lane, and adds their bytes to the job's total. */
static kvk_status outputs_check(copy_out *job, const session_lane *from, const kvk_range *range)
{
    kvk_ranges positions = positions_of(job->session, from, range);
    int64_t rows = kvk_ranges_size(&positions);
    kvk_range layers = wanted_layers(job, from);
    uint64_t before = job->total;
    for (const lane_layer *member = from->layers + layers.begin; member < from->layers + layers.end;
         member++)
        for (size_t t = 0; t < member->layer->tensor_count; t++) {
            const kvk_output *to = copy_output(job, member, t);
            if (!to)
                continue;
            if (range && rows != range_size(*range))
                return held_check(job->session, from, member, range);
            if (!job->pages && to->rows != 0 && to->rows < rows)
                return FAIL(KVK_INVALID,
                            "layer %" PRIu32 " has %" PRId64 " rows of \"%s\" to read, but the "
                            "output has room for %" PRId64,
                            member->layer->number, rows, member->layer->tensors[t].name, to->rows);
            const kvk_tensor *tensor = &member->layer->tensors[t];
            TRY(recast_needed(tensor, to) ? recast_check(tensor, to)
                                          : grid_check(tensor, to->element_stride));
            if (job->pages)
                TRY(paging_stride_check(job->pages, member->first_tensor + t, tensor));
            job->total += (uint64_t)rows * member->row_bytes[t];
        }
    return job->pages && job->total > before ? paging_cover(job->pages, &positions) : KVK_OK;
}

static kvk_status lanes_check(copy_out *job, const session_lane *lanes, size_t count,
                              const kvk_range *range)
{
    TRY(range_check(range));
    for (size_t i = 0; i < count; i++)
        TRY(outputs_check(job, &lanes[i], range));
    return KVK_OK;
}

static kvk_status read_lanes(copy_out job, const session_lane *lanes, size_t count,
                             const kvk_range *range, const kvk_read_options *options)
{
    pass passes[KVK_MAX_WINDOWS + 1];
    TRY(lanes_check(&job, lanes, count, range));
    for (size_t i = 0; i < count; i++)
        passes[i] = (pass){&lanes[i], wanted_layers(&job, &lanes[i]),
                           positions_of(job.session, &lanes[i], range)};
    job.passes = passes;
    job.pass_count = count;
    return read_pool_run(&job, options, NULL);
}

static kvk_status count_check(const kvk_output *outputs, size_t count, size_t tensors)
{
    if (count != tensors)
        return FAIL(KVK_WRONG_LAYOUT, "there are %zu tensors to read, but %zu outputs", tensors,
                    count);
    if (count > 0)
        REQUIRE(outputs);
    return KVK_OK;
}

static kvk_status read_in_order(const found_session *found, copy_out job, const kvk_range *range,
                                const kvk_arrivals *arrivals, arena *memory)
{
    const session_shape *shape = &found->stored.shape;
    pass *passes = NULL;
    TRY(lanes_check(&job, shape->lanes + LANE_FIRST_LAYERS, shape->lane_count - LANE_FIRST_LAYERS,
                    range));
    ALLOC(memory, passes, shape->layout.layer_count);
    for (size_t i = 0; i < shape->layout.layer_count; i++) {
        size_t index = 0;
        const kvk_layer *layer = &shape->layout.layers[i];
        const session_lane *from =
            layer->tensor_count > 0 ? shape_lane_of(shape, layer, &index) : NULL;
        if (from && copy_wants(&job, &from->layers[index]))
            passes[job.pass_count++] = (pass){
                from, {(int64_t)index, (int64_t)index + 1}, positions_of(job.session, from, range)};
    }
    job.passes = passes;
    return read_pool_run(&job, &found->snapshot->options, arrivals);
}

/* `pages` and `arrivals` may be NULL. */
static kvk_status read_rows(const kvk_session *session, const kvk_range *range,
                            const kvk_output *outputs, size_t count, const kvk_pages *pages,
                            const kvk_arrivals *arrivals)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    if (arrivals)
        REQUIRE(arrivals->report);
    const session_shape *shape = &found->stored.shape;
    TRY(error_in_session(count_check(outputs, count, shape->tensor_count), session->name));
    copy_out job = job_for(found, outputs, count);
    job.pages = pages;
    arena memory = {0};
    kvk_status status = arrivals ? read_in_order(found, job, range, arrivals, &memory)
                                 : read_lanes(job, shape->lanes + LANE_FIRST_LAYERS,
                                              shape->lane_count - LANE_FIRST_LAYERS, range,
                                              &found->snapshot->options);
    arena_free(&memory);
    return error_in_session(status, session->name);
}

kvk_status kvk_read(const kvk_session *session, const kvk_range *range, const kvk_output *outputs,
                    size_t output_count)
{
    return read_rows(session, range, outputs, output_count, NULL, NULL);
}

kvk_status kvk_read_in_order(const kvk_session *session, const kvk_range *range,
                             const kvk_output *outputs, size_t output_count,
                             const kvk_arrivals *arrivals)
{
    REQUIRE(arrivals);
    return read_rows(session, range, outputs, output_count, NULL, arrivals);
}

kvk_status kvk_read_pages(const kvk_session *session, const kvk_range *range,
                          const kvk_output *outputs, size_t output_count, const kvk_pages *pages,
                          const kvk_arrivals *arrivals)
{
    REQUIRE(pages);
    TRY(paging_check(pages));
    return read_rows(session, range, outputs, output_count, pages, arrivals);
}

static kvk_status read_layer(const found_session *found, uint32_t number, const kvk_range *range,
                             const kvk_output *outputs, size_t count)
{
    const kvk_layer *layer = NULL;
    TRY(shape_layer(&found->stored.shape, number, &layer));
    TRY(count_check(outputs, count, layer->tensor_count));
    if (count == 0)
        return KVK_OK;
    size_t index = 0;
    const session_lane *from = shape_lane_of(&found->stored.shape, layer, &index);
    copy_out job = job_for(found, outputs, count);
    job.first_tensor = from->layers[index].first_tensor;
    return read_lanes(job, from, 1, range, &found->snapshot->options);
}

kvk_status kvk_read_layer(const kvk_session *session, uint32_t layer, const kvk_range *range,
                          const kvk_output *outputs, size_t output_count)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    return error_in_session(read_layer(found, layer, range, outputs, output_count), session->name);
}

static kvk_status read_packed(const found_session *found, size_t lane_number,
                              const kvk_range *range, void *out)
{
    REQUIRE(out);
    copy_out job = job_for(found, &(kvk_output){.data = out}, 1);
    /* Only tensor data may go unchecked: a wrong id would choose a wrong cache. */
    job.skip_checksums &= lane_number == LANE_STATE;
    kvk_read_options options = {.threads = found->snapshot->options.threads};
    return error_in_session(
        read_lanes(job, &found->stored.shape.lanes[lane_number], 1, range, &options),
        found->public.name);
}

kvk_status kvk_read_ids(const kvk_session *session, const kvk_range *range, int32_t *ids)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    if (!session->has_ids)
        return FAIL(KVK_NOT_FOUND, "session \"%s\" has no token ids", session->name);
    return read_packed(found, LANE_IDS, range, ids);
}

kvk_status kvk_read_coords(const kvk_session *session, const kvk_range *range, int32_t *coords)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    if (session->layout.coords == 0)
        return FAIL(KVK_NOT_FOUND, "session \"%s\" has no coordinates", session->name);
    return read_packed(found, LANE_COORDS, range, coords);
}

kvk_status kvk_read_state(const kvk_session *session, size_t index, const kvk_range *bytes,
                          void *out)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    if (session->state_position == 0)
        return FAIL(KVK_NOT_FOUND, "session \"%s\" has no state", session->name);
    if (index >= session->state_count)
        return FAIL(KVK_NOT_FOUND, "session \"%s\" has no state tensor %zu; it has %zu",
                    session->name, index, session->state_count);
    const int64_t *offset = &found->stored.shape.state_offsets[index];
    kvk_range wanted = bytes ? *bytes : (kvk_range){0, offset[1] - offset[0]};
    TRY(range_check(&wanted));
    if (wanted.end > offset[1] - offset[0])
        return FAIL(KVK_INVALID,
                    "cannot read up to byte %" PRId64 " of a state tensor of %" PRId64 " bytes",
                    wanted.end, offset[1] - offset[0]);
    kvk_range in_lane = range_shift(wanted, offset[0]);
    TRY(read_packed(found, LANE_STATE, &in_lane, out));
    if (!found->snapshot->options.finite_only)
        return KVK_OK;
    return error_in_session(finite_state_check(&found->stored.shape, index, wanted, out),
                            session->name);
}

/* LMDB aligns only the values that have pages to themselves. */
static kvk_status align_view(kvk_view *view, const kvk_tensor *tensor, arena *memory)
{
    uint64_t row_bytes = kvk_row_bytes(tensor);
    uint64_t alignment =
        row_bytes % KVK_VIEW_ALIGNMENT == 0 ? KVK_VIEW_ALIGNMENT : row_bytes & -row_bytes;
    if ((uintptr_t)view->data % alignment == 0)
        return KVK_OK;
    size_t size = row_bytes * (uint64_t)range_size(view->positions);
    uint8_t *copy = NULL;
    ALLOC(memory, copy, size);
    view->data = memcpy(copy, view->data, size);
    return KVK_OK;
}

static kvk_status view_rows(const found_session *found, uint32_t number, size_t tensor,
                            int64_t position, kvk_view *view)
{
    const kvk_layer *layer = NULL;
    TRY(shape_layer(&found->stored.shape, number, &layer));
    if (tensor >= layer->tensor_count)
        return FAIL(KVK_NOT_FOUND, "layer %" PRIu32 " has no per-token tensor %zu; it has %zu",
                    number, tensor, layer->tensor_count);
    size_t index = 0;
    lane_place place = {.in = &found->snapshot->txn, .session = &found->stored};
    place.lane = shape_lane_of(&found->stored.shape, layer, &index);
    const lane_layer *member = &place.lane->layers[index];
    kvk_range first = {min64(position, INT64_MAX - 1), min64(position, INT64_MAX - 1) + 1};
    TRY(range_check(&first));
    TRY(held_check(&found->stored, place.lane, member, &first));
    kvk_range wanted =
        positions_of(&found->stored, place.lane, &(kvk_range){position, INT64_MAX}).at[0];
    TRY(rows_view(&place, member, tensor, wanted, !found->snapshot->options.skip_checksums, view));
    return align_view(view, &layer->tensors[tensor], &found->snapshot->memory);
}

kvk_status kvk_view_rows(const kvk_session *session, uint32_t layer, size_t tensor,
                         int64_t position, kvk_view *view)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(view);
    kvk_view rows = {0};
    TRY(error_in_session(view_rows(found, layer, tensor, position, &rows), session->name));
    *view = rows;
    return KVK_OK;
}
