/* What mlx-lm's cache classes hold, and where. */
#include "formats/mlx/mlx.h"

#include <stdarg.h>
#include <stdio.h>

const mlx_class kvf_mlx_classes[MLX_KINDS] = {
    [MLX_PLAIN] = {"KVCache", "plain", 1, .scalars = {1, {MLX_OFFSET}}},
    [MLX_ROTATING] = {"RotatingKVCache", "rotating", 1,
                      .scalars = {4, {MLX_OFFSET, MLX_KEEP, MLX_MAX_SIZE, MLX_INDEX}},
                      .entries = {4, {MLX_KEEP, MLX_MAX_SIZE, MLX_OFFSET, MLX_INDEX}},
                      .stepped = {5,
                                  {MLX_KEEP, MLX_MAX_SIZE, MLX_UNNEEDED, MLX_OFFSET, MLX_INDEX}}},
    [MLX_QUANTISED] = {"QuantizedKVCache", "quantised", 3,
                       .scalars = {3, {MLX_OFFSET, MLX_GROUP_SIZE, MLX_BITS}},
                       .entries = {3, {MLX_OFFSET, MLX_GROUP_SIZE, MLX_BITS}},
                       .stepped = {4, {MLX_UNNEEDED, MLX_OFFSET, MLX_GROUP_SIZE, MLX_BITS}}},
    [MLX_CHUNKED] = {"ChunkedKVCache", "chunked", 1,
                     .scalars = {3, {MLX_OFFSET, MLX_MAX_SIZE, MLX_START}},
                     .entries = {2, {MLX_MAX_SIZE, MLX_START}}},
    [MLX_CONCATENATED] = {"ConcatenateKVCache", "concatenated", .side = 1},
    [MLX_ARRAYS] = {"ArraysCache", "arrays", .side = 0},
    [MLX_BATCH] = {"BatchKVCache", NULL, 1,
                   .scalars = {3, {MLX_OFFSET, MLX_PADDING, MLX_UNNEEDED}}},
    [MLX_BATCH_ROTATING] = {"BatchRotatingKVCache", NULL, 1,
                            .scalars = {6,
                                        {MLX_OFFSET, MLX_PADDING, MLX_MAX_SIZE, MLX_UNNEEDED,
                                         MLX_INDEX, MLX_UNNEEDED}},
                            .entries = {4, {MLX_MAX_SIZE, MLX_UNNEEDED, MLX_INDEX, MLX_UNNEEDED}}},
};

