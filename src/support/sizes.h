/* Arithmetic on ranges and layouts. */
#ifndef KVF_SIZES_H
#define KVF_SIZES_H

#include "support/failure.h"

static inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t length_of(kvk_range range)
{
    return range.end - range.begin;
}

static inline size_t head_bytes_of(const kvk_tensor *tensor)
{
    return (size_t)kvk_dtype_bytes(tensor->dtype, tensor->head_size);
}

/* An array in a file, packed as [head][row][head_bytes]. */
typedef struct kvf_array {
    uint64_t offset;
    uint64_t heads, rows, head_bytes;
} kvf_array;

static inline uint64_t offset_of(const kvf_array *array, uint64_t head, uint64_t row)
{
    return array->offset + (head * array->rows + row) * array->head_bytes;
}

/* How many of a set's positions are in `range`. */
int64_t kvf_count_within(const kvk_ranges *set, kvk_range range);

/* Moves `run`, which starts as {0, 0}, on through `set` by at most `step` positions. */
bool kvf_next_run(const kvk_ranges *set, int64_t step, kvk_range *run);

/* What a checkpoint at `position` has of a layer, in a session that has kept `kept`. */
kvk_ranges kvf_checkpoint_holds(const kvk_layer *layer, const kvk_ranges *kept, int64_t position);

/* Whether a session that has kept `kept` can have a checkpoint at `position`. */
static inline bool keeps_token_before(const kvk_ranges *kept, int64_t position)
{
    return kvf_count_within(kept, (kvk_range){position - 1, position}) > 0;
}

/* Of one token, over all the layer's tensors. */
size_t kvf_layer_bytes(const kvk_layer *layer);

/* A size for buffers: a few MiB, a multiple of 8, and at least a token of any layer. */
size_t kvf_buffer_bytes(const kvk_layout *layout);

/* Over all layers. */
size_t kvf_tensor_count(const kvk_layout *layout);
size_t kvf_state_count(const kvk_layout *layout);
size_t kvf_sliding_tensor_count(const kvk_layout *layout);

#endif
