/* Arithmetic on layouts and on arrays in files. */
#ifndef KVK_BASE_SIZES_H
#define KVK_BASE_SIZES_H

#include "base/arguments.h"
#include "base/ranges.h"
#include "base/system.h"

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

/* What a checkpoint at `position` has of a layer, in a session that has kept `kept`. */
kvk_ranges kvf_checkpoint_holds(const kvk_layer *layer, const kvk_ranges *kept, int64_t position);

/* Whether a session that has kept `kept` can have a checkpoint at `position`. */
static inline bool keeps_token_before(const kvk_ranges *kept, int64_t position)
{
    return ranges_count_within(kept, (kvk_range){position - 1, position}) > 0;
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
