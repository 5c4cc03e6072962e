#include "formats/native/native.h"

#include <stdio.h>

static kvf_name tensor_name(const kvk_checkpoint *at, uint32_t layer, const char *kind,
                            const char *tensor)
{
    char prefix[40] = "";
    if (at)
        (void)snprintf(prefix, sizeof prefix, CHECKPOINT_PREFIX "%" PRId64 ".", at->position);
    kvf_name name;
    (void)snprintf(name.text, sizeof name.text, "%s" LAYER_PREFIX "%" PRIu32 ".%s%s", prefix, layer,
                   kind, tensor);
    return name;
}

kvf_name kvf_native_rows_name(const kvk_checkpoint *at, uint32_t layer, const char *tensor)
{
    return tensor_name(at, layer, "", tensor);
}

kvf_name kvf_native_state_name(const kvk_checkpoint *at, uint32_t layer, const char *tensor)
{
    return tensor_name(at, layer, "state.", tensor);
}

kvf_name kvf_native_checkpoint_key(int64_t position)
{
    kvf_name name;
    (void)snprintf(name.text, sizeof name.text, KEY_CHECKPOINT "%" PRId64, position);
    return name;
}

kvf_name kvf_native_layer_key(uint32_t layer)
{
    kvf_name name;
    (void)snprintf(name.text, sizeof name.text, KEY_LAYER "%" PRIu32, layer);
    return name;
}

kvf_st_shape kvf_native_rows_shape(const kvk_tensor *tensor, int64_t rows)
{
    if (!kvf_st_dtype_name(tensor->dtype))
        return (kvf_st_shape){KVK_U8, 3, {tensor->heads, (uint64_t)rows, head_bytes_of(tensor)}};
    return (kvf_st_shape){tensor->dtype, 3, {tensor->heads, (uint64_t)rows, tensor->head_size}};
}

kvf_st_shape kvf_native_state_shape(const kvk_state_tensor *tensor)
{
    if (!kvf_st_dtype_name(tensor->dtype))
        return (kvf_st_shape){KVK_U8, 1, {kvk_state_bytes(tensor)}};
    kvf_st_shape shape = {tensor->dtype, tensor->rank, {0}};
    memcpy(shape.sizes, tensor->shape, tensor->rank * sizeof *shape.sizes);
    return shape;
}
