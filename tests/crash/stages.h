#ifndef TESTS_CRASH_STAGES_H
#define TESTS_CRASH_STAGES_H

#include <kvkeep.h>

/* How many unfinished large appends a store has. The public API does not show them. */
kvk_status count_stages(kvk_store *handle, uint64_t *count);

#endif
