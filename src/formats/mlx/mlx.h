/* mlx-lm's prompt caches: safetensors files whose names are paths in a tree of lists, such as "3.1"
 * for the values of layer 3. mlx-lm changed the layout in 0.32:
 *
 *                              0.31                      0.32
 *   class of layer N           key 2.N                   key 1.N
 *   the user's metadata        keys 1.KEY                keys 0.KEY
 *   offsets, sizes and bits    keys 0.N.I                scalar tensors N.I, listed under keys 2.I
 *   kvkeep's checksums         key 0.N, past the layers  key 2.0
 *
 * Releases up to 0.28.0 have one more number in rotating and quantised layers. */
#ifndef KVF_FORMATS_MLX_MLX_H
#define KVF_FORMATS_MLX_MLX_H

#include "formats/export.h"
#include "formats/file.h"
#include "formats/safetensors/safetensors.h"

/* The model's fields. */
#define MLX_ENGINE_FIELD "engine"
#define MLX_ENGINE "mlx-lm"
#define MLX_CLASSES_FIELD "classes" /* only where the layout does not tell them */

/* The session's metadata, which no file has. */
#define MLX_LAYOUT_KEY "mlx.layout"
#define MLX_TURNS_KEY "mlx.turns" /* for each layer, a position that fell on its ring's start */

/* The user's metadata in a file. */
#define MLX_MODEL_KEY "model"
#define MLX_INEXACT_KEY "mlx.inexact_from"

/* mlx-lm's command line shows the name of a model that it cannot load. */
#define MLX_UNKNOWN_MODEL                                                                          \
    "unknown: kvkeep cannot tell which model computes this cache; if you can, export again "       \
    "with --model"

#define MLX_LIST_CLASS "CacheList"
#define MLX_LAYOUT_MARK "2.0" /* a class in the older layout, and unused in the newer */

typedef enum mlx_kind {
    MLX_PLAIN,
    MLX_ROTATING,
    MLX_QUANTISED,
    MLX_CHUNKED,
    MLX_CONCATENATED,
    MLX_ARRAYS,
    MLX_BATCH, /* these two are read as the first two */
    MLX_BATCH_ROTATING,
    MLX_KINDS
} mlx_kind;

typedef enum mlx_number {
    MLX_OFFSET,
    MLX_START, /* the position of the first row */
    MLX_KEEP,
    MLX_MAX_SIZE, /* or the chunk's */
    MLX_INDEX,
    MLX_GROUP_SIZE,
    MLX_BITS,
    MLX_PADDING,
    MLX_UNNEEDED,
    MLX_NUMBERS
} mlx_number;

typedef struct mlx_order {
    size_t count;
    mlx_number at[6];
} mlx_order;

typedef struct mlx_class {
    const char *name;
    const char *word;  /* in MLX_CLASSES_FIELD */
    size_t side;       /* tensors for the keys, and as many for the values */
    mlx_order scalars; /* its numbers, as the newer layout has them in tensors */
    mlx_order entries; /* and as the older has them in __metadata__ */
    mlx_order stepped; /* likewise, but in Swift and in releases up to 0.28.0 */
} mlx_class;

extern const mlx_class kvf_mlx_classes[MLX_KINDS];

/* One cache object: a layer's own, or a member of its CacheList. */
typedef struct mlx_cache {
    mlx_kind kind;
    size_t layer;
    bool listed;
    size_t member;
    size_t parts;    /* 2, or 1 if its values have no width; of arrays, the slots */
    uint32_t filled; /* a bit for each slot that has an array */
    size_t first_tensor, first_state; /* among its layer's in the session */
    int64_t numbers[MLX_NUMBERS];
    int64_t rows; /* of its tensors in the file */
} mlx_cache;

/* Per-token ones, in the session. */
static inline size_t tensor_count_of(const mlx_cache *cache)
{
    return kvf_mlx_classes[cache->kind].side * cache->parts;
}

typedef struct mlx_name {
    char text[KVK_MAX_TENSOR_NAME + 1];
} mlx_name;

mlx_name kvf_mlx_name(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Names in a file of Python's: the key of a layer's class; the key or the tensor that has the class
 * of a member; what a cache's entries begin with; its tensor or slot `index`; and its scalar. */
mlx_name kvf_mlx_class_key(kvk_mlx_layout layout, size_t layer);
mlx_name kvf_mlx_member_class(kvk_mlx_layout layout, const mlx_cache *cache);
mlx_name kvf_mlx_entries(const mlx_cache *cache);
mlx_name kvf_mlx_path(kvk_mlx_layout layout, const mlx_cache *cache, size_t index);
mlx_name kvf_mlx_scalar_path(kvk_mlx_layout layout, const mlx_cache *cache, size_t index);

/* The name of that tensor or slot in a session. */
mlx_name kvf_mlx_stored_name(const mlx_cache *cache, size_t index);

/* The first run of `positions` whose rows lie together in the file; *row gets where it begins. */
kvk_range kvf_mlx_run(const mlx_cache *cache, kvk_range positions, int64_t *row);

/* Whether the tensors are what mlx-lm computes with, for the cache's class and numbers. */
kvk_status kvf_mlx_check_tensors(const mlx_cache *cache, const kvk_tensor *tensors);

/* No model has sinks of its own in mlx-lm: max_kv_size gives them. Such a ring departs from what
 * the model computes once it is full. KVK_UNSET if there is none. */
int64_t kvf_mlx_ring_inexact_from(const kvk_layout *layout, int64_t position);

static inline const char *user_prefix_of(kvk_mlx_layout layout)
{
    return layout == KVK_MLX_0_31 ? "1." : "0.";
}

static inline const char *version_of(kvk_mlx_layout layout)
{
    return layout == KVK_MLX_0_31 ? "0.31" : "0.32";
}

static inline bool is_mlx_bookkeeping(const char *key)
{
    return strcmp(key, MLX_LAYOUT_KEY) == 0 || strcmp(key, MLX_TURNS_KEY) == 0;
}

/* ---- Reading ------------------------------------------------------------ */

typedef struct mlx_rows {
    kvf_array array;
    const mlx_cache *cache;
} mlx_rows;

/* The `reader` of such a file. */
typedef struct mlx_file {
    kvk_mlx_layout layout;
    mlx_cache *caches;
    size_t cache_count;
    mlx_rows *rows; /* both in layout order */
    kvf_array *states;
} mlx_file;

bool kvf_mlx_recognise(const kvf_st_header *header);
kvk_status kvf_mlx_open(kvk_file *file, kvf_st_header *header);

/* Its last step: the model and the metadata. */
kvk_status kvf_mlx_annotate(kvk_file *file, const kvf_st_header *header);

/* ---- Writing ------------------------------------------------------------ */

typedef struct mlx_plan {
    kvk_mlx_layout layout;
    mlx_cache *caches;
    size_t cache_count;
} mlx_plan;

/* The cache objects that stand for a session's layers, or why mlx-lm would misread it. */
kvk_status kvf_mlx_plan(const kvk_session *session, const char *turns, arena *memory,
                        mlx_plan *plan);

kvk_status kvf_mlx_write(kvf_export *job, const kvk_export_options *options);

#endif
