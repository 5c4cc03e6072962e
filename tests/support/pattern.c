#include "support/pattern.h"

#include "support/random.h"

typedef enum stream {
    ROWS,
    STATE,
    IDS,
    COORDS,
    SPANS
} stream;

static uint64_t seed_of(uint32_t salt, stream kind, uint64_t index, int64_t position)
{
    return mix(mix(mix(salt, kind), index), (uint64_t)position);
}

static uint8_t byte_at(uint64_t seed, uint64_t offset)
{
    uint64_t word = mix(seed, offset / 8);
    return ((const uint8_t *)&word)[offset % 8];
}

static void fill(uint64_t seed, uint64_t offset, uint64_t end, uint8_t *out)
{
    for (; offset < end && offset % 8; offset++)
        *out++ = byte_at(seed, offset);
    for (; offset + 8 <= end; offset += 8, out += 8) {
        uint64_t word = mix(seed, offset / 8);
        memcpy(out, &word, 8);
    }
    for (; offset < end; offset++)
        *out++ = byte_at(seed, offset);
}

void pattern_row(uint32_t salt, const kvk_layer *layer, size_t tensor, int64_t position, void *row)
{
    uint64_t seed = seed_of(salt, ROWS, mix(layer->number, tensor), position);
    fill(seed, 0, kvk_row_bytes(&layer->tensors[tensor]), row);
}

void pattern_state(uint32_t salt, size_t index, int64_t taken_at, kvk_range bytes, void *out)
{
    fill(seed_of(salt, STATE, index, taken_at), (uint64_t)bytes.begin, (uint64_t)bytes.end, out);
}

int32_t pattern_id(uint32_t salt, int64_t position)
{
    return (int32_t)(seed_of(salt, IDS, 0, position) >> 33);
}

int32_t pattern_coord(uint32_t salt, int64_t position, uint32_t axis)
{
    return (int32_t)(seed_of(salt, COORDS, axis, position) >> 33) - (1 << 30);
}

kvk_span pattern_span(uint32_t salt, int64_t begin, int64_t end)
{
    kvk_span span = {.positions = {begin, end}};
    fill(seed_of(salt, SPANS, 0, begin), 0, sizeof span.digest, span.digest);
    return span;
}
