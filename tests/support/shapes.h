/* Layouts: a few fixed ones, and a builder for the rest. */
#ifndef TESTS_SHAPES_H
#define TESTS_SHAPES_H

#include <kvkeep.h>

/* Layers 0 and 1, each with f16 K and V of 2 heads of 4: 64 bytes a token. */
extern const kvk_layout plain_layout;

/* As plain_layout, and layer 1 has a window of 6 and 2 sinks. */
extern const kvk_layout sliding_layout;

/* Layer 0 as in plain_layout; layer 1 has only state, of 48 and 2,048 bytes. */
extern const kvk_layout hybrid_layout;

enum {
    SHAPE_LAYERS = 64,
    SHAPE_TENSORS = 3
};

/* Start from {0}. It points into itself, so it cannot be copied. */
typedef struct shape {
    kvk_layout layout;
    kvk_layer layers[SHAPE_LAYERS];
    kvk_tensor tensors[SHAPE_LAYERS][SHAPE_TENSORS];
    kvk_state_tensor states[SHAPE_LAYERS][SHAPE_TENSORS];
} shape;

void shape_add_layer(shape *built, uint32_t number);

/* These change the newest layer. Tensors are named keys, values and index. */
void shape_add_tensor(shape *built, kvk_dtype dtype, uint32_t heads, uint32_t head_size);
void shape_add_state(shape *built, kvk_dtype dtype, uint64_t rows, uint64_t columns);
void shape_slide(shape *built, int64_t window, int64_t sinks);

/* Adds the next `count` layers, with K and V alike. */
const kvk_layout *shape_add_attention(shape *built, uint32_t count, kvk_dtype dtype, uint32_t heads,
                                      uint32_t head_size);

/* Adds one layer of one tensor, so that a token takes exactly `bytes`. */
const kvk_layout *shape_add_bytes(shape *built, int64_t bytes);

size_t count_tensors(const kvk_layout *layout);
size_t count_states(const kvk_layout *layout);
int64_t layer_token_bytes(const kvk_layer *layer);
int64_t token_bytes(const kvk_layout *layout);

/* The state tensor with this index in layout order. */
const kvk_state_tensor *state_at(const kvk_layout *layout, size_t index);

#endif
