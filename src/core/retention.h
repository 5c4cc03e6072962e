/* Which positions a session holds, and how appends, windows and rewinds change that. */
#ifndef KVK_CORE_RETENTION_H
#define KVK_CORE_RETENTION_H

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
kvk_ranges retention_holds(const shape *of, const extent *at, const lane *which);

int64_t retention_seq_len(const shape *of, const extent *at);

/* The bytes of all rows held. */
uint64_t retention_bytes(const shape *of, const extent *at);

/* Where an engine can go on from. */
int64_t retention_resume_position(const shape *of, const extent *at);

/* The highest position under `below` to which a rewind works. */
int64_t retention_nearest_rewind(const shape *of, const extent *at, int64_t below);

/* Moves `at` back, or fails by the contract's rules. */
kvk_status retention_rewind(const shape *of, extent *at, int64_t position);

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
