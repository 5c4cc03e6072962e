#include "base/tokens.h"

#include "base/failure.h"
#include "base/ranges.h"

#define IDS_AT_ONCE 4096

static const kvk_span *next_span(const span_list *list, size_t *index)
{
    while (*index < list->count)
        if (ranges_touch(list->within, list->at[(*index)++].positions))
            return &list->at[*index - 1];
    return NULL;
}

int64_t spans_first_difference(span_list a, span_list b)
{
    for (size_t i = 0, j = 0;;) {
        const kvk_span *one = next_span(&a, &i), *other = next_span(&b, &j);
        if (!one || !other || memcmp(one, other, sizeof *one) != 0)
            return min64(one ? one->positions.begin : NO_DIFFERENCE,
                         other ? other->positions.begin : NO_DIFFERENCE);
    }
}

kvk_status histories_agree(const token_side *behind, const kvk_history *ahead, bool *agree)
{
    kvk_history history = behind->history;
    assert(0 <= history.digest_end && history.digest_end <= ahead->digest_end);
    while (history.digest_end < ahead->digest_end) {
        int32_t ids[IDS_AT_ONCE];
        kvk_range next = {history.digest_end,
                          min64(history.digest_end + IDS_AT_ONCE, ahead->digest_end)};
        TRY(behind->read_ids(behind->context, next, ids));
        kvk_history_extend(&history, ids, (size_t)range_size(next), behind->spans,
                           behind->span_count);
    }
    *agree = ahead->digest_end == 0 || memcmp(history.digest, ahead->digest, KVK_DIGEST_BYTES) == 0;
    return KVK_OK;
}
