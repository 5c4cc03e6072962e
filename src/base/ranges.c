#include "base/ranges.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

void ranges_add(kvk_ranges *set, kvk_range range)
{
    if (range_size(range) == 0)
        return;
    kvk_range *last = set->count > 0 ? &set->at[set->count - 1] : NULL;
    assert(!last || range.begin >= last->begin);
    if (last && range.begin <= last->end)
        last->end = max64(last->end, range.end);
    else if (set->count < KVK_MAX_RANGES)
        set->at[set->count++] = range;
}

kvk_ranges ranges_intersect(const kvk_ranges *a, const kvk_ranges *b)
{
    kvk_ranges both = {0};
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count; j++)
            ranges_add(&both, range_overlap(a->at[i], b->at[j]));
    return both;
}

kvk_ranges ranges_within(const kvk_ranges *set, kvk_range range)
{
    kvk_ranges inside = {0};
    for (size_t i = 0; i < set->count; i++)
        ranges_add(&inside, range_overlap(set->at[i], range));
    return inside;
}

int64_t ranges_count_within(const kvk_ranges *set, kvk_range range)
{
    kvk_ranges inside = ranges_within(set, range);
    return kvk_ranges_size(&inside);
}

bool ranges_next_common(const kvk_ranges *a, const kvk_ranges *b, kvk_range within, kvk_range *run)
{
    within.begin = max64(within.begin, run->end);
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count; j++) {
            *run = range_overlap(range_overlap(a->at[i], b->at[j]), within);
            if (range_size(*run) > 0)
                return true;
        }
    return false;
}

bool ranges_next_common_run(const kvk_ranges *a, const kvk_ranges *b, int64_t step, kvk_range *run)
{
    bool found = ranges_next_common(a, b, (kvk_range){0, INT64_MAX}, run);
    run->end = run->begin + min64(range_size(*run), step);
    return found;
}

kvk_ranges ranges_window(int64_t window, int64_t sinks, int64_t position)
{
    kvk_ranges kept = {0};
    ranges_add(&kept, (kvk_range){0, min64(sinks, position)});
    ranges_add(&kept, (kvk_range){max64(position - window, 0), position});
    return kept;
}

kvk_range ranges_gap_before(const kvk_ranges *set, size_t index)
{
    return (kvk_range){index > 0 ? set->at[index - 1].end : 0, set->at[index].begin};
}

bool ranges_cover(const kvk_ranges *set, kvk_range range)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->at[i].begin <= range.begin && range.end <= set->at[i].end)
            return true;
    return range_size(range) == 0;
}

bool ranges_touch(const kvk_ranges *set, kvk_range range)
{
    for (size_t i = 0; i < set->count; i++)
        if (range_size(range_overlap(set->at[i], range)) > 0)
            return true;
    return false;
}

bool ranges_equal(const kvk_ranges *a, const kvk_ranges *b)
{
    return a->count == b->count && memcmp(a->at, b->at, a->count * sizeof *a->at) == 0;
}

size_t spans_before(const kvk_span *spans, size_t count, int64_t position)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (spans[middle].positions.end <= position)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

int64_t spans_round_down(const kvk_span *spans, size_t count, int64_t position)
{
    size_t index = spans_before(spans, count, position);
    return index < count ? min64(spans[index].positions.begin, position) : position;
}

bool ranges_valid_history(const kvk_ranges *set, int64_t position)
{
    if (set->count >= KVK_MAX_RANGES)
        return false;
    int64_t end = -1;
    for (size_t i = 0; i < set->count; i++) {
        if (set->at[i].begin <= end || set->at[i].end <= set->at[i].begin)
            return false;
        end = set->at[i].end;
    }
    return max64(end, 0) == position;
}

ranges_text ranges_describe(const kvk_ranges *set)
{
    ranges_text words = {"none"};
    size_t used = 0;
    for (size_t i = 0; i < set->count; i++) {
        const char *between = i + 1 < set->count ? ", " : " and ";
        used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%s%" PRId64,
                                 i > 0 ? between : "", set->at[i].begin);
        if (set->at[i].end - 1 > set->at[i].begin)
            used += (size_t)snprintf(words.text + used, sizeof words.text - used, "-%" PRId64,
                                     set->at[i].end - 1);
    }
    return words;
}

ranges_text range_describe(kvk_range range)
{
    kvk_ranges set = {0};
    ranges_add(&set, range);
    return ranges_describe(&set);
}
