/* The names and sizes of dtypes. */
#include "kvkeep.h"

typedef struct dtype_info {
    const char *name;
    uint8_t group_shift; /* a group has 1 << group_shift elements */
    uint8_t group_bytes;
} dtype_info;

static const dtype_info dtypes[] = {
    [KVK_F64] = {"f64", 0, 8},         [KVK_F32] = {"f32", 0, 4},
    [KVK_F16] = {"f16", 0, 2},         [KVK_BF16] = {"bf16", 0, 2},
    [KVK_F8_E4M3] = {"f8_e4m3", 0, 1}, [KVK_F8_E5M2] = {"f8_e5m2", 0, 1},
    [KVK_I8] = {"i8", 0, 1},           [KVK_I16] = {"i16", 0, 2},
    [KVK_I32] = {"i32", 0, 4},         [KVK_I64] = {"i64", 0, 8},
    [KVK_U8] = {"u8", 0, 1},           [KVK_U16] = {"u16", 0, 2},
    [KVK_U32] = {"u32", 0, 4},         [KVK_U64] = {"u64", 0, 8},
    [KVK_Q8_0] = {"q8_0", 5, 34},      [KVK_Q4_0] = {"q4_0", 5, 18},
};
enum {
    DTYPE_END = sizeof dtypes / sizeof *dtypes
};

/* Spelled out at compile time, because callers keep the pointers. */
#define ONE(digits) "ggml_" #digits
#define TEN(tens)                                                                                  \
    ONE(tens##0), ONE(tens##1), ONE(tens##2), ONE(tens##3), ONE(tens##4), ONE(tens##5),            \
        ONE(tens##6), ONE(tens##7), ONE(tens##8), ONE(tens##9)
static const char opaque_names[][sizeof "ggml_255"] = {
    TEN(),   TEN(1),  TEN(2),  TEN(3),  TEN(4),  TEN(5),  TEN(6),  TEN(7),  TEN(8),
    TEN(9),  TEN(10), TEN(11), TEN(12), TEN(13), TEN(14), TEN(15), TEN(16), TEN(17),
    TEN(18), TEN(19), TEN(20), TEN(21), TEN(22), TEN(23), TEN(24), TEN(25),
};

const char *kvk_dtype_name(kvk_dtype dtype)
{
    if (dtype < DTYPE_END)
        return dtypes[dtype].name;
    return KVK_IS_OPAQUE(dtype) ? opaque_names[dtype - KVK_OPAQUE(0)] : NULL;
}

kvk_status kvk_dtype_parse(const char *name, kvk_dtype *dtype)
{
    if (!name || !dtype)
        return kvk_fail(KVK_INVALID, "kvk_dtype_parse needs a name and a place for the dtype");
    for (kvk_dtype candidate = KVK_F64; candidate <= KVK_OPAQUE(255); candidate++) {
        const char *known = kvk_dtype_name(candidate);
        if (known && strcmp(known, name) == 0) {
            *dtype = candidate;
            return KVK_OK;
        }
    }
    return kvk_fail(KVK_INVALID,
                    "there is no dtype \"%s\"; use f64, f32, f16, bf16, f8_e4m3, f8_e5m2, i8, i16, "
                    "i32, i64, u8, u16, u32, u64, q8_0, q4_0, or ggml_0 to ggml_255",
                    name);
}

uint64_t kvk_dtype_bytes(kvk_dtype dtype, uint64_t count)
{
    if (dtype >= DTYPE_END)
        return KVK_IS_OPAQUE(dtype) ? count : 0;
    const dtype_info *info = &dtypes[dtype];
    uint64_t groups = count >> info->group_shift;
    uint64_t bytes = 0;
    if (groups << info->group_shift != count ||
        __builtin_mul_overflow(groups, info->group_bytes, &bytes))
        return 0;
    return bytes;
}
