#include "support/buffers.h"

#include "support/expect.h"
#include "support/pattern.h"

#include <stdlib.h>

static ptrdiff_t element_bytes(const kvk_tensor *tensor)
{
    return KVK_IS_OPAQUE(tensor->dtype) ? 0 : (ptrdiff_t)kvk_dtype_bytes(tensor->dtype, 1);
}

buffer buffer_new(const kvk_tensor *tensor, int64_t rows, arrangement form)
{
    ptrdiff_t heads = tensor->heads;
    ptrdiff_t row = (ptrdiff_t)kvk_row_bytes(tensor);
    ptrdiff_t head = row / heads;
    ptrdiff_t element = element_bytes(tensor);
    buffer made = {.tensor = tensor, .size = (size_t)(rows * row)};
    ptrdiff_t start = 0;

    if (form == TRANSPOSED && element) {
        made.token_stride = element;
        made.element_stride = rows * element;
        made.head_stride = rows * head;
    } else if (form == HEAD_MAJOR || form == TRANSPOSED) {
        made.token_stride = head;
        made.head_stride = rows * head;
    } else if (form == PADDED || form == SPARSE) {
        made.element_stride = form == SPARSE ? 2 * element : 0;
        made.head_stride = (made.element_stride ? 2 * head : head) + 3;
        made.token_stride = heads * made.head_stride + 5;
        start = 1;
        made.size = (size_t)(start + rows * made.token_stride);
    } else if (form == REVERSED && rows > 0) {
        made.token_stride = -row;
        made.head_stride = -head;
        start = rows * row - head;
    }
    made.memory = allocate(made.size);
    made.data = made.memory + start;
    return made;
}

static void scatter(const buffer *rows, uint8_t *to, const uint8_t *from)
{
    size_t head = kvk_row_bytes(rows->tensor) / rows->tensor->heads;
    size_t piece = rows->element_stride ? (size_t)element_bytes(rows->tensor) : head;
    for (ptrdiff_t h = 0; h < (ptrdiff_t)rows->tensor->heads; h++)
        for (ptrdiff_t e = 0; (size_t)e * piece < head; e++, from += piece)
            memcpy(to + h * rows->head_stride + e * rows->element_stride, from, piece);
}

void buffer_fill(const buffer *rows, int64_t index, uint32_t salt, const kvk_layer *layer,
                 int64_t position)
{
    size_t tensor = (size_t)(rows->tensor - layer->tensors);
    size_t size = kvk_row_bytes(rows->tensor);
    if (!rows->token_stride) {
        pattern_row(salt, layer, tensor, position, rows->data + (size_t)index * size);
        return;
    }
    uint8_t small[1024];
    uint8_t *packed = size <= sizeof small ? small : allocate(size);
    pattern_row(salt, layer, tensor, position, packed);
    scatter(rows, rows->data + index * rows->token_stride, packed);
    if (packed != small)
        free(packed);
}

kvk_input buffer_input(const buffer *rows)
{
    return (kvk_input){rows->data, rows->token_stride, rows->head_stride, rows->element_stride, 0};
}

kvk_output buffer_output(const buffer *rows)
{
    return (kvk_output){.data = rows->data,
                        .token_stride = rows->token_stride,
                        .head_stride = rows->head_stride,
                        .element_stride = rows->element_stride};
}
