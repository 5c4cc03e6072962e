/* One tensor's rows in memory, in each of the forms that strides can describe. */
#ifndef TESTS_BUFFERS_H
#define TESTS_BUFFERS_H

#include <kvkeep.h>

typedef enum arrangement {
    TOKEN_MAJOR, /* packed, with every stride left at 0 */
    HEAD_MAJOR,
    TRANSPOSED,
    PADDED,   /* at an odd address, with odd gaps after each head and each token */
    SPARSE,   /* a gap after each element too */
    REVERSED, /* negative strides: the last token and the last head come first */
    ARRANGEMENTS
} arrangement;

/* `memory` has no slack, so that a sanitizer sees any overrun. Free it with free(). */
typedef struct buffer {
    uint8_t *memory;
    size_t size;
    uint8_t *data;
    ptrdiff_t token_stride, head_stride, element_stride;
    const kvk_tensor *tensor;
} buffer;

/* Quantised and opaque heads stay in one piece, whatever the form. */
buffer buffer_new(const kvk_tensor *tensor, int64_t rows, arrangement form);

/* Fills row `index` with what pattern_row() gives for the other arguments. */
void buffer_fill(const buffer *rows, int64_t index, uint32_t salt, const kvk_layer *layer,
                 int64_t position);

kvk_input buffer_input(const buffer *rows);
kvk_output buffer_output(const buffer *rows);

#endif
