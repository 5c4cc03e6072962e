/* mlx-lm's prompt caches: safetensors files whose names are paths in a tree of lists, such as "3.1"
 * for the values of layer 3. docs/mlx.md describes both layouts. */
#ifndef KVF_MLX_H
#define KVF_MLX_H

#include "export.h"
#include "file.h"
#include "safetensors.h"

#define MLX_ENGINE_FIELD "engine"
#define MLX_ENGINE "mlx-lm"
#define MLX_MODEL_KEY "model"

/* Metadata: what an export needs to give the same cache again. */
#define MLX_LAYOUT_KEY "mlx.layout"
#define MLX_TURNS_KEY "mlx.turns" /* for each layer, a position that fell on its ring's start */

typedef enum mlx_kind {
    MLX_PLAIN,
    MLX_ROTATING,
    MLX_QUANTISED,
    MLX_ARRAYS,
    MLX_KINDS
} mlx_kind;

typedef enum mlx_number {
    MLX_OFFSET,
    MLX_KEEP,
    MLX_MAX_SIZE,
    MLX_INDEX,
    MLX_GROUP_SIZE,
    MLX_BITS,
    MLX_NUMBERS
} mlx_number;

typedef struct mlx_order {
    size_t count;
    mlx_number at[4];
} mlx_order;

typedef struct mlx_class {
    const char *name;
    size_t tensor_count; /* per-token */
    mlx_order entries;   /* its numbers, as the older layout has them in __metadata__ */
    mlx_order scalars;   /* and as the newer has them, in tensors */
    size_t step_at;      /* up to 0.28.0, the buffer's step of growth was among the entries */
} mlx_class;

extern const mlx_class kvf_mlx_classes[MLX_KINDS];

/* One layer's cache object. */
typedef struct mlx_layer {
    mlx_kind kind;
    int64_t numbers[MLX_NUMBERS];
    int64_t rows; /* of its tensors in the file */
} mlx_layer;

typedef struct mlx_name {
    char text[KVK_MAX_TENSOR_NAME + 1];
} mlx_name;

mlx_name kvf_mlx_name(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The names in a file of a layer's class, and of its tensor, or state tensor, number `index`. */
mlx_name kvf_mlx_class_key(kvk_mlx_layout layout, size_t layer);
mlx_name kvf_mlx_path(kvk_mlx_layout layout, mlx_kind kind, size_t layer, size_t index);

/* The name of that tensor in a session. */
mlx_name kvf_mlx_stored_name(const mlx_layer *layer, size_t index);

/* The first run of `positions` whose rows lie together in the file; *row gets where it begins. */
kvk_range kvf_mlx_run(const mlx_layer *layer, kvk_range positions, int64_t *row);

/* Whether the tensors are what mlx-lm computes with, for the layer's class and numbers. */
kvk_status kvf_mlx_check_tensors(const mlx_layer *layer, const kvk_tensor *tensors);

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

/* The `reader` of such a file. */
typedef struct mlx_file {
    kvk_mlx_layout layout;
    mlx_layer *layers;
    kvf_array *rows, *states; /* in layout order */
} mlx_file;

bool kvf_mlx_recognise(const kvf_st_header *header);
kvk_status kvf_mlx_open(kvk_file *file, kvf_st_header *header);

/* Its last step: the model and the metadata. */
kvk_status kvf_mlx_annotate(kvk_file *file, const kvf_st_header *header);

/* ---- Writing ------------------------------------------------------------ */

/* The cache objects that stand for a session's layers, or why mlx-lm would misread it. */
kvk_status kvf_mlx_plan(const kvk_session *session, const char *turns, mlx_layer *layers);

/* What mlx-lm would load as the session's model; "" if that is unknown. */
const char *kvf_mlx_model_of(const kvk_model *model);

kvk_status kvf_mlx_write(kvf_export *job, const kvk_export_options *options);

#endif
