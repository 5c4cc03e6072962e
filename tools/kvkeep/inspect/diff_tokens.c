#include "kvkeep/inspect/diff.h"

#include "base/tokens.h"

typedef kvk_status (*token_reader)(const kvk_session *session, const kvk_range *range,
                                   int32_t *numbers);

enum {
    BATCH = 8192 /* numbers */
};

static void lower(int64_t *first, int64_t position)
{
    if (*first == KVK_UNSET || position < *first)
        *first = position;
}

static bool next_kept(const comparison *work, kvk_range range, kvk_range *piece)
{
    return ranges_next_common(&work->sessions[0]->history.kept, &work->sessions[1]->history.kept,
                              range, piece);
}

/* Ids or coordinates, of which each token has `width`. */
static kvk_status compare_numbers(const comparison *work, token_reader read, int64_t width,
                                  int64_t *first)
{
    int32_t a[BATCH], b[BATCH];
    for (kvk_range batch = {0}; next_kept(work, work->range, &batch);) {
        if (batch.end - batch.begin > BATCH / width)
            batch.end = batch.begin + BATCH / width;
        TRY(read(work->sessions[0], &batch, a));
        TRY(read(work->sessions[1], &batch, b));
        for (int64_t i = 0; i < (batch.end - batch.begin) * width; i++)
            if (a[i] != b[i]) {
                lower(first, batch.begin + i / width);
                return KVK_OK;
            }
    }
    return KVK_OK;
}

static kvk_status compare_spans(const comparison *work, int64_t *first)
{
    kvk_ranges common = {1, {{0, 0}}};
    span_list a = {.within = &common}, b = a;
    TRY(kvk_read_spans(work->sessions[0], &a.at, &a.count));
    TRY(kvk_read_spans(work->sessions[1], &b.at, &b.count));
    while (next_kept(work, work->range, common.at)) {
        int64_t differ = spans_first_difference(a, b);
        if (differ != NO_DIFFERENCE)
            lower(first, max64(differ, common.at[0].begin));
    }
    return KVK_OK;
}

static void compare_histories(const comparison *work)
{
    const kvk_history *a = &work->sessions[0]->history, *b = &work->sessions[1]->history;
    if (a->digest_end > work->range.begin && a->digest_end <= work->range.end &&
        a->digest_end == b->digest_end && work->range.begin == 0 &&
        memcmp(a->digest, b->digest, sizeof a->digest) != 0)
        diff_remark(work->mismatches, "their tokens differ somewhere before position %lld",
                    (long long)a->digest_end);
}

kvk_status diff_tokens(const comparison *work, int64_t *first)
{
    const kvk_session *a = work->sessions[0], *b = work->sessions[1];
    *first = KVK_UNSET;
    if (a->has_ids && b->has_ids) {
        TRY(compare_numbers(work, kvk_read_ids, 1, first));
        compare_histories(work);
    } else if ((a->has_ids || b->has_ids) && a->position > 0 && b->position > 0) {
        diff_remark(work->warnings, "only %s has token ids", a->has_ids ? "A" : "B");
    }
    if (a->layout.coords > 0 && a->layout.coords == b->layout.coords)
        TRY(compare_numbers(work, kvk_read_coords, a->layout.coords, first));
    return compare_spans(work, first);
}

kvk_status diff_tokens_at(const comparison *work, int64_t position, int64_t first, json_t *result)
{
    kvk_range at = {0};
    bool known = position != KVK_UNSET && work->sessions[0]->has_ids &&
                 work->sessions[1]->has_ids &&
                 next_kept(work, (kvk_range){position, position + 1}, &at);
    int32_t ids[2] = {0};
    for (size_t side = 0; side < 2 && known; side++)
        TRY(kvk_read_ids(work->sessions[side], &at, &ids[side]));
    bool differ = first != KVK_UNSET && first == position;
    json_object_set_new(result, "tokens", known ? json_pack("[ii]", ids[0], ids[1]) : json_null());
    json_object_set_new(result, "tokens_differ",
                        known || differ ? json_boolean(differ) : json_null());
    return KVK_OK;
}
