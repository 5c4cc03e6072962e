#include "session/read/walk.h"

#include "base/ranges.h"

#define BATCH_BYTES ((uint64_t)4 << 20U)

/* The pass's first layer at or after `index` that is wanted, or the end of its layers. */
static int64_t next_wanted(const copy_out *job, const pass *current, int64_t index)
{
    for (index = max64(index, current->layers.begin); index < current->layers.end; index++)
        if (copy_wants(job, &current->lane->layers[index]))
            return index;
    return current->layers.end;
}

/* Leaves the piece empty at the end of the pass. */
static kvk_status next_entry(walk *w, const pass *current)
{
    w->to_row += range_size(w->piece);
    w->rest.begin += range_size(w->piece);
    w->piece = (kvk_range){0};
    while (range_size(w->rest) <= 0 && w->range < current->positions.count)
        w->rest = current->positions.at[w->range++];
    w->layer = next_wanted(w->job, current, 0);
    if (range_size(w->rest) <= 0 || w->layer == current->layers.end)
        return KVK_OK;
    w->place = (lane_place){.in = w->job->in, .session = w->job->session, .lane = current->lane};
    TRY(lane_find_entry(&w->place, w->rest, &current->lane->layers[w->layer]));
    w->piece = range_overlap(w->rest, w->place.entry.positions);
    return KVK_OK;
}

static kvk_status next_group(walk *w, const pass *current)
{
    int64_t layers = (int64_t)w->place.entry.group_layers;
    bool in_entry = range_size(w->piece) > 0;
    if (in_entry)
        w->layer = next_wanted(w->job, current, (w->layer / layers + 1) * layers);
    if (!in_entry || w->layer == current->layers.end)
        TRY(next_entry(w, current));
    w->left = w->piece;
    return KVK_OK;
}

static kvk_status fill(walk *w, read_batch *next)
{
    while (next->count < BATCH_RECORDS && next->bytes < BATCH_BYTES) {
        if (range_size(w->left) == 0)
            TRY(next_group(w, next->pass));
        if (range_size(w->left) == 0) {
            *w = (walk){.job = w->job, .pass = w->pass + 1};
            break;
        }
        read_item *found = &next->at[next->count++];
        found->first = &next->pass->lane->layers[w->layer];
        found->to_row = w->to_row + w->left.begin - w->piece.begin;
        TRY(lane_locate_record(&w->place, w->left, found->first, &found->seen));
        assert(found->seen.positions.begin == w->left.begin);
        w->left.begin = found->seen.positions.end;
        next->bytes += found->seen.value.size;
    }
    return KVK_OK;
}

kvk_status walk_next(walk *records, read_batch *next)
{
    next->count = 0;
    next->bytes = 0;
    while (next->count == 0 && records->pass < records->job->pass_count) {
        next->pass = &records->job->passes[records->pass];
        TRY(fill(records, next));
    }
    return KVK_OK;
}
