/* What mlx-lm's cache classes hold, and where. */
#include "mlx.h"

#include <stdarg.h>
#include <stdio.h>

const mlx_class kvf_mlx_classes[MLX_KINDS] = {
    [MLX_PLAIN] = {"KVCache", 2, {0}, {1, {MLX_OFFSET}}, 0},
    [MLX_ROTATING] = {"RotatingKVCache",
                      2,
                      {4, {MLX_KEEP, MLX_MAX_SIZE, MLX_OFFSET, MLX_INDEX}},
                      {4, {MLX_OFFSET, MLX_KEEP, MLX_MAX_SIZE, MLX_INDEX}},
                      2},
    [MLX_QUANTISED] = {"QuantizedKVCache",
                       6,
                       {3, {MLX_OFFSET, MLX_GROUP_SIZE, MLX_BITS}},
                       {3, {MLX_OFFSET, MLX_GROUP_SIZE, MLX_BITS}},
                       0},
    [MLX_ARRAYS] = {"ArraysCache", 0, {0}, {0}, 0},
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

mlx_name kvf_mlx_path(kvk_mlx_layout layout, mlx_kind kind, size_t layer, size_t index)
{
    if (kind == MLX_QUANTISED)
        return kvf_mlx_name("%zu.%zu.%zu", layer, index / 3, index % 3);
    if (kind == MLX_ARRAYS && layout == KVK_MLX_0_32)
        return kvf_mlx_name("%zu.0.%zu", layer, index);
    return kvf_mlx_name("%zu.%zu", layer, index);
}

/* With the bits and the group size in a name, they are compared and copied with the layout. */
mlx_name kvf_mlx_stored_name(const mlx_layer *layer, size_t index)
{
    if (layer->kind == MLX_ARRAYS)
        return kvf_mlx_name("array_%zu", index);
    const char *side = index < kvf_mlx_classes[layer->kind].tensor_count / 2 ? "keys" : "values";
    if (layer->kind != MLX_QUANTISED)
        return kvf_mlx_name("%s", side);
    if (index % 3 > 0)
        return kvf_mlx_name("%s_%s", side, index % 3 == 1 ? "scales" : "biases");
    return kvf_mlx_name("%s_q%" PRId64 "_g%" PRId64, side, layer->numbers[MLX_BITS],
                        layer->numbers[MLX_GROUP_SIZE]);
}

/* The newest row lies just before the index, and older ones wrap round behind the sinks. */
kvk_range kvf_mlx_run(const mlx_layer *layer, kvk_range positions, int64_t *row)
{
    const int64_t *n = layer->numbers;
    *row = positions.begin;
    if (layer->kind != MLX_ROTATING || n[MLX_INDEX] == n[MLX_OFFSET])
        return positions;
    if (positions.begin < n[MLX_KEEP])
        return (kvk_range){positions.begin, least(positions.end, n[MLX_KEEP])};
    *row = n[MLX_INDEX] - (n[MLX_OFFSET] - positions.begin);
    if (*row < n[MLX_KEEP])
        *row += layer->rows - n[MLX_KEEP];
    return (kvk_range){positions.begin, least(positions.end, positions.begin + layer->rows - *row)};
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

kvk_status kvf_mlx_check_tensors(const mlx_layer *layer, const kvk_tensor *tensors)
{
    size_t count = kvf_mlx_classes[layer->kind].tensor_count;
    for (size_t t = 0; t < count; t += count / 2)
        TRY(layer->kind == MLX_QUANTISED ? check_packed(layer->numbers, &tensors[t])
                                         : check_float(&tensors[t]));
    return KVK_OK;
}
