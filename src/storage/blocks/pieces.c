#include "storage/blocks/pieces.h"

#include "base/ranges.h"
#include "storage/blocks/block.h"
#include "storage/index/lookup.h"

#include <stdlib.h>

static kvk_status pieces_add(piece_list *all, piece added)
{
    if (all->count == all->capacity) {
        size_t capacity = 2 * all->capacity + 64;
        piece *larger = realloc(all->at, capacity * sizeof *larger);
        if (!larger)
            return FAIL_MEMORY();
        all->at = larger;
        all->capacity = capacity;
    }
    all->at[all->count++] = added;
    return KVK_OK;
}

static kvk_status collect_owner(txn *in, const stored_session *session, piece_list *all)
{
    entry_walk walk;
    TRY(entries_begin(in, session_owner(session), ALL_LANES, &walk));
    while (walk.entry.block != 0) {
        const index_entry user = walk.entry;
        if (user.lane >= session->shape.lane_count)
            return FAIL_DAMAGED("an index entry");
        kvk_ranges held =
            retention_holds(&session->shape, &session->extent, &session->shape.lanes[user.lane]);
        held = ranges_within(&held, user.positions);
        piece next = {.block = user.block,
                      .origin = user.origin,
                      .session = session->id,
                      .checkpoint = session->checkpoint_owner != 0 ? session->extent.position : 0,
                      .lane = user.lane,
                      .in_tail = entry_is_tail(&user),
                      .group_layers = user.group_layers};
        for (size_t i = 0; i == 0 || i < held.count; i++) {
            next.begins_entry = i == 0;
            next.rows = held.count > 0 ? range_shift(held.at[i], -user.origin) : (kvk_range){0};
            TRY(pieces_add(all, next));
        }
        TRY(entries_next(in, &walk));
    }
    return KVK_OK;
}

static kvk_status collect_session(txn *in, const char *name, arena *memory, void *all)
{
    stored_session session = {0};
    TRY(session_find(in, name, memory, &session));
    TRY(error_in_session(checkpoints_load(in, memory, &session), name));
    TRY(error_in_session(collect_owner(in, &session, all), name));
    for (size_t i = 0; i < session.checkpoints.count; i++) {
        stored_session then = session_at_checkpoint(&session, &session.checkpoints.at[i]);
        TRY(error_in_session(collect_owner(in, &then, all), name));
    }
    return KVK_OK;
}

static kvk_status collect_if_sound(txn *in, const char *name, arena *memory, void *all)
{
    kvk_status status = collect_session(in, name, memory, all);
    return status == KVK_DAMAGED || status == KVK_NOT_FOUND ? KVK_OK : status;
}

static int in_order(const void *a, const void *b)
{
    const piece *left = a;
    const piece *right = b;
    if (left->block != right->block)
        return left->block < right->block ? -1 : 1;
    if (left->rows.begin != right->rows.begin)
        return left->rows.begin < right->rows.begin ? -1 : 1;
    return (left->rows.end < right->rows.end) - (left->rows.end > right->rows.end);
}

kvk_status pieces_collect(txn *in, bool past_damage, piece_list *all)
{
    TRY(sessions_visit(in, past_damage ? collect_if_sound : collect_session, all));
    if (all->count > 0)
        qsort(all->at, all->count, sizeof *all->at, in_order);
    return KVK_OK;
}

const piece *pieces_find(const piece_list *all, uint64_t block)
{
    size_t low = 0;
    for (size_t high = all->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (all->at[middle].block < block)
            low = middle + 1;
        else
            high = middle;
    }
    return low < all->count && all->at[low].block == block ? &all->at[low] : NULL;
}
