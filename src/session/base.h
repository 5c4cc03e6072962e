/* What a kvk_base keeps out of sight. */
#ifndef KVK_SESSION_BASE_H
#define KVK_SESSION_BASE_H

#include "core/retention.h"
#include "storage/header.h"

#include <stdio.h>

enum {
    BASE_ID,
    BASE_EPOCH,
    BASE_INEXACT,
    BASE_SAVED /* it comes from a save, not from a match */
};

static inline kvk_base base_of(const stored_session *of, const char *name)
{
    kvk_base made = {.position = of->extent.position};
    (void)snprintf(made.session, sizeof made.session, "%s", name);
    made.opaque[BASE_ID] = of->id;
    made.opaque[BASE_EPOCH] = (uint64_t)of->header.epoch;
    made.opaque[BASE_INEXACT] = of->extent.inexact_from != KVK_UNSET;
    return made;
}

#endif
