/* The steps of kvf_native_open(), in their order. Each fills in part of the
 * file's cache, and takes from the header what it understands. */
#ifndef KVF_FORMATS_NATIVE_READ_H
#define KVF_FORMATS_NATIVE_READ_H

#include "formats/native/native.h"

typedef struct native_checkpoint {
    kvf_array *rows, *states; /* in layout order; rows only for sliding layers */
} native_checkpoint;

/* Where the data is. It outlives the header, as the file's reader. */
typedef struct native_places {
    kvf_array *rows, *states; /* in layout order */
    kvf_array ids, coords;
    native_checkpoint *checkpoints;
    size_t *sliding_index; /* a per-token tensor's place among a checkpoint's rows */
} native_places;

typedef struct native_reading {
    kvk_file *file;
    kvf_cache *cache;
    native_places *places;
    kvf_st_header header;
    bool described; /* it has kvkeep's metadata */
} native_reading;

/* The version and the model; and if described, the positions, the history and the settings. */
kvk_status kvf_native_read_entries(native_reading *r);

/* The layers, with the names of their tensors. */
kvk_status kvf_native_read_layers(native_reading *r);

/* The shapes and places of those tensors; and if not described, the positions. */
kvk_status kvf_native_read_tensors(native_reading *r);

/* The checkpoints, and the places of their tensors. */
kvk_status kvf_native_read_checkpoints(native_reading *r);

/* Finds a tensor that the metadata describes, and checks its shape. */
kvk_status kvf_native_take_shaped(native_reading *r, const char *name, kvf_st_shape shape,
                                  const kvf_st_tensor **found);

/* Finds a layer's state tensors. */
kvk_status kvf_native_take_states(native_reading *r, const kvk_checkpoint *at,
                                  const kvk_layer *layer, kvf_array *arrays);

/* Loads the spans, or the metadata, from tensors whose shapes have been checked. */
kvk_status kvf_native_load_spans(kvk_file *file, const kvf_array *spans, const kvf_array *digests);
kvk_status kvf_native_load_metadata(kvk_file *file, const kvf_array *text);

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Sets `array` to `count` zeroed items that last as long as the file, or returns. */
static inline kvk_status keep_in_file(kvk_file *file, const char *text, const char **copy)
{
    *copy = arena_string(&file->memory, text);
    return *copy ? KVK_OK : FAIL_MEMORY();
}

#endif
