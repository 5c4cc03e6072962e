#include "storage/blocks/lane.h"

#include "base/ranges.h"
#include "storage/blocks/tail.h"

#define PRUNE_ROWS 8

static kvk_status fail_lost(lane_place *place, const lane_layer *about, kvk_range wanted,
                            int64_t end)
{
    place->lost = (kvk_range){wanted.begin, max64(min64(end, wanted.end), wanted.begin + 1)};
    return record_fail_damaged(&place->session->shape, place->lane, about, place->lost);
}

kvk_status lane_find_entry(lane_place *place, kvk_range wanted, const lane_layer *about)
{
    index_entry *found = &place->entry;
    kvk_status status = entry_find(place->in, lane_owner(place->session, place->lane),
                                   place->lane->number, wanted.begin, found);
    if (status != KVK_OK && status != KVK_DAMAGED)
        return status;
    if (status == KVK_DAMAGED || found->block == 0)
        return fail_lost(place, about, wanted, wanted.end);
    if (found->positions.begin > wanted.begin)
        return fail_lost(place, about, wanted, found->positions.begin);
    return KVK_OK;
}

/* The first record of a group that ends after `row`, and where it ends. */
static kvk_status seek_record(const lane_place *place, uint16_t group_number, int64_t row,
                              slice *value, int64_t *end)
{
    const index_entry *user = &place->entry;
    key from = key_record(user->block, group_number, row);
    scan at;
    TRY(scan_seek(place->in, &at, &from, KEY_GROUP_END));
    uint64_t last = key_number(&at.key, KEY_GROUP_END);
    *value = at.value;
    *end =
        at.value.data && last < (uint64_t)KVK_MAX_POSITION ? (int64_t)last + 1 : KVK_MAX_POSITION;
    if (at.value.data || !entry_is_tail(user))
        return KVK_OK;
    key open_name = key_lane(KIND_HEADER, user->owner, user->lane);
    *end = max64(place->session->real_position, place->session->extent.position) - user->origin;
    return table_get(place->in, &open_name, value);
}

kvk_status lane_locate_record(lane_place *place, kvk_range wanted, const lane_layer *about,
                              record_ref *seen)
{
    const index_entry *user = &place->entry;
    size_t number = (size_t)(about - place->lane->layers) / user->group_layers;
    block_record *found = &seen->record;
    *found = (block_record){.block = user->block,
                            .group = group_of(place->lane, user->group_layers, number)};
    wanted = range_overlap(wanted, user->positions);
    kvk_status status = seek_record(place, found->group.number, wanted.begin - user->origin,
                                    &seen->value, &found->rows.end);
    if (status != KVK_OK)
        return status == KVK_DAMAGED ? fail_lost(place, about, wanted, wanted.end) : status;
    seen->origin = user->origin;
    seen->positions = (kvk_range){wanted.begin, min64(wanted.end, found->rows.end + user->origin)};
    if (!seen->value.data || range_size(seen->positions) <= 0)
        return fail_lost(place, about, wanted, seen->positions.end);
    return KVK_OK;
}

kvk_status lane_open_record(lane_place *place, const lane_layer *about, record_ref *seen)
{
    block_record *found = &seen->record;
    if (!record_parse(found, seen->value, found->rows.end))
        return fail_lost(place, about, seen->positions, seen->positions.end);
    if (found->rows.begin + seen->origin > seen->positions.begin)
        return fail_lost(place, about, seen->positions, found->rows.begin + seen->origin);
    return KVK_OK;
}

kvk_status lane_find_record(lane_place *place, kvk_range wanted, const lane_layer *about,
                            block_record *found)
{
    record_ref seen = {0};
    TRY(lane_locate_record(place, wanted, about, &seen));
    TRY(lane_open_record(place, about, &seen));
    *found = seen.record;
    return KVK_OK;
}

/* Deleting the oldest record rewrites two more of LMDB's pages, so a long lane lets a few gather.
 * These are the positions whose records are due, now that those of `gone` have been evicted. */
static kvk_range due_for_pruning(kvk_range gone, const kvk_ranges *kept)
{
    int64_t begin = gone.begin - gone.begin % PRUNE_ROWS;
    bool can_wait = gone.end - begin < PRUNE_ROWS &&
                    kvk_ranges_size(kept) >= (int64_t)PRUNE_ROWS * RECORDS_PER_WINDOW;
    return can_wait ? (kvk_range){0} : (kvk_range){begin, gone.end};
}

kvk_status lane_evict(txn *in, uint64_t owner, const session_lane *lane, kvk_range gone,
                      const kvk_ranges *kept)
{
    kvk_range due = due_for_pruning(gone, kept);
    while (range_size(gone) > 0) {
        index_entry found;
        TRY(entry_find(in, owner, lane->number, gone.begin, &found));
        if (found.block == 0 || found.positions.begin >= gone.end)
            break;
        if (!ranges_touch(kept, found.positions))
            TRY(entry_release(in, &found));
        else if (range_size(due) > 0)
            TRY(block_prune(in, &found, group_count(lane, found.group_layers), due, kept));
        gone.begin = found.positions.end;
    }
    return KVK_OK;
}

kvk_status lane_cut(txn *in, uint64_t owner, const session_lane *lane, int64_t position,
                    int64_t end)
{
    TRY(tail_close(in, owner, lane->number, end));
    for (;;) {
        index_entry found;
        TRY(entry_find(in, owner, lane->number, position, &found));
        if (found.block == 0)
            return KVK_OK;
        if (found.positions.begin < position)
            TRY(entry_share(in, &found, owner, position));
        TRY(entry_release(in, &found));
    }
}

kvk_status lane_clear(txn *in, uint64_t owner, uint8_t lane_number)
{
    key open_record = key_lane(KIND_HEADER, owner, lane_number);
    TRY(entries_release(in, owner, lane_number));
    return table_delete(in, &open_record);
}

kvk_status lane_share(txn *in, const stored_session *from, const session_lane *lane, uint64_t to)
{
    uint64_t owner = lane_owner(from, lane);
    kvk_ranges held = retention_holds(&from->shape, &from->extent, lane);
    if (held.count == 0)
        return KVK_OK;
    TRY(tail_close(in, owner, lane->number, max64(from->real_position, from->extent.position)));
    int64_t end = held.at[held.count - 1].end;
    for (int64_t position = held.at[0].begin; position < end;) {
        index_entry found;
        TRY(entry_find(in, owner, lane->number, position, &found));
        if (found.block == 0)
            break;
        position = found.positions.end;
        kvk_range shared = {found.positions.begin, min64(found.positions.end, end)};
        if (ranges_touch(&held, shared))
            TRY(entry_share(in, &found, to, shared.end));
    }
    return KVK_OK;
}
