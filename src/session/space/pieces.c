#include "session/space/pieces.h"

#include "base/ranges.h"
#include "session/lookup.h"
#include "storage/blocks/block.h"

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

static kvk_status collect_owner(txn *in, const stored_session *of, piece_list *all)
{
    key prefix = key_id(KIND_ENTRY, of->checkpoint_owner != 0 ? of->checkpoint_owner : of->id);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        entry user;
        TRY(entry_parse(&at, &user));
        if (user.lane >= of->shape.lane_count)
            return FAIL_DAMAGED("an index entry");
        kvk_ranges held = retention_holds(&of->shape, &of->extent, &of->shape.lanes[user.lane]);
        held = ranges_within(&held, user.positions);
        for (size_t i = 0; i < held.count; i++)
            TRY(pieces_add(
                all, (piece){user.block, range_shift(held.at[i], -user.origin), user.origin, of->id,
                             of->checkpoint_owner != 0 ? of->extent.position : 0, user.lane, 0}));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

static kvk_status collect_session(txn *in, const char *name, arena *memory, void *all)
{
    stored_session of = {0};
    TRY(session_find(in, name, memory, &of));
    TRY(error_in_session(checkpoints_load(in, memory, &of), name));
    TRY(error_in_session(collect_owner(in, &of, all), name));
    for (size_t i = 0; i < of.checkpoints.count; i++) {
        stored_session then = session_at_checkpoint(&of, &of.checkpoints.at[i]);
        TRY(error_in_session(collect_owner(in, &then, all), name));
    }
    return KVK_OK;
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

kvk_status pieces_collect(txn *in, piece_list *all)
{
    TRY(sessions_visit(in, collect_session, all));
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
