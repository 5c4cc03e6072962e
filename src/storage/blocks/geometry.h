/* How a lane's rows are cut into blocks and records.
 *
 * A record holds a run of rows for one group of a lane's layers. These choices
 * affect only speed and space: a reader takes whatever sizes it finds. */
#ifndef KVK_STORAGE_BLOCKS_GEOMETRY_H
#define KVK_STORAGE_BLOCKS_GEOMETRY_H

#include "core/shape.h"

/* LMDB gives a large value a contiguous run of pages, so every further size of record leaves more
 * holes in the file that nothing fits. A lane therefore has two sizes: its tail's, and this. */
#define RECORD_TARGET ((uint64_t)128 << 10U)
#define BLOCK_TARGET ((uint64_t)16 << 20U)
/* Evicted rows stay until their whole record can go, so a record spans little of a window. */
#define RECORDS_PER_WINDOW 64

/* The layers that share a record. */
typedef struct layer_group {
    uint16_t number;
    const lane_layer *layers;
    size_t count;
} layer_group;

size_t group_count(const session_lane *lane, uint64_t group_layers);
layer_group group_of(const session_lane *lane, uint64_t group_layers, size_t number);

/* A record is a row count, a checksum for each layer, then each tensor's rows, padded to 8. */
static inline size_t tensor_section_bytes(const lane_layer *member, size_t tensor, int64_t rows)
{
    return (member->row_bytes[tensor] * (uint64_t)rows + 7) & ~(uint64_t)7;
}

static inline size_t layer_section_bytes(const lane_layer *member, int64_t rows)
{
    size_t bytes = 0;
    for (size_t t = 0; t < member->layer->tensor_count; t++)
        bytes += tensor_section_bytes(member, t, rows);
    return bytes;
}

static inline size_t record_prefix_bytes(const layer_group *group)
{
    return (1 + group->count) * sizeof(uint64_t);
}

size_t record_bytes(const layer_group *group, int64_t rows);

typedef struct geometry {
    uint64_t group_layers;
    int64_t record_rows;
    int64_t block_rows; /* the most in a block */
} geometry;

/* For rows that come a few at a time: layers side by side, and the fewest rows that use their
 * pages well. */
geometry geometry_of_tail(const session_lane *lane, size_t page_size);

/* For `rows` that arrive at once: records of the target size, with as many rows of as few layers
 * as `window`, or the lane's own, allows. False if the rows are too few, or no such record fits. */
bool geometry_of_bulk(const session_lane *lane, int64_t rows, int64_t window, size_t page_size,
                      geometry *found);

/* For a state tensor, whose rows are bytes. */
geometry geometry_of_state(size_t page_size);

#endif
