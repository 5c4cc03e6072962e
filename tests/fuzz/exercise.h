/* Uses a store that may hold anything, through the public API. */
#ifndef TESTS_FUZZ_EXERCISE_H
#define TESTS_FUZZ_EXERCISE_H

#include <kvkeep.h>

typedef enum repair_time {
    REPAIR_FIRST,
    REPAIR_LATER, /* after the changes, before the deletes */
    REPAIR_NEVER,
    REPAIR_TIMES
} repair_time;

/* Reads, verifies, changes, repairs and deletes every session. Any call may fail, but a store that
 * verifies must be readable, and so must one that was repaired. Returns whether it verified at
 * first. */
bool exercise(kvk_store *handle, repair_time when);

#endif
