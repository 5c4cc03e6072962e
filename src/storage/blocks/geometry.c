#include "storage/blocks/geometry.h"

#include "base/ranges.h"

/* What LMDB puts before a large value: 16 bytes in 0.9, and 24 in 1.0. */
#define PAGE_HEADER 24
#define FILL_PERCENT 92
/* Fewer bytes are not worth a block of their own. */
#define BULK_THRESHOLD ((uint64_t)1 << 20U)

size_t group_count(const session_lane *lane, uint64_t group_layers)
{
    return (lane->layer_count + group_layers - 1) / group_layers;
}

layer_group group_of(const session_lane *lane, uint64_t group_layers, size_t number)
{
    size_t first = number * group_layers;
    size_t rest = lane->layer_count - first;
    return (layer_group){(uint16_t)number, lane->layers + first,
                         rest < group_layers ? rest : group_layers};
}

size_t record_bytes(const layer_group *group, int64_t rows)
{
    size_t bytes = record_prefix_bytes(group);
    for (size_t i = 0; i < group->count; i++)
        bytes += layer_section_bytes(&group->layers[i], rows);
    return bytes;
}

/* The rows of `layers` layers that fit `room` bytes of pages, if they use them well; or 0. */
static int64_t rows_that_fill(uint64_t room, uint64_t row_bytes, uint64_t layers)
{
    uint64_t overhead = PAGE_HEADER + (1 + layers) * sizeof(uint64_t);
    uint64_t rows = room > overhead ? (room - overhead) / row_bytes : 0;
    return rows * row_bytes * 100 >= room * FILL_PERCENT ? (int64_t)rows : 0;
}

static uint64_t group_row_bytes(const session_lane *lane, uint64_t group_layers)
{
    return group_layers == lane->layer_count ? lane->bytes : lane->widest * group_layers;
}

static geometry geometry_with(const session_lane *lane, uint64_t group_layers, int64_t record_rows)
{
    int64_t records = (int64_t)(BLOCK_TARGET / lane->bytes) / record_rows;
    return (geometry){group_layers, record_rows, max64(records, 1) * record_rows};
}

geometry geometry_of_tail(const session_lane *lane, size_t page_size)
{
    if (lane->bytes > RECORD_TARGET) {
        uint64_t most = lane->widest < RECORD_TARGET ? RECORD_TARGET / lane->widest : 1;
        int64_t groups = max64((int64_t)group_count(lane, most), 1);
        return geometry_with(lane, group_count(lane, (uint64_t)groups), 1);
    }
    int64_t rows = 0;
    for (uint64_t room = (lane->bytes / page_size + 1) * page_size;
         rows == 0 && room <= RECORD_TARGET; room += page_size)
        rows = rows_that_fill(room, lane->bytes, lane->layer_count);
    return geometry_with(lane, lane->layer_count, max64(rows, 1));
}

bool geometry_of_bulk(const session_lane *lane, int64_t rows, int64_t window, size_t page_size,
                      geometry *found)
{
    if (rows < 2 || (uint64_t)rows * lane->bytes < BULK_THRESHOLD)
        return false;
    const kvk_layer *layer = lane->layers[0].layer;
    int64_t most = (layer->sliding ? min64(window, layer->window) : window) / RECORDS_PER_WINDOW;
    most = min64(min64(most, rows), (int64_t)(BLOCK_TARGET / lane->bytes));
    for (uint64_t layers = 1; layers <= lane->layer_count; layers++) {
        int64_t fit =
            rows_that_fill(RECORD_TARGET + page_size, group_row_bytes(lane, layers), layers);
        if (lane->layer_count % layers == 0 && fit > 0 && fit <= most) {
            *found = geometry_with(lane, layers, fit);
            return true;
        }
    }
    return false;
}

geometry geometry_of_state(size_t page_size)
{
    const session_lane bytes = {.bytes = 1};
    return geometry_with(&bytes, 1, max64(rows_that_fill(RECORD_TARGET + page_size, 1, 1), 1));
}
