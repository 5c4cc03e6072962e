#include "session/read/walk.h"

#include "base/ranges.h"

#define LOAD_BYTES ((uint64_t)4 << 20U)

/* The pass's first slot at or after `index` that is wanted, or the end of its slots. */
static int64_t next_wanted(const copy_out *job, const pass *of, int64_t index)
{
    for (index = max64(index, of->slots.begin); index < of->slots.end; index++)
        if (copy_wants(job, &of->lane->slots[index]))
            return index;
    return of->slots.end;
}

/* Leaves the piece empty at the end of the pass. */
static kvk_status next_entry(walk *w, const pass *of)
{
    w->to_row += range_size(w->piece);
    w->rest.begin += range_size(w->piece);
    w->piece = (kvk_range){0};
    while (range_size(w->rest) <= 0 && w->range < of->positions.count)
        w->rest = of->positions.at[w->range++];
    w->slot = next_wanted(w->job, of, 0);
    if (range_size(w->rest) <= 0 || w->slot == of->slots.end)
        return KVK_OK;
    w->place = (lane_place){.in = w->job->in, .session = w->job->session, .lane = of->lane};
    TRY(lane_find_entry(&w->place, w->rest, &of->lane->slots[w->slot]));
    w->piece = range_overlap(w->rest, w->place.entry.positions);
    return KVK_OK;
}

static kvk_status next_part(walk *w, const pass *of)
{
    int64_t layers = (int64_t)w->place.entry.part_layers;
    bool in_entry = range_size(w->piece) > 0;
    if (in_entry)
        w->slot = next_wanted(w->job, of, (w->slot / layers + 1) * layers);
    if (!in_entry || w->slot == of->slots.end)
        TRY(next_entry(w, of));
    w->left = w->piece;
    return KVK_OK;
}

static kvk_status fill(walk *w, load *next)
{
    while (next->count < LOAD_RECORDS && next->bytes < LOAD_BYTES) {
        if (range_size(w->left) == 0)
            TRY(next_part(w, next->pass));
        if (range_size(w->left) == 0) {
            *w = (walk){.job = w->job, .pass = w->pass + 1};
            break;
        }
        parcel *found = &next->at[next->count++];
        found->first = &next->pass->lane->slots[w->slot];
        found->to_row = w->to_row + w->left.begin - w->piece.begin;
        TRY(lane_sight_record(&w->place, w->left, found->first, &found->seen));
        w->left.begin = found->seen.positions.end;
        next->bytes += found->seen.value.size;
    }
    return KVK_OK;
}

kvk_status walk_next(walk *records, load *next)
{
    next->count = 0;
    next->bytes = 0;
    while (next->count == 0 && records->pass < records->job->pass_count) {
        next->pass = &records->job->passes[records->pass];
        TRY(fill(records, next));
    }
    return KVK_OK;
}
