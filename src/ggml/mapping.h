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

/* For a state whose sections all have cells. Without a `model`, or with one that does not
 * account for the sections' layers, those are numbered as they come. The layers of a second
 * attention section keep `window` tokens, or with 0 all. Whether V is transposed, and the
 * streams, make no difference. */
kvk_status kvg_map(const kvg_state *state, const kvg_model *model, int64_t window,
                   kvf_arena *memory, kvg_mapping *mapping);

/* False only where the model is plainly another: an unfamiliar architecture may have sections
 * that its file does not tell of. */
bool kvg_could_compute(const kvg_model *model, const kvg_state *state);

/* The name, the fields "architecture", "weights" (a digest) and "cache_types", then `fields`; and
 * the notes that an export needs to lay the session out as llama.cpp does. */
kvk_status kvg_identify(const kvg_state *state, const kvg_mapping *mapping, const kvg_model *model,
                        const char *weights, const kvk_field *fields, size_t field_count,
                        kvf_arena *memory, kvk_model *identity);

/* llama.cpp may rotate quantised rows before it stores them, and does not record it. A state with
 * any needs a field of this name that says how. */
#define KVG_ROTATION "rotation"
bool kvg_is_quantised(const kvg_state *state);

/* Refuses rows whose dtypes are no longer those that llama.cpp computed them in. */
kvk_status kvg_check_unconverted(const kvk_model *identity, const kvg_mapping *mapping);

/* The reverse of both: the state of a session that was filed so, with no cells, streams or
 * offsets yet. KVK_UNSUPPORTED if the session did not come from llama.cpp. */
kvk_status kvg_unmap(const kvk_model *identity, const kvk_layout *layout, kvf_arena *memory,
                     kvg_state *state, kvg_mapping *mapping);

#endif
