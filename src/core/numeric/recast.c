#include "core/numeric/recast.h"

#include "core/numeric/numbers.h"

kvk_status recast_check(const kvk_tensor *tensor, const kvk_output *to)
{
    if (to->dtype > KVK_BF16)
        return FAIL(KVK_INVALID, "\"%s\" can be read as it is stored, or as f64, f32, f16 or bf16",
                    tensor->name);
    if (KVK_IS_OPAQUE(tensor->dtype))
        return FAIL(KVK_UNSUPPORTED,
                    "\"%s\" is %s, which is opaque to kvkeep; read its bytes as they are",
                    tensor->name, kvk_dtype_name(tensor->dtype));
    return KVK_OK;
}

/* Converts elements that go evenly spaced into the output, and returns where they ended. */
static const uint8_t *recast_line(kvk_dtype stored, const uint8_t *from, size_t count,
                                  const kvk_output *as, uint8_t *to)
{
    size_t size = (size_t)kvk_dtype_bytes(as->dtype, 1);
    bool packed = as->element_stride == (ptrdiff_t)size;
    grid spaced = {as->element_stride, 0, 0, 1, size, size};
    uint8_t run[FLOAT_RUN * sizeof(double)];
    for (size_t first = 0; first < count; first += FLOAT_RUN) {
        size_t step = count - first < FLOAT_RUN ? count - first : FLOAT_RUN;
        uint8_t *place = to + (ptrdiff_t)first * as->element_stride;
        numbers_recast(stored, from, step, as->dtype, packed ? place : run);
        if (!packed)
            grid_scatter(&spaced, &(packed_rows){run, step}, 1, place, NULL);
        from += kvk_dtype_bytes(stored, step);
    }
    return from;
}

void recast_scatter(const kvk_tensor *tensor, const packed_rows *runs, size_t count,
                    const kvk_output *to, int64_t row)
{
    ptrdiff_t size = (ptrdiff_t)kvk_dtype_bytes(to->dtype, 1);
    ptrdiff_t heads = tensor->heads, length = tensor->head_size;
    kvk_output as = *to;
    as.element_stride = to->element_stride != 0 ? to->element_stride : size;
    as.head_stride = to->head_stride != 0 ? to->head_stride : length * size;
    as.token_stride = to->token_stride != 0 ? to->token_stride : heads * length * size;
    if (as.head_stride == length * as.element_stride) {
        length *= heads;
        heads = 1;
    }
    for (const packed_rows *run = runs; run < runs + count; run++) {
        const uint8_t *from = run->data;
        for (size_t i = 0; i < run->rows; i++, row++)
            for (ptrdiff_t h = 0; h < heads; h++)
                from = recast_line(tensor->dtype, from, (size_t)length, &as,
                                   (uint8_t *)as.data + row * as.token_stride + h * as.head_stride);
    }
}
