/* Arithmetic on ranges and sets of positions. */
#ifndef KVK_BASE_RANGES_H
#define KVK_BASE_RANGES_H

#include "kvkeep.h"

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* By how much a size is past a limit, or 0. */
static inline uint64_t excess(uint64_t size, uint64_t limit)
{
    return size > limit ? size - limit : 0;
}

static inline int64_t range_size(kvk_range range)
{
    return range.end > range.begin ? range.end - range.begin : 0;
}

static inline kvk_range range_overlap(kvk_range a, kvk_range b)
{
    return (kvk_range){max64(a.begin, b.begin), min64(a.end, b.end)};
}

static inline kvk_range range_shift(kvk_range range, int64_t by)
{
    return (kvk_range){range.begin + by, range.end + by};
}

/* Adds a range that begins no earlier than the last. A full set takes no more, so
 * a result of KVK_MAX_RANGES ranges may be incomplete. */
void ranges_add(kvk_ranges *set, kvk_range range);

kvk_ranges ranges_intersect(const kvk_ranges *a, const kvk_ranges *b);
kvk_ranges ranges_within(const kvk_ranges *set, kvk_range range);

/* How many of a set's positions are in `range`. */
int64_t ranges_count_within(const kvk_ranges *set, kvk_range range);

/* These move `run`, which starts as {0, 0}, on through the positions that both sets have: those in
 * `within`, or all of them, at most `step` at a time. */
bool ranges_next_common(const kvk_ranges *a, const kvk_ranges *b, kvk_range within, kvk_range *run);
bool ranges_next_common_run(const kvk_ranges *a, const kvk_ranges *b, int64_t step, kvk_range *run);

static inline bool ranges_next_run(const kvk_ranges *set, int64_t step, kvk_range *run)
{
    return ranges_next_common_run(set, set, step, run);
}

/* What a window and sinks keep of the positions before `position`. */
kvk_ranges ranges_window(int64_t window, int64_t sinks, int64_t position);

/* The positions between range `index` and the one before it, or 0. */
kvk_range ranges_gap_before(const kvk_ranges *set, size_t index);

bool ranges_cover(const kvk_ranges *set, kvk_range range);
bool ranges_touch(const kvk_ranges *set, kvk_range range);
bool ranges_equal(const kvk_ranges *a, const kvk_ranges *b);

/* The position, or the start of the one of these ascending spans that a cut there would split. */
int64_t spans_round_down(const kvk_span *spans, size_t count, int64_t position);

/* How many of these ascending spans end at or before `position`. */
size_t spans_before(const kvk_span *spans, size_t count, int64_t position);

/* Whether a session at `position` can have kept this set. */
bool ranges_valid_history(const kvk_ranges *set, int64_t position);

/* For messages: "0-3 and 92-99", or "none". */
typedef struct ranges_text {
    char text[KVK_MAX_RANGES * 48];
} ranges_text;

ranges_text ranges_describe(const kvk_ranges *set);
ranges_text range_describe(kvk_range range);

#endif
