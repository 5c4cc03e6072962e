/* Comparing the tokens of two sessions, wherever they are: in a store, a file or a bucket. */
#ifndef KVK_BASE_TOKENS_H
#define KVK_BASE_TOKENS_H

#include "kvkeep.h"

#define NO_DIFFERENCE INT64_MAX

/* Ascending spans, of which those count that touch `within`. */
typedef struct span_list {
    const kvk_span *at;
    size_t count;
    const kvk_ranges *within;
} span_list;

/* Where the first span begins that only one side has, or NO_DIFFERENCE. */
int64_t spans_first_difference(span_list a, span_list b);

typedef struct token_side {
    kvk_history history;
    const kvk_span *spans;
    size_t span_count;
    kvk_status (*read_ids)(void *context, kvk_range positions, int32_t *ids);
    void *context;
} token_side;

/* The side that has dropped fewer ids still has the rest of those that the other dropped, so its
 * digest can catch up. That digest must be known, and the ids held. */
kvk_status histories_agree(const token_side *behind, const kvk_history *ahead, bool *agree);

#endif
