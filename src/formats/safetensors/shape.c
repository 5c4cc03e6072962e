#include "formats/safetensors/safetensors.h"

#include <stdio.h>

static const char *const names[] = {
    [KVK_F64] = "F64",         [KVK_F32] = "F32",         [KVK_F16] = "F16", [KVK_BF16] = "BF16",
    [KVK_F8_E4M3] = "F8_E4M3", [KVK_F8_E5M2] = "F8_E5M2", [KVK_I8] = "I8",   [KVK_I16] = "I16",
    [KVK_I32] = "I32",         [KVK_I64] = "I64",         [KVK_U8] = "U8",   [KVK_U16] = "U16",
    [KVK_U32] = "U32",         [KVK_U64] = "U64",
};

const char *kvf_st_dtype_name(kvk_dtype dtype)
{
    return dtype < sizeof names / sizeof *names ? names[dtype] : NULL;
}

kvk_dtype kvf_st_dtype(const char *name)
{
    for (kvk_dtype dtype = 0; dtype < sizeof names / sizeof *names; dtype++)
        if (names[dtype] && strcmp(names[dtype], name) == 0)
            return dtype;
    return 0;
}

bool kvf_st_bytes(const kvf_st_shape *shape, uint64_t *bytes)
{
    *bytes = kvk_dtype_bytes(shape->dtype, 1);
    for (uint32_t i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(*bytes, shape->sizes[i], bytes))
            return false;
    return true;
}

kvf_st_text kvf_st_describe(const kvf_st_shape *shape)
{
    kvf_st_text out;
    int used = snprintf(out.text, sizeof out.text, "%s [", kvf_st_dtype_name(shape->dtype));
    for (uint32_t i = 0; i < shape->rank; i++)
        used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%" PRIu64,
                         i ? ", " : "", shape->sizes[i]);
    (void)snprintf(out.text + used, sizeof out.text - (size_t)used, "]");
    return out;
}
