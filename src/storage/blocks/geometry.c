#include "storage/blocks/geometry.h"

#include "base/ranges.h"

/* What LMDB puts before a large value: 16 bytes in 0.9, and 24 in 1.0. */
#define PAGE_HEADER 24
#define FILL_PERCENT 92
/* Fewer bytes are not worth a block of their own. */
#define BULK_THRESHOLD ((uint64_t)1 << 20U)

size_t part_count(const lane *of, uint64_t part_layers)
{
    return (of->slot_count + part_layers - 1) / part_layers;
}

part part_of(const lane *of, uint64_t part_layers, size_t number)
{
    size_t first = number * part_layers;
    size_t rest = of->slot_count - first;
    return (part){(uint16_t)number, of->slots + first, rest < part_layers ? rest : part_layers};
}

size_t record_bytes(const part *of, int64_t rows)
{
    size_t bytes = record_prefix_bytes(of);
    for (size_t i = 0; i < of->count; i++)
        bytes += layer_section_bytes(&of->slots[i], rows);
    return bytes;
}

/* The rows of `layers` layers that fit `room` bytes of pages, if they use them well; or 0. */
static int64_t rows_that_fill(uint64_t room, uint64_t row_bytes, uint64_t layers)
{
    uint64_t overhead = PAGE_HEADER + (1 + layers) * sizeof(uint64_t);
    uint64_t rows = room > overhead ? (room - overhead) / row_bytes : 0;
    return rows * row_bytes * 100 >= room * FILL_PERCENT ? (int64_t)rows : 0;
}

static uint64_t part_row_bytes(const lane *of, uint64_t part_layers)
{
    return part_layers == of->slot_count ? of->bytes : of->widest * part_layers;
}

static geometry geometry_with(const lane *of, uint64_t part_layers, int64_t record_rows)
{
    int64_t records = (int64_t)(BLOCK_TARGET / of->bytes) / record_rows;
    return (geometry){part_layers, record_rows, max64(records, 1) * record_rows};
}

geometry geometry_of_tail(const lane *of, size_t page_size)
{
    if (of->bytes > RECORD_TARGET) {
        uint64_t most = of->widest < RECORD_TARGET ? RECORD_TARGET / of->widest : 1;
        int64_t parts = max64((int64_t)part_count(of, most), 1);
        return geometry_with(of, part_count(of, (uint64_t)parts), 1);
    }
    int64_t rows = 0;
    for (uint64_t room = (of->bytes / page_size + 1) * page_size;
         rows == 0 && room <= RECORD_TARGET; room += page_size)
        rows = rows_that_fill(room, of->bytes, of->slot_count);
    return geometry_with(of, of->slot_count, max64(rows, 1));
}

bool geometry_of_bulk(const lane *of, int64_t rows, int64_t window, size_t page_size,
                      geometry *found)
{
    if (rows < 2 || (uint64_t)rows * of->bytes < BULK_THRESHOLD)
        return false;
    const kvk_layer *layer = of->slots[0].layer;
    int64_t most = (layer->sliding ? min64(window, layer->window) : window) / RECORDS_PER_WINDOW;
    most = min64(min64(most, rows), (int64_t)(BLOCK_TARGET / of->bytes));
    for (uint64_t layers = 1; layers <= of->slot_count; layers++) {
        int64_t fit = rows_that_fill(RECORD_TARGET + page_size, part_row_bytes(of, layers), layers);
        if (of->slot_count % layers == 0 && fit > 0 && fit <= most) {
            *found = geometry_with(of, layers, fit);
            return true;
        }
    }
    return false;
}

geometry geometry_of_state(size_t page_size)
{
    const lane bytes = {.bytes = 1};
    return geometry_with(&bytes, 1, max64(rows_that_fill(RECORD_TARGET + page_size, 1, 1), 1));
}
