/* An update together with the pattern data that it points to. */
#ifndef TESTS_BATCH_H
#define TESTS_BATCH_H

#include "support/buffers.h"

typedef struct batch_plan {
    const char *session;
    const kvk_layout *layout;
    int64_t first; /* the position of the first token */
    int64_t tokens;
    int64_t rows; /* as in kvk_input */
    uint32_t salt;
    arrangement form;
    bool no_ids;
    bool from_source;
    int64_t state_position; /* 0 for no state */
} batch_plan;

typedef struct batch {
    kvk_update update;
    batch_plan plan;
    kvk_input *inputs;
    buffer *buffers;
    int32_t *ids, *coords;
    void **state;
    kvk_source source;
    int64_t fetched_row_bytes, largest_fetch;
} batch;

batch *batch_new(batch_plan plan);
void batch_free(batch *made);

#endif
