/* What a kvk_base keeps out of sight. */
#ifndef KVK_SESSION_BASE_H
#define KVK_SESSION_BASE_H

#include "core/retention.h"
#include "storage/header.h"

#include <stdio.h>

enum {
    BASE_ID,
    BASE_EPOCH,
    BASE_INEXACT, /* 0 if it is exact; otherwise 1 more than the length of its exact front */
    BASE_FLAGS
};

enum {
    BASE_SAVED = 1,     /* it comes from a save, not from a match */
    BASE_UNCHECKED = 2, /* nobody has read its rows */
    BASE_WARY = 4,      /* what the store has beyond it is not to be trusted */
    BASE_FINITE = 8     /* and rows that are not finite count as damaged */
};

static inline kvk_base base_of(const stored_session *of, const char *name)
{
    kvk_base made = {.position = of->extent.position};
    (void)snprintf(made.session, sizeof made.session, "%s", name);
    made.opaque[BASE_ID] = of->id;
    made.opaque[BASE_EPOCH] = (uint64_t)of->header.epoch;
    if (of->extent.inexact_from != KVK_UNSET)
        made.opaque[BASE_INEXACT] = (uint64_t)retention_exact_front(&of->extent) + 1;
    return made;
}

#endif
