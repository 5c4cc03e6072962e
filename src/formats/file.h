/* A cache file as import sees it, whatever its format. A format's reader fills
 * in `cache`, `read` and `reader`. */
#ifndef KVF_FILE_H
#define KVF_FILE_H

#include "base/arena.h"
#include "base/input.h"
#include "formats/safetensors/checksums.h"
#include "kvkeep_formats.h"

/* The fields mean what they do in kvk_session. */
typedef struct kvf_cache {
    kvk_model model;
    kvk_layout layout;
    const kvk_layout *held; /* if not NULL, these windows say which rows the file holds */
    int64_t position;
    int64_t sinks; /* KVK_UNSET if the file does not say */
    int64_t inexact_from;
    int64_t state_position;
    kvk_history history;
    bool has_ids;
    const kvk_span *spans;
    size_t span_count;
    const kvk_field *metadata; /* sorted by key */
    size_t metadata_count;
    const char *scope;
    bool pinned;
    int64_t max_checkpoints;           /* KVK_UNSET if the file does not say */
    const kvk_checkpoint *checkpoints; /* ascending, with no sources */
    size_t checkpoint_count;
} kvf_cache;

struct kvk_file {
    const char *path;
    kvf_input input;
    arena memory;
    kvf_cache cache;
    kvf_checksums checksums;

    /* As kvf_file_fetch(), but `rows` counts only those that the file holds. */
    kvk_status (*read)(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                       kvk_range rows, void *out);
    void *reader;

    /* Both may be NULL. The first completes the model, before an import into `store`. The second is
     * for a file that leaves its windows open. It gives the layout those of a session, or with NULL
     * its own, and returns whether the file can be added under them. */
    kvk_status (*prepare)(kvk_file *file, const kvk_store *store);
    bool (*take_shape)(kvk_file *file, const kvk_session *session);

    bool finite_only; /* a save refuses other numbers */

    const int32_t *ids; /* all of them, once a prompt has needed them */
    size_t *layer_of;   /* the place in the layout of each per-token tensor's layer */
};

static inline int64_t checkpoint_limit_of(const kvf_cache *cache)
{
    return cache->max_checkpoints == KVK_UNSET ? KVK_DEFAULT_CHECKPOINTS : cache->max_checkpoints;
}

/* Reads rows of a safetensors file's tensor. An import that takes any row of a tensor takes the
 * newest too, so a changed byte fails it before it commits. */
static inline kvk_status read_checked(kvk_file *file, const kvf_array *array, kvk_range rows,
                                      void *out)
{
    return kvf_checksums_read(&file->checksums, &file->input, array, rows, out);
}

/* Call it again if the layout's tensors change. */
kvk_status kvf_file_index_layers(kvk_file *file);

/* Below, `at` is one of the cache's own checkpoints, or NULL for the cache as it is now. A
 * checkpoint has only sliding layers and state. */

kvk_ranges kvf_cache_holds(const kvf_cache *cache, const kvk_checkpoint *at,
                           const kvk_layer *layer);

/* As kvk_source's fetch, for positions that the file holds, or bytes of its state. */
kvk_status kvf_file_fetch(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                          kvk_range range, void *out);

/* The context of a kvk_source whose first token is the file's at position `from`. */
typedef struct kvf_feed {
    kvk_file *file;
    const kvk_checkpoint *at;
    int64_t from;
} kvf_feed;

kvk_status kvf_feed_fetch(void *context, kvk_part part, size_t index, kvk_range range, void *out);

/* Completes the model, and gives the layout the file's own windows. */
kvk_status kvf_file_prepare(kvk_file *file, const kvk_store *store);

#endif
