/* The place of one number in a session. */
#ifndef TOOL_INSPECT_SPOT_H
#define TOOL_INSPECT_SPOT_H

#include "common/human.h"

#include <jansson.h>

/* All zeros is nowhere. */
typedef struct spot {
    const char *tensor;
    uint32_t layer;
    bool state; /* then it has no head, and its position is the last that went into it */
    int64_t position;
    uint32_t head;
    uint64_t element; /* within the head, or the whole state tensor */
} spot;

/* Element `index` of packed rows that begin at `position`. */
spot spot_in_rows(const kvk_layer *layer, size_t tensor, int64_t position, uint64_t index);
spot spot_in_state(const kvk_session *session, const kvk_layer *layer, size_t state,
                   uint64_t index);

/* By position, and then rows before state, which may have gone wrong at any earlier token.
 * Nowhere comes last. */
bool spot_is_before(const spot *one, const spot *other);

/* {"position", "layer", "tensor", "head", "element"}, or null. */
json_t *spot_json(const spot *at);

/* The position alone, or null. */
json_t *spot_position_json(const spot *at);

/* Of what spot_json() gave: position 17, layer 3, keys, head 1, element 5 */
phrase spot_describe(const json_t *at);

#endif
