/* What must hold after a crash. Failures are returned, since some are expected. */
#ifndef TESTS_CRASH_RECOVERY_H
#define TESTS_CRASH_RECOVERY_H

#include "workload.h"

typedef struct recovery {
    const char *site;
    kvk_store *survivor; /* a handle that was open all along, or NULL */
    const world *allowed[4];
    size_t allowed_count; /* oldest first */
    const action *last;   /* the file or the backup that it wrote is checked too */
    bool acknowledged;    /* it had returned */
} recovery;

typedef struct recovered {
    size_t world; /* the first allowed one that agrees with the site */
    bool had_stage;
} recovered;

/* Checks that the site is as in an allowed world, that it verifies, that it takes the next write,
 * and that this write reclaims every stage. It creates the store if there may be none. */
kvk_status recover(const recovery *after, recovered *found);

#endif
