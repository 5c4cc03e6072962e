#include "ggml/types.h"

static const struct {
    int32_t type;
    kvk_dtype dtype;
} pairs[] = {{0, KVK_F32},  {1, KVK_F16},   {2, KVK_Q4_0},    {8, KVK_Q8_0},
             {24, KVK_I8},  {25, KVK_I16},  {26, KVK_I32},    {27, KVK_I64},
             {28, KVK_F64}, {30, KVK_BF16}, {43, KVK_F8_E4M3}};

kvk_dtype kvg_dtype_of(int32_t type)
{
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        if (pairs[i].type == type)
            return pairs[i].dtype;
    return KVK_OPAQUE(type);
}

int32_t kvg_type_of(kvk_dtype dtype)
{
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        if (pairs[i].dtype == dtype)
            return pairs[i].type;
    return KVK_IS_OPAQUE(dtype) ? (int32_t)(dtype - KVK_OPAQUE(0)) : -1;
}
