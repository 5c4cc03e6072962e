/* What never changes in a session: its scope, its model, its layout, and the lanes that follow from
 * it.
 *
 * A lane is a sequence of rows that is stored, shared and evicted as one. Layers
 * with the same window form a lane. Token ids and coordinates are lanes of one
 * made-up layer each. So is the state, whose rows are its bytes. */
#ifndef KVK_CORE_SHAPE_H
#define KVK_CORE_SHAPE_H

#include "base/arena.h"
#include "core/bytes.h"
#include "core/error.h"

enum {
    LANE_IDS,
    LANE_COORDS,
    LANE_STATE,
    LANE_FIRST_LAYERS
};

/* A layer's place in its lane. */
typedef struct lane_layer {
    const kvk_layer *layer;
    const uint64_t *row_bytes; /* of each tensor */
    uint64_t bytes;            /* their sum */
    size_t first_tensor;       /* in layout order */
} lane_layer;

typedef struct session_lane {
    uint8_t number;
    kvk_part part;
    lane_layer *layers;
    size_t layer_count;
    uint64_t bytes;  /* of one row in all its layers */
    uint64_t widest; /* of one row in the widest layer */
} session_lane;

typedef struct session_shape {
    slice encoded;
    uint64_t checksum; /* of `encoded`: equal shapes have equal ones */
    uint64_t identity; /* of the model and the scope */
    uint64_t layout_checksum;
    const char *scope;
    kvk_model model;
    kvk_layout layout;
    session_lane *lanes;
    size_t lane_count;
    size_t tensor_count;
    size_t state_count;
    int64_t *state_offsets; /* of each state tensor in the state lane, and of its end */
} session_shape;

/* From a checked scope, model and layout. The result refers to none of them. */
kvk_status shape_make(const char *scope, const kvk_model *model, const kvk_layout *layout,
                      arena *memory, session_shape *result);

/* From the bytes of shape.encoded, which are copied. */
kvk_status shape_decode(slice encoded, arena *memory, session_shape *result);

/* Checks what a caller gives against a session's. Each may be NULL. */
kvk_status shape_compare(const session_shape *held, const char *scope, const kvk_model *model,
                         const kvk_layout *layout);

/* Whether a lane forgets as tokens come, so that only a checkpoint can take it back. */
static inline bool lane_forgets(const session_lane *lane)
{
    return lane->part == KVK_PART_STATE || lane->layers[0].layer->sliding;
}

bool shape_slides(const session_shape *shape);

/* The layer with this number, or KVK_NOT_FOUND. */
kvk_status shape_layer(const session_shape *shape, uint32_t number, const kvk_layer **layer);

/* The lane and the place in it of one of the shape's layers that has per-token tensors. */
const session_lane *shape_lane_of(const session_shape *shape, const kvk_layer *layer,
                                  size_t *layer_index);

/* The state tensor that holds a byte of the state lane, and its layer. */
const kvk_state_tensor *shape_state_at(const session_shape *shape, int64_t offset,
                                       const kvk_layer **layer);

/* How many of a lane's layers begin before this tensor, in layout order. */
int64_t lane_layers_before(const session_lane *lane, size_t tensor);

#endif
