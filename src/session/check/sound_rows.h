/* The rows of shared blocks that a verify has found sound, so that it hashes each only once. */
#ifndef KVK_SESSION_CHECK_SOUND_ROWS_H
#define KVK_SESSION_CHECK_SOUND_ROWS_H

#include "base/arena.h"

/* Start from zeros. `series` stands for one group of one block. */
typedef struct sound_rows {
    arena memory;
    void *tree;
} sound_rows;

/* The first row from `row` on that is not known to be sound. */
int64_t sound_rows_skip(const sound_rows *known, uint64_t series, int64_t row);

kvk_status sound_rows_add(sound_rows *known, uint64_t series, kvk_range rows);
void sound_rows_free(sound_rows *known);

#endif
