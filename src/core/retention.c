#include "core/retention.h"

#include "base/ranges.h"

int64_t kvk_ranges_size(const kvk_ranges *ranges)
{
    int64_t size = 0;
    for (size_t i = 0; i < ranges->count; i++)
        size += range_size(ranges->at[i]);
    return size;
}

kvk_ranges kvk_layer_holds(const kvk_layer *layer, const kvk_ranges *kept, int64_t position)
{
    if (layer->tensor_count == 0)
        return (kvk_ranges){0};
    if (!layer->sliding)
        return *kept;
    kvk_ranges own = ranges_window(layer->window, layer->sinks, position);
    return ranges_intersect(kept, &own);
}

kvk_ranges retention_holds(const session_shape *shape, const extent *at, const session_lane *lane)
{
    kvk_ranges held = {0};
    if (lane->part == KVK_PART_STATE) {
        if (at->state_position > 0)
            ranges_add(&held, (kvk_range){0, shape->state_offsets[shape->state_count]});
        return held;
    }
    if (lane->bytes == 0 || (lane->part == KVK_PART_IDS && !at->has_ids))
        return held;
    return kvk_layer_holds(lane->layers[0].layer, &at->kept, at->position);
}

int64_t retention_seq_len(const session_shape *shape, const extent *at)
{
    int64_t longest = 0;
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count; i++) {
        kvk_ranges held = retention_holds(shape, at, &shape->lanes[i]);
        longest = max64(longest, kvk_ranges_size(&held));
    }
    return longest;
}

uint64_t retention_bytes(const session_shape *shape, const extent *at)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < shape->lane_count; i++) {
        kvk_ranges held = retention_holds(shape, at, &shape->lanes[i]);
        bytes += (uint64_t)kvk_ranges_size(&held) * shape->lanes[i].bytes;
    }
    return bytes;
}

/* A sliding lane that lacks part of its window before `position`, or NULL. */
static const session_lane *lane_short_of_window(const session_shape *shape, const extent *at,
                                                int64_t position)
{
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count; i++) {
        const kvk_layer *layer = shape->lanes[i].layers[0].layer;
        kvk_ranges held = retention_holds(shape, at, &shape->lanes[i]);
        kvk_range window = {max64(position - layer->window, 0), position};
        if (layer->sliding && !ranges_cover(&held, window))
            return &shape->lanes[i];
    }
    return NULL;
}

static bool can_rewind(const session_shape *shape, const extent *at, int64_t position)
{
    if (position == 0)
        return true;
    if (at->state_position > 0 && at->state_position != position)
        return false;
    return position == at->position ||
           (ranges_cover(&at->kept, (kvk_range){position - 1, position}) &&
            !lane_short_of_window(shape, at, position));
}

/* Positions that work come in runs, and each run ends where a set of held positions does. */
int64_t retention_nearest_rewind(const session_shape *shape, const extent *at,
                                 const checkpoint_list *kept, int64_t below)
{
    if (below > 0 && below <= at->position + 1 && can_rewind(shape, at, below - 1))
        return below - 1;
    int64_t nearest = checkpoint_below(kept, below);
    if (at->state_position < below && can_rewind(shape, at, at->state_position))
        nearest = max64(nearest, at->state_position);
    for (size_t i = LANE_STATE; i < shape->lane_count; i++) {
        kvk_ranges held = i == LANE_STATE ? at->kept : retention_holds(shape, at, &shape->lanes[i]);
        for (size_t r = 0; r < held.count; r++)
            if (held.at[r].end < below && can_rewind(shape, at, held.at[r].end))
                nearest = max64(nearest, held.at[r].end);
    }
    return nearest;
}

int64_t retention_nearest_resume(const session_shape *shape, const extent *at,
                                 const checkpoint_list *kept, int64_t below)
{
    bool lacks_state = shape->state_count > 0 && at->state_position == 0;
    return lacks_state ? checkpoint_below(kept, below)
                       : retention_nearest_rewind(shape, at, kept, below);
}

static int64_t front_of(const kvk_ranges *held)
{
    return held->count > 0 && held->at[0].begin == 0 ? held->at[0].end : 0;
}

int64_t retention_exact_front(const extent *at)
{
    int64_t front = front_of(&at->kept);
    return at->inexact_from == KVK_UNSET ? front : min64(front, at->inexact_from);
}

int64_t retention_free_front(const session_shape *shape, const extent *at)
{
    int64_t front = shape->state_count > 0 ? 0 : front_of(&at->kept);
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count && front > 0; i++) {
        kvk_ranges held = retention_holds(shape, at, &shape->lanes[i]);
        front = min64(front, front_of(&held));
    }
    return front;
}

static kvk_status refuse_rewind(const session_shape *shape, const extent *at,
                                const checkpoint_list *kept, int64_t position)
{
    const session_lane *short_lane = lane_short_of_window(shape, at, position);
    if (position > at->position) {
        kvk_fail(KVK_NOT_HELD, "that position is not yet reached, since it is at %" PRId64,
                 at->position);
    } else if (at->state_position > 0 && at->state_position != position) {
        kvk_fail(KVK_NOT_HELD, "its state was taken at %" PRId64 ", and cannot go back",
                 at->state_position);
    } else if (short_lane) {
        kvk_ranges held = retention_holds(shape, at, short_lane);
        kvk_fail(KVK_NOT_HELD, "layer %" PRIu32 " keeps only positions %s",
                 short_lane->layers[0].layer->number, ranges_describe(&held).text);
    } else {
        kvk_fail(KVK_NOT_HELD, "position %" PRId64 " is gone, and it holds only %s", position - 1,
                 ranges_describe(&at->kept).text);
    }
    return FAIL(KVK_NOT_HELD,
                "cannot rewind to %" PRId64 ": %s; the nearest position that works is %" PRId64,
                position, kvk_error(), retention_nearest_rewind(shape, at, kept, position));
}

