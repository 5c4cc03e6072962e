/* The steps of kvf_native_open(), in their order. Each fills in part of the
 * file's cache, and takes from the header what it understands. */
#ifndef KVF_NATIVE_READ_H
#define KVF_NATIVE_READ_H

#include "native.h"

/* Where the data is. It outlives the header, as the file's reader. */
typedef struct native_places {
    kvf_array *rows, *states; /* in layout order */
    kvf_array ids, coords;
} native_places;

typedef struct native_reading {
    kvk_file *file;
    kvf_cache *cache;
    native_places *places;
    kvf_st_header header;
    bool described; /* it has kvkeep's metadata */
} native_reading;

/* The version and the model; and if described, the positions and the history. */
kvk_status kvf_native_read_entries(native_reading *r);

/* The layers, with the names of their tensors. */
kvk_status kvf_native_read_layers(native_reading *r);

/* The shapes and places of those tensors; and if not described, the positions. */
kvk_status kvf_native_read_tensors(native_reading *r);

/* Loads the spans, or the metadata, from tensors whose shapes have been checked. */
kvk_status kvf_native_load_spans(kvk_file *file, const kvf_array *spans, const kvf_array *digests);
kvk_status kvf_native_load_metadata(kvk_file *file, const kvf_array *text);

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Sets `array` to `count` zeroed items that last as long as the file, or returns. */
#define ALLOCATE(file, array, count)                                                               \
    do {                                                                                           \
        if (!((array) = kvf_arena_array(&(file)->memory, (count), sizeof *(array))))               \
            return FAIL_NO_MEMORY();                                                               \
    } while (0)

static inline kvk_status keep_in_file(kvk_file *file, const char *text, const char **copy)
{
    *copy = kvf_arena_text(&file->memory, text);
    return *copy ? KVK_OK : FAIL_NO_MEMORY();
}

#endif
