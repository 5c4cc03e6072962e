/* What kvf_mlx_open() shares with the reader of one cache object. */
#ifndef KVF_FORMATS_MLX_READ_H
#define KVF_FORMATS_MLX_READ_H

#include "formats/mlx/mlx.h"
#include "formats/native/read.h"

typedef struct mlx_reading {
    kvk_file *file;
    kvf_st_header *header;
    mlx_file *mlx;
    kvk_tensor *tensors;      /* of all layers */
    kvk_state_tensor *states; /* likewise */
    size_t tensor_count, state_count;
} mlx_reading;

/* Where a cache object's parts are. Swift writes the older layout with no nesting: a layer has one
 * list of tensors and one of entries, and each member of a CacheList has a stretch of both. */
typedef struct mlx_source {
    mlx_name entries;
    size_t first_entry, entry_count;
    bool flat;
    size_t first_tensor;
} mlx_source;

/* Adds the cache's tensors or arrays to its layer. */
kvk_status kvf_mlx_read_cache(mlx_reading *r, mlx_source from, const char *class, mlx_cache *cache,
                              kvk_layer *stored);

kvk_status kvf_mlx_read_count(mlx_reading *r, const char *key, int64_t *number);

/* Reads all of a tensor, if it is I32 and has at most `room` numbers. Otherwise *count is 0. */
kvk_status kvf_mlx_read_integers(mlx_reading *r, const char *path, int32_t *numbers, size_t room,
                                 size_t *count);

#endif
