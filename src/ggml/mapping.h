/* How a llama.cpp state becomes a session: its layout, and the model that it is filed under. */
#ifndef KVG_MAPPING_H
#define KVG_MAPPING_H

#include "ggml/gguf.h"
#include "ggml/state.h"

/* Where a state has a tensor. */
typedef struct kvg_place {
    size_t section, tensor;
    const kvk_layer *layer; /* in the layout */
} kvg_place;

typedef struct kvg_mapping {
    kvk_layout layout;        /* its coordinates are the cells' */
    const kvg_place *tensors; /* in layout order */
    size_t tensor_count;
    const kvg_place *states;
    size_t state_count;
} kvg_mapping;

/* Tells a state's indexer from a window, which only the model can. */
kvk_status kvg_settle(kvg_state *state, const kvg_model *model, arena *memory);

/* For a state whose sections all have cells. Without a `model`, or with one that does not
 * account for the sections' layers, those are numbered as they come. The layers of a second
 * attention section keep `window` tokens, or with 0 all. Whether V is transposed, and the
 * streams, make no difference. An indexer's layers are numbered on from the model's. */
kvk_status kvg_map(const kvg_state *state, const kvg_model *model, int64_t window, arena *memory,
                   kvg_mapping *mapping);

/* False only where the model is plainly another: an unfamiliar architecture may have sections
 * that its file does not tell of. */
bool kvg_could_compute(const kvg_model *model, const kvg_state *state);

/* The name, the fields "architecture", "weights" (a digest) and "cache_types", then `fields`; and
 * the notes that an export needs to lay the session out as llama.cpp does. */
kvk_status kvg_identify(const kvg_state *state, const kvg_mapping *mapping, const kvg_model *model,
                        const char *weights, const kvk_field *fields, size_t field_count,
                        arena *memory, kvk_model *identity);

/* llama.cpp may rotate quantised rows and an indexer's keys before it stores them. A state with
 * any needs a field of this name that says how. */
#define KVG_ROTATION "rotation"
#define KVG_UNROTATED "none"
bool kvg_is_quantised(const kvg_state *state);

typedef struct kvg_rotation_text {
    char text[64];
} kvg_rotation_text;

/* That field's value, or "" if the state needs none. A version that does not state its rotation
 * gets `unstated`. */
kvg_rotation_text kvg_rotation(const kvg_state *state, const char *unstated);

/* Gives a state from kvg_unmap() another version, and its rotation. Refuses one under which
 * llama.cpp would take the rows for rotated otherwise. `saved` is the version that they came from.
 */
kvk_status kvg_set_version(kvg_state *state, const kvk_model *identity, uint32_t saved,
                           uint32_t version);

/* Refuses rows whose dtypes are no longer those that llama.cpp computed them in. */
kvk_status kvg_check_unconverted(const kvk_model *identity, const kvg_mapping *mapping);

/* The reverse of both: the state of a session that was filed so, with no cells, streams or
 * offsets yet. KVK_UNSUPPORTED if the session did not come from llama.cpp. */
kvk_status kvg_unmap(const kvk_model *identity, const kvk_layout *layout, arena *memory,
                     kvg_state *state, kvg_mapping *mapping);

#endif
