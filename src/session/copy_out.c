#include "session/copy_out.h"

#include "core/arguments.h"
#include "core/grid.h"
#include "core/ranges.h"
#include "storage/lane.h"

/* Below this, what was read is likely to be used while it is still in the cache. */
#define STREAM_THRESHOLD ((uint64_t)16 << 20U)
#define BATCH_RECORDS 64

/* Consecutive records of one part. Copying them layer by layer writes long lines of the
 * destination, even if each record holds a single token. */
typedef struct batch {
    copy_out *job;
    lane_place place;
    kvk_range rows;   /* those wanted, counted within the block */
    int64_t to_first; /* the row of the destination that the first of them goes to */
    size_t count;
    record records[BATCH_RECORDS];
    const uint8_t *sections[BATCH_RECORDS]; /* of the layer that is next in each */
} batch;

static bool slot_is_wanted(const copy_out *job, const slot *of)
{
    for (size_t t = 0; t < of->layer->tensor_count; t++)
        if (copy_output(job, of, t))
            return true;
    return false;
}

/* Copies one layer from the records `first` up to `end`. */
static void scatter_layer(batch *work, size_t first, size_t end, size_t layer_index)
{
    const part *layers = &work->records[0].part;
    const slot *of = &layers->slots[layer_index];
    packed_rows runs[BATCH_RECORDS];
    size_t offsets[BATCH_RECORDS] = {0};
    kvk_range wanted = range_overlap(
        work->rows, (kvk_range){work->records[first].rows.begin, work->records[end - 1].rows.end});
    int64_t to_row = work->to_first + wanted.begin - work->rows.begin;
    for (size_t t = 0; t < of->layer->tensor_count; t++) {
        for (size_t i = first; i < end; i++) {
            const record *from = &work->records[i];
            kvk_range rows = range_overlap(from->rows, work->rows);
            size_t later = i + (end - first) < work->count ? i + (end - first) : i;
            const uint8_t *next =
                layer_index + 1 < layers->count
                    ? work->sections[i] + layer_section_bytes(of, range_size(from->rows))
                    : work->sections[later];
            size_t skipped = of->row_bytes[t] * (uint64_t)(rows.begin - from->rows.begin);
            runs[i - first] = (packed_rows){work->sections[i] + offsets[i] + skipped,
                                            (size_t)range_size(rows), next + offsets[i]};
            offsets[i] += tensor_section_bytes(of, t, range_size(from->rows));
        }
        const kvk_output *to = copy_output(work->job, of, t);
        if (!to)
            continue;
        grid layout = grid_of(&of->layer->tensors[t], of->row_bytes[t], to->token_stride,
                              to->head_stride, to->element_stride);
        grid_scatter(&layout, runs, end - first, (uint8_t *)to->data + to_row * layout.token,
                     work->job->total >= STREAM_THRESHOLD);
        work->job->done += (uint64_t)range_size(wanted) * of->row_bytes[t];
    }
}

static kvk_status copy_group(batch *work, size_t first, size_t end)
{
    const part *layers = &work->records[0].part;
    for (size_t layer = 0; layer < layers->count; layer++) {
        const slot *of = &layers->slots[layer];
        bool wanted = slot_is_wanted(work->job, of);
        for (size_t i = first; i < end && wanted && !work->job->skip_checksums; i++)
            if (!record_layer_is_sound(&work->records[i], layer, work->sections[i]))
                return record_fail_damaged(
                    &work->job->session->shape, work->place.lane, of,
                    range_shift(work->records[i].rows, work->place.entry.origin));
        if (wanted)
            scatter_layer(work, first, end, layer);
        for (size_t i = first; i < end; i++)
            work->sections[i] += layer_section_bytes(of, range_size(work->records[i].rows));
    }
    return KVK_OK;
}

