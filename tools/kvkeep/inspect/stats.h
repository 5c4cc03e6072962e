/* What the numbers of a session are like, for stats and verify --finite. */
#ifndef TOOL_INSPECT_STATS_H
#define TOOL_INSPECT_STATS_H

#include "common/command.h"
#include "common/human.h"

#include <jansson.h>

/* An outlier is this many times the size of its head's usual largest number. */
#define STATS_OUTLIER_FACTOR 10

typedef struct stats_request {
    kvk_range range;
    int64_t layer;        /* or KVK_UNSET for all */
    bool only_bad;        /* describe no tensors, and look for no outliers */
    bool only_checkpoint; /* what a checkpoint has of its own: sliding layers and state */
} stats_request;

/* Makes the result that the manual page describes. */
kvk_status stats_collect(const kvk_session *session, const stats_request *request, json_t **result);

/* Of such a result that is not finite: how many are not, and where the first is. */
phrase stats_describe_bad(const json_t *result);

/* The nearest position at or below `bad` that a rewind can reach, and whose windows and state are
 * finite. */
kvk_status stats_find_rewind(const kvk_session *session, int64_t bad, int64_t *position);

#endif
