#include "core/numeric/grid.h"

grid grid_of(const kvk_tensor *tensor, uint64_t row_bytes, ptrdiff_t token, ptrdiff_t head,
             ptrdiff_t element)
{
    grid result = {token != 0 ? token : (ptrdiff_t)row_bytes, 0, 0, 1, row_bytes, row_bytes};
    if (head == 0 && element == 0)
        return result;
    size_t head_bytes = row_bytes / tensor->heads;
    size_t element_bytes = element != 0 ? head_bytes / tensor->head_size : 0;
    bool whole_heads = element == (ptrdiff_t)element_bytes;
    result.head = head != 0 ? head : (ptrdiff_t)head_bytes;
    /* Whole heads that lie side by side are copied as one. */
    if (whole_heads && result.head == (ptrdiff_t)head_bytes)
        return result;
    result.heads = tensor->heads;
    result.head_bytes = head_bytes;
    result.element = element;
    result.element_bytes = whole_heads ? head_bytes : element_bytes;
    return result;
}

kvk_status grid_check(const kvk_tensor *tensor, ptrdiff_t element)
{
    if (element != 0 && kvk_dtype_bytes(tensor->dtype, 1) == 0)
        return FAIL(KVK_INVALID, "\"%s\" is %s, which is quantised and takes no element_stride",
                    tensor->name, kvk_dtype_name(tensor->dtype));
    return KVK_OK;
}

static inline void copy_each(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from,
                             ptrdiff_t from_stride, size_t size, size_t count)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, size);
}

/* Constant sizes let the compiler turn each memcpy into a move. */
static void copy_pieces(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from,
                        ptrdiff_t from_stride, size_t size, size_t count)
{
    if (to_stride == (ptrdiff_t)size && from_stride == (ptrdiff_t)size)
        memcpy(to, from, size * count);
    else if (size == 2)
        copy_each(to, to_stride, from, from_stride, 2, count);
    else if (size == 4)
        copy_each(to, to_stride, from, from_stride, 4, count);
    else
        copy_each(to, to_stride, from, from_stride, size, count);
}

/* Whether each element's tokens lie side by side, in a size that the vector code transposes. */
static bool transposes(const grid *layout)
{
    size_t size = layout->element_bytes;
    return layout->token == (ptrdiff_t)size && size < layout->head_bytes &&
           (size == 2 || size == 4) && vector_available();
}

static void gather_transposed(const grid *layout, const uint8_t *from, uint8_t *packed, size_t rows)
{
    band elements;
    size_t size = elements.size = layout->element_bytes;
    elements.within = 0;
    elements.items = rows;
    ptrdiff_t row_bytes = (ptrdiff_t)(layout->heads * layout->head_bytes);
    for (size_t h = 0; h < layout->heads; h++) {
        ptrdiff_t offset = (ptrdiff_t)h * layout->head;
        elements.count = 0;
        for (size_t end = size; end <= layout->head_bytes; end += size, offset += layout->element) {
            elements.arrays[elements.count++] = from + offset;
            if (end % VECTOR_CACHE_LINE != 0 && end < layout->head_bytes)
                continue;
            vector_transpose(packed, row_bytes, &elements, NULL);
            packed += elements.count * size;
            elements.count = 0;
        }
    }
}

void grid_gather(const grid *layout, const uint8_t *from, uint8_t *packed, size_t rows)
{
    if (transposes(layout)) {
        gather_transposed(layout, from, packed, rows);
        return;
    }
    ptrdiff_t row_bytes = (ptrdiff_t)(layout->heads * layout->head_bytes);
    for (size_t h = 0; h < layout->heads; h++) {
        ptrdiff_t offset = (ptrdiff_t)h * layout->head;
        for (size_t at = 0; at < layout->head_bytes; at += layout->element_bytes) {
            copy_pieces(packed + h * layout->head_bytes + at, row_bytes, from + offset,
                        layout->token, layout->element_bytes, rows);
            offset += layout->element;
        }
    }
}