mlx_name kvf_mlx_name(const char *format, ...)
{
    mlx_name name;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

mlx_name kvf_mlx_class_key(kvk_mlx_layout layout, size_t layer)
{
    return kvf_mlx_name("%d.%zu", layout == KVK_MLX_0_31 ? 2 : 1, layer);
}

mlx_name kvf_mlx_member_class(kvk_mlx_layout layout, const mlx_cache *cache)
{
    return layout == KVK_MLX_0_31 ? kvf_mlx_name("0.%zu.0.%zu", cache->layer, cache->member)
                                  : kvf_mlx_name("%zu.%zu.1", cache->layer, cache->member);
}

mlx_name kvf_mlx_entries(const mlx_cache *cache)
{
    return cache->listed ? kvf_mlx_name("0.%zu.1.%zu", cache->layer, cache->member)
                         : kvf_mlx_name("0.%zu", cache->layer);
}

static mlx_name item_of(kvk_mlx_layout layout, const mlx_cache *cache, size_t item)
{
    if (!cache->listed)
        return kvf_mlx_name("%zu.%zu", cache->layer, item);
    return kvf_mlx_name("%zu.%zu.%s%zu", cache->layer, cache->member,
                        layout == KVK_MLX_0_32 ? "0." : "", item);
}

mlx_name kvf_mlx_path(kvk_mlx_layout layout, const mlx_cache *cache, size_t index)
{
    if (cache->kind == MLX_QUANTISED)
        return kvf_mlx_name("%s.%zu", item_of(layout, cache, index / 3).text, index % 3);
    if (cache->kind == MLX_ARRAYS && layout == KVK_MLX_0_32)
        return kvf_mlx_name("%s.%zu", item_of(layout, cache, 0).text, index);
    return item_of(layout, cache, index);
}

mlx_name kvf_mlx_scalar_path(kvk_mlx_layout layout, const mlx_cache *cache, size_t index)
{
    return item_of(layout, cache, index + (cache->kind == MLX_ARRAYS ? 1 : 2));
}

/* With the bits and the group size in a name, they are compared and copied with the layout. */
static mlx_name own_name(const mlx_cache *cache, size_t index)
{
    if (cache->kind == MLX_ARRAYS)
        return kvf_mlx_name("array_%zu", index);
    const char *side = index < kvf_mlx_classes[cache->kind].side ? "keys" : "values";
    if (cache->kind != MLX_QUANTISED)
        return kvf_mlx_name("%s", side);
    if (index % 3 > 0)
        return kvf_mlx_name("%s_%s", side, index % 3 == 1 ? "scales" : "biases");
    return kvf_mlx_name("%s_q%" PRId64 "_g%" PRId64, side, cache->numbers[MLX_BITS],
                        cache->numbers[MLX_GROUP_SIZE]);
}

mlx_name kvf_mlx_stored_name(const mlx_cache *cache, size_t index)
{
    mlx_name name = own_name(cache, index);
    bool first = (cache->kind == MLX_ARRAYS ? cache->first_state : cache->first_tensor) == 0;
    return first ? name : kvf_mlx_name("%s_%zu", name.text, cache->member);
}

/* The newest row lies just before the index, and older ones wrap round behind the sinks. */
kvk_range kvf_mlx_run(const mlx_cache *cache, kvk_range positions, int64_t *row)
{
    const int64_t *n = cache->numbers;
    *row = positions.begin - n[MLX_START];
    if (cache->kind != MLX_ROTATING || n[MLX_INDEX] == n[MLX_OFFSET])
        return positions;
    if (positions.begin < n[MLX_KEEP])
        return (kvk_range){positions.begin, min64(positions.end, n[MLX_KEEP])};
    *row = n[MLX_INDEX] - (n[MLX_OFFSET] - positions.begin);
    if (*row < n[MLX_KEEP])
        *row += cache->rows - n[MLX_KEEP];
    return (kvk_range){positions.begin, min64(positions.end, positions.begin + cache->rows - *row)};
}

static kvk_status check_float(const kvk_tensor *tensor)
{
    if (tensor->dtype == KVK_F32 || tensor->dtype == KVK_F16 || tensor->dtype == KVK_BF16)
        return KVK_OK;
    return FAIL(KVK_UNSUPPORTED, "its %s are %s, but mlx-lm's are f32, f16 or bf16", tensor->name,
                kvk_dtype_name(tensor->dtype));
}

static kvk_status check_packed(const int64_t *n, const kvk_tensor *packed)
{
    const kvk_tensor *scales = packed + 1, *biases = packed + 2;
    TRY(check_float(scales));
    bool alike = biases->dtype == scales->dtype && biases->head_size == scales->head_size &&
                 biases->heads == packed->heads && scales->heads == packed->heads;
    bool in_range = n[MLX_BITS] <= 32 && n[MLX_GROUP_SIZE] <= UINT16_MAX;
    if (packed->dtype != KVK_U32 || !alike || !in_range ||
        (int64_t)packed->head_size * 32 != scales->head_size * n[MLX_GROUP_SIZE] * n[MLX_BITS])
        return FAIL(KVK_INVALID,
                    "its packed numbers, scales and biases do not fit %" PRId64
                    " bits in groups of %" PRId64,
                    n[MLX_BITS], n[MLX_GROUP_SIZE]);
    return KVK_OK;
}

kvk_status kvf_mlx_check_tensors(const mlx_cache *cache, const kvk_tensor *tensors)
{
    for (size_t t = 0; t < tensor_count_of(cache); t += kvf_mlx_classes[cache->kind].side)
        TRY(cache->kind == MLX_QUANTISED ? check_packed(cache->numbers, &tensors[t])
                                         : check_float(&tensors[t]));
    return KVK_OK;
}

int64_t kvf_mlx_ring_inexact_from(const kvk_layout *layout, int64_t position)
{
    int64_t from = position;
    for (size_t i = 0; i < layout->layer_count; i++)
        if (layout->layers[i].sliding && layout->layers[i].sinks > 0)
            from = min64(from, layout->layers[i].sinks + layout->layers[i].window);
    return from < position ? from : KVK_UNSET;
}
