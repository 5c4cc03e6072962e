/* Which positions a session holds, and how appends, windows and rewinds change that. */
#ifndef KVK_CORE_RETENTION_H
#define KVK_CORE_RETENTION_H

#include "core/checkpoints.h"
#include "core/shape.h"

/* What every lane holds follows from this and the shape. */
typedef struct extent {
    int64_t position;
    int64_t sinks;
    int64_t inexact_from;   /* or KVK_UNSET */
    int64_t state_position; /* 0 if there is no state */
    bool has_ids;
    kvk_ranges kept;
} extent;

#define EXTENT_EMPTY ((extent){.inexact_from = KVK_UNSET})

/* The rows that a lane holds. */
kvk_ranges retention_holds(const session_shape *shape, const extent *at, const session_lane *lane);

int64_t retention_seq_len(const session_shape *shape, const extent *at);

/* The bytes of all rows held. */
uint64_t retention_bytes(const session_shape *shape, const extent *at);

/* The highest position under `below` to which a rewind works. */
int64_t retention_nearest_rewind(const session_shape *shape, const extent *at,
                                 const checkpoint_list *kept, int64_t below);

/* The same for a position from which an engine can go on: any state must be there too. */
int64_t retention_nearest_resume(const session_shape *shape, const extent *at,
                                 const checkpoint_list *kept, int64_t below);

/* Moves `at` back, or fails by the contract's rules. *through is the checkpoint that supplies the
 * windows and the state, or NULL if they are the session's own. */
kvk_status retention_rewind(const session_shape *shape, extent *at, const checkpoint_list *kept,
                            int64_t position, const checkpoint **through);

/* What the windows and the state of a checkpoint at `position` hold. */
extent retention_at_checkpoint(const session_shape *shape, const extent *at, int64_t position);

/* How far other sessions may reuse this one, at most: its whole, exact front. */
int64_t retention_exact_front(const extent *at);

/* Up to where an engine can go on from every position, with no checkpoint. */
int64_t retention_free_front(const session_shape *shape, const extent *at);

/* Adds an update's tokens to `at`, and applies its window, sinks, history and state. */
kvk_status retention_advance(extent *at, const kvk_update *update);

void retention_mark_inexact(extent *at, int64_t position);

bool extents_equal(const extent *a, const extent *b);

/* What an update brings, in its buffers or through its source. */
static inline bool update_has_ids(const kvk_update *update)
{
    return update->ids || (update->source && update->source->has_ids);
}

static inline bool update_has_state(const kvk_update *update)
{
    return update->state || (update->source && update->source->has_state);
}

#endif