static void cut_back(extent *at, int64_t position)
{
    at->position = position;
    at->kept = ranges_within(&at->kept, (kvk_range){0, position});
    if (at->inexact_from >= position) {
        bool whole = kvk_ranges_size(&at->kept) == position;
        at->inexact_from = whole ? KVK_UNSET : position;
    }
    if (position == 0) {
        at->state_position = 0;
        at->has_ids = false;
    }
}

extent retention_at_checkpoint(const session_shape *shape, const extent *at, int64_t position)
{
    extent then = *at;
    if (position < at->position)
        cut_back(&then, position);
    then.state_position = shape->state_count > 0 ? position : 0;
    return then;
}

kvk_status retention_rewind(const session_shape *shape, extent *at, const checkpoint_list *kept,
                            int64_t position, const checkpoint **through)
{
    bool by_itself = can_rewind(shape, at, position);
    *through = by_itself ? NULL : checkpoint_at(kept, position);
    if (*through)
        *at = retention_at_checkpoint(shape, at, position);
    else if (!by_itself)
        return refuse_rewind(shape, at, kept, position);
    else if (position < at->position)
        cut_back(at, position);
    return KVK_OK;
}

void retention_mark_inexact(extent *at, int64_t position)
{
    if (at->inexact_from == KVK_UNSET || position < at->inexact_from)
        at->inexact_from = position;
}

static kvk_status add_tokens(extent *at, const kvk_update *update)
{
    if (update->tokens == 0)
        return KVK_OK;
    if (update->tokens > KVK_MAX_POSITION - at->position)
        return FAIL(KVK_LIMIT, "it would pass the limit of %" PRId64 " positions",
                    KVK_MAX_POSITION);
    if (at->position > 0 && at->has_ids != update_has_ids(update))
        return FAIL(KVK_WRONG_LAYOUT,
                    "it has %s, but the new tokens have %s; give token ids for all tokens or none",
                    at->has_ids ? "token ids" : "no token ids", at->has_ids ? "none" : "them");
    at->has_ids = update_has_ids(update);
    ranges_add(&at->kept, (kvk_range){at->position, at->position + update->tokens});
    at->position += update->tokens;
    return KVK_OK;
}

static kvk_status evict(extent *at, const kvk_update *update)
{
    if (update->sinks != KVK_UNSET)
        at->sinks = update->sinks;
    kvk_ranges rule = ranges_window(update->window, at->sinks, at->position);
    if (update->history) {
        rule = update->history->kept;
        if (!ranges_valid_history(&rule, at->position))
            return FAIL(KVK_INVALID,
                        "the history must keep fewer than %d ascending, separate ranges, and the "
                        "last must end at the new position, %" PRId64,
                        KVK_MAX_RANGES, at->position);
    }
    kvk_ranges kept = ranges_intersect(&at->kept, &rule);
    if (!ranges_cover(&kept, (kvk_range){0, min64(at->sinks, at->position)}))
        return FAIL(KVK_NOT_HELD,
                    "cannot keep %" PRId64 " sinks: some are already gone, and it holds only "
                    "positions %s; ask for fewer",
                    at->sinks, ranges_describe(update->history ? &kept : &at->kept).text);
    if (kept.count >= KVK_MAX_RANGES)
        return FAIL(KVK_LIMIT,
                    "it would pass the limit of %d separate runs of positions; use a window that "
                    "evicts its former sinks",
                    KVK_MAX_RANGES - 1);
    if (!ranges_equal(&kept, &at->kept))
        retention_mark_inexact(at, at->position);
    at->kept = kept;
    return KVK_OK;
}

static kvk_status take_state(extent *at, const kvk_update *update)
{
    if (!update_has_state(update))
        return KVK_OK;
    int64_t taken = update->state_position == KVK_UNSET ? at->position : update->state_position;
    if (taken < 1 || taken > at->position)
        return FAIL(KVK_INVALID,
                    "the state's position is %" PRId64 ", but must be above 0 and at most the "
                    "session's, %" PRId64,
                    taken, at->position);
    at->state_position = taken;
    return KVK_OK;
}

kvk_status retention_advance(extent *at, const kvk_update *update)
{
    TRY(add_tokens(at, update));
    TRY(evict(at, update));
    TRY(take_state(at, update));
    if (update->inexact_from > at->position)
        return FAIL(KVK_INVALID, "inexact_from is %" PRId64 ", past its position, %" PRId64,
                    update->inexact_from, at->position);
    if (update->inexact_from != KVK_UNSET)
        retention_mark_inexact(at, update->inexact_from);
    return KVK_OK;
}

bool extents_equal(const extent *a, const extent *b)
{
    return a->position == b->position && a->sinks == b->sinks &&
           a->inexact_from == b->inexact_from && a->state_position == b->state_position &&
           a->has_ids == b->has_ids && ranges_equal(&a->kept, &b->kept);
}
