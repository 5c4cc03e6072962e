/* The rows that an update brings for one lane, from buffers or from a source. */
#ifndef KVK_CORE_FEED_H
#define KVK_CORE_FEED_H

#include "core/shape.h"

typedef struct feed {
    const kvk_update *update;
    const session_lane *lane;
    size_t state_index;       /* for the state lane: which tensor */
    const kvk_source *source; /* in place of the update's buffers */
    int64_t position;         /* of the update's first token, for its pages */
} feed;

/* Checks that an update has the buffers for a layout with so many tensors and coordinates. */
kvk_status buffers_check(const kvk_update *update, size_t tensors, size_t states, uint32_t coords);

/* Checks one of an update's inputs by itself. */
kvk_status input_check(const kvk_update *update, size_t index, const kvk_tensor *tensor);

/* The first of an update's tokens that an input has a row for. */
static inline int64_t first_row_given(const kvk_update *update, const kvk_input *input)
{
    return input->rows == 0 ? 0 : update->tokens - input->rows;
}

/* Packs an input's rows at `positions`, for an update whose first token is at `origin`. */
void input_gather(const kvk_update *update, size_t index, const kvk_tensor *tensor, int64_t origin,
                  kvk_range positions, uint8_t *out);

/* Checks that the update's buffers can supply `rows`, which count from its first token. */
kvk_status feed_check(const feed *from, const kvk_ranges *rows);

/* A tensor's row, if it is a buffer's first and lies in one piece, as a decode step's mostly does.
 */
const uint8_t *feed_row(const feed *from, const lane_layer *member, size_t tensor, int64_t row);

/* Packs `rows` of one tensor of a layer into `out`. */
kvk_status feed_rows(const feed *from, const lane_layer *member, size_t tensor, kvk_range rows,
                     uint8_t *out);

#endif