/* Fills one line of the destination: the piece at `within` of every row. */
static void scatter_line(const grid *layout, const packed_rows *runs, size_t count, size_t within,
                         uint8_t *to, vector_sum *sum)
{
    size_t size = layout->element_bytes, row_bytes = layout->heads * layout->head_bytes;
    /* Streaming a part of a cache line is slow. */
    size_t unit = layout->token == (ptrdiff_t)size ? VECTOR_STREAM_UNIT : VECTOR_CACHE_LINE;
    if (sum && (((uintptr_t)to | size | (size_t)layout->token) & (unit - 1)) == 0) {
        vector_stream(to, runs, count, (line){row_bytes, within, size, layout->token}, sum);
        return;
    }
    ptrdiff_t offset = 0;
    for (const packed_rows *run = runs; run < runs + count; run++) {
        copy_pieces(to + offset, layout->token, run->data + within, (ptrdiff_t)row_bytes, size,
                    run->rows);
        offset += (ptrdiff_t)run->rows * layout->token;
    }
}

/* Takes the rows in bands that end where the destination's cache lines do. */
static void scatter_transposed(const grid *layout, const packed_rows *runs, size_t count,
                               uint8_t *to, vector_sum *sum)
{
    band rows;
    size_t size = rows.size = layout->element_bytes, row_bytes = layout->heads * layout->head_bytes;
    rows.items = layout->head_bytes / size;
    size_t left = 0, row = 0, in_line = VECTOR_CACHE_LINE / size;
    for (size_t i = 0; i < count; i++)
        left += runs[i].rows;
    for (; left > 0; left -= rows.count, to += rows.count * size) {
        size_t to_line_end = -(uintptr_t)to % VECTOR_CACHE_LINE / size;
        rows.count = to_line_end > 0 ? to_line_end : BAND_ARRAYS;
        if (left < rows.count)
            rows.count = left < in_line ? left : left - left % in_line;
        for (size_t i = 0; i < rows.count; i++) {
            for (; row == runs->rows; row = 0)
                runs++;
            rows.arrays[i] = runs->data + row++ * row_bytes;
        }
        for (size_t h = 0; h < layout->heads; h++) {
            rows.within = h * layout->head_bytes;
            vector_transpose(to + (ptrdiff_t)h * layout->head, layout->element, &rows, sum);
        }
    }
}

void grid_scatter(const grid *layout, const packed_rows *runs, size_t count, uint8_t *to,
                  vector_sum *sum)
{
    sum = vector_available() ? sum : NULL;
    if (transposes(layout)) {
        scatter_transposed(layout, runs, count, to, sum);
        return;
    }
    for (size_t h = 0; h < layout->heads; h++) {
        ptrdiff_t offset = (ptrdiff_t)h * layout->head;
        for (size_t at = 0; at < layout->head_bytes; at += layout->element_bytes) {
            scatter_line(layout, runs, count, h * layout->head_bytes + at, to + offset, sum);
            offset += layout->element;
        }
    }
}

void grid_approach(const grid *layout, const uint8_t *to, size_t rows)
{
    const ptrdiff_t page = 4096;
    bool across = transposes(layout);
    ptrdiff_t stride = across ? layout->element : layout->token;
    size_t pieces = across ? layout->head_bytes / layout->element_bytes : rows;
    size_t piece_bytes = layout->element_bytes * (across ? rows : 1);
    ptrdiff_t last = stride * (ptrdiff_t)(pieces - 1) + (ptrdiff_t)piece_bytes - 1;
    ptrdiff_t together = layout->head > 0 && layout->head < page ? page / layout->head : 1;
    for (ptrdiff_t h = (ptrdiff_t)layout->heads - 1; h >= 0; h -= together)
        for (ptrdiff_t at = last; at >= 0; at -= stride > page ? stride : page)
            __builtin_prefetch(to + h * layout->head + at);
}

void grid_finish(void)
{
    if (vector_available())
        vector_fence();
}
