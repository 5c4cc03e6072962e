#include "core/geometry.h"

#include "core/ranges.h"

/* What LMDB puts before a large value: 16 bytes in 0.9, and 24 in 1.0. */
#define PAGE_HEADER 24
/* Evicted rows stay until their whole record can go, so a record spans little of a window. */
#define RECORDS_PER_WINDOW 32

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

/* The rows of `row_bytes` in the shortest run of pages that they fill to 93%. */
static int64_t rows_that_fill_pages(uint64_t row_bytes, uint64_t layers, uint64_t page_size)
{
    uint64_t overhead = PAGE_HEADER + (1 + layers) * sizeof(uint64_t);
    for (uint64_t room = page_size; room <= RECORD_TARGET; room += page_size) {
        if (room < overhead + row_bytes)
            continue;
        uint64_t rows = (room - overhead) / row_bytes;
        if (rows * row_bytes * 100 >= room * 93)
            return (int64_t)rows;
    }
    return max64((int64_t)(RECORD_TARGET / row_bytes), 1);
}

/* As many layers as fit a record of `rows`, spread evenly over the parts. */
static uint64_t layers_that_fit(const lane *of, int64_t rows)
{
    if (of->bytes * (uint64_t)rows <= RECORD_TARGET)
        return of->slot_count;
    uint64_t most = (uint64_t)max64((int64_t)(RECORD_TARGET / (of->widest * (uint64_t)rows)), 1);
    size_t parts = part_count(of, most);
    return (of->slot_count + parts - 1) / parts;
}

static int64_t rows_allowed_by_window(const lane *of, int64_t window)
{
    const kvk_layer *layer = of->slots[0].layer;
    return max64((layer->sliding ? min64(window, layer->window) : window) / RECORDS_PER_WINDOW, 1);
}

static geometry geometry_with(const lane *of, uint64_t part_layers, int64_t most_rows,
                              size_t page_size)
{
    uint64_t row_bytes = part_layers == of->slot_count ? of->bytes : of->widest * part_layers;
    geometry made = {.part_layers = part_layers};
    made.pack = rows_that_fill_pages(row_bytes, part_layers, page_size);
    int64_t rows = min64(most_rows, (int64_t)(RECORD_TARGET / row_bytes));
    /* Only a long record can afford to waste most of its last page. */
    bool long_record = (uint64_t)rows * row_bytes >= 16 * page_size;
    made.record_rows = long_record ? rows : max64(rows - rows % made.pack, made.pack);
    int64_t records = (int64_t)(BLOCK_TARGET / of->bytes) / made.record_rows;
    made.block_rows = max64(records, 1) * made.record_rows;
    return made;
}

geometry geometry_of_tail(const lane *of, int64_t window, size_t page_size)
{
    return geometry_with(of, layers_that_fit(of, 1), rows_allowed_by_window(of, window), page_size);
}

geometry geometry_of_bulk(const lane *of, int64_t rows, int64_t window, size_t page_size)
{
    int64_t most = min64(rows, rows_allowed_by_window(of, window));
    most = min64(most, max64((int64_t)(RECORD_TARGET / of->widest), 1));
    most = min64(most, max64((int64_t)(BLOCK_TARGET / of->bytes), 1));
    return geometry_with(of, layers_that_fit(of, most), most, page_size);
}
