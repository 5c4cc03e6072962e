/* How a lane's rows are cut into blocks and records.
 *
 * A record holds a run of rows for one part of a lane's layers. These choices
 * affect only speed and space: a reader takes whatever sizes it finds. */
#ifndef KVK_CORE_GEOMETRY_H
#define KVK_CORE_GEOMETRY_H

#include "core/shape.h"

/* Records of about one size keep LMDB's free space usable. */
#define RECORD_TARGET ((uint64_t)128 << 10)
#define BLOCK_TARGET ((uint64_t)16 << 20)
/* A run of at least this many bytes gets blocks of its own, laid out for reading. */
#define BULK_THRESHOLD ((uint64_t)2 << 20)

/* The layers that share a record. */
typedef struct part {
    uint16_t number;
    const slot *slots;
    size_t count;
} part;

size_t part_count(const lane *of, uint64_t part_layers);
part part_of(const lane *of, uint64_t part_layers, size_t number);

/* A record is a row count, a checksum for each layer, then each tensor's rows, padded to 8. */
static inline size_t tensor_section_bytes(const slot *of, size_t tensor, int64_t rows)
{
    return (of->row_bytes[tensor] * (uint64_t)rows + 7) & ~(uint64_t)7;
}

static inline size_t layer_section_bytes(const slot *of, int64_t rows)
{
    size_t bytes = 0;
    for (size_t t = 0; t < of->layer->tensor_count; t++)
        bytes += tensor_section_bytes(of, t, rows);
    return bytes;
}

static inline size_t record_prefix_bytes(const part *of)
{
    return (1 + of->count) * sizeof(uint64_t);
}

size_t record_bytes(const part *of, int64_t rows);

typedef struct geometry {
    uint64_t part_layers;
    int64_t pack;        /* the fewest rows that use their pages well */
    int64_t record_rows; /* the most in a record */
    int64_t block_rows;  /* the most in a block */
} geometry;

/* For a tail, which grows by a few tokens at a time: all layers side by side.
 * `window` is the call's; the lane's own is taken into account. */
geometry geometry_of_tail(const lane *of, int64_t window, size_t page_size);

/* For `rows` that arrive at once: long runs of few layers. */
geometry geometry_of_bulk(const lane *of, int64_t rows, int64_t window, size_t page_size);

#endif