/* A group's rows of one layer stay in the cache between their checksum and their copy. */
static kvk_status copy_batch(batch *work)
{
    int64_t group_rows = max64((int64_t)(RECORD_TARGET / work->place.lane->widest), 1);
    for (size_t first = 0, end = 1; first < work->count; first = end++) {
        while (end < work->count &&
               work->records[end].rows.end - work->records[first].rows.begin <= group_rows)
            end++;
        TRY(copy_group(work, first, end));
    }
    return KVK_OK;
}

static kvk_status copy_part(batch *work, const slot *about, kvk_range positions, int64_t to_row)
{
    int64_t origin = work->place.entry.origin;
    while (range_size(positions) > 0) {
        work->rows = range_shift(positions, -origin);
        work->to_first = to_row;
        for (work->count = 0; work->count < BATCH_RECORDS && range_size(positions) > 0;) {
            record *found = &work->records[work->count];
            TRY(lane_find_record(&work->place, positions, about, found));
            work->sections[work->count++] = record_sections(found);
            to_row += found->rows.end + origin - positions.begin;
            positions.begin = found->rows.end + origin;
        }
        TRY(copy_batch(work));
    }
    return KVK_OK;
}

static int64_t slots_before(const lane *from, size_t tensor)
{
    size_t low = 0;
    for (size_t high = from->slot_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (from->slots[middle].first_tensor < tensor)
            low = middle + 1;
        else
            high = middle;
    }
    return (int64_t)low;
}

kvk_range copy_slots(const copy_out *job, const lane *from)
{
    /* The first output may be for a tensor in the middle of a slot. */
    return (kvk_range){max64(slots_before(from, job->first_tensor + 1) - 1, 0),
                       slots_before(from, job->first_tensor + job->output_count)};
}

/* The first slot at or after `index` that is wanted, or the lane's count of them. */
static size_t next_wanted(const copy_out *job, const lane *from, size_t index)
{
    kvk_range slots = copy_slots(job, from);
    for (int64_t i = max64((int64_t)index, slots.begin); i < slots.end; i++)
        if (slot_is_wanted(job, &from->slots[i]))
            return (size_t)i;
    return from->slot_count;
}

static kvk_status copy_range(batch *work, size_t first_slot, kvk_range positions, int64_t to_row)
{
    copy_out *job = work->job;
    const lane *from = work->place.lane;
    while (range_size(positions) > 0) {
        TRY(lane_find_entry(&work->place, positions, &from->slots[first_slot]));
        kvk_range piece = range_overlap(positions, work->place.entry.positions);
        size_t layers = work->place.entry.part_layers;
        for (size_t index = first_slot; index < from->slot_count;
             index = next_wanted(job, from, (index / layers + 1) * layers))
            TRY(copy_part(work, &from->slots[index], piece, to_row));
        TRY(progress_report(&job->progress, job->done, job->total));
        to_row += range_size(piece);
        positions.begin = piece.end;
    }
    return KVK_OK;
}

kvk_status copy_lane(copy_out *job, const lane *from, const kvk_ranges *positions)
{
    size_t first_slot = next_wanted(job, from, 0);
    if (first_slot == from->slot_count)
        return KVK_OK;
    batch work;
    work.job = job;
    work.place = (lane_place){.in = job->in, .session = job->session, .lane = from};
    kvk_status status = KVK_OK;
    int64_t to_row = 0;
    for (size_t i = 0; i < positions->count && status == KVK_OK; i++) {
        status = copy_range(&work, first_slot, positions->at[i], to_row);
        to_row += range_size(positions->at[i]);
    }
    if (job->total >= STREAM_THRESHOLD)
        grid_finish();
    return status;
}

kvk_status copy_ids(txn *in, const stored_session *of, kvk_range positions, void *ids)
{
    copy_out reader = {in, of, .outputs = &(kvk_output){.data = ids}, .output_count = 1};
    return copy_lane(&reader, &of->shape.lanes[LANE_IDS], &(kvk_ranges){1, {positions}});
}
