#include "llama/cells.h"

#include "support/random.h"

#include <stdlib.h>

typedef struct reader {
    const uint8_t *at, *end;
} reader;

typedef struct cell {
    int32_t position;
    uint64_t hash;
} cell;

static const uint8_t *take(reader *in, size_t size)
{
    assert_that(size <= (size_t)(in->end - in->at), "the state ends early");
    in->at += size;
    return in->at - size;
}

static uint32_t take_u32(reader *in)
{
    uint32_t value;
    memcpy(&value, take(in, sizeof value), sizeof value);
    return value;
}

static void hash_next(reader *in, size_t size, uint64_t *hash)
{
    const uint8_t *bytes = take(in, size);
    uint64_t value = *hash;
    for (size_t i = 0; i < size; i++)
        value = value * 1000003 + bytes[i];
    *hash = value;
}

static void hash_tensor(reader *in, bool transposed, cell *cells, size_t count)
{
    take_u32(in);
    /* Rows have their size as a u64, whose upper half is where a transposed V has its width. */
    uint32_t size = take_u32(in);
    uint32_t width = take_u32(in);
    for (uint32_t column = 0; column < (transposed ? width : 1); column++)
        for (size_t i = 0; i < count; i++)
            hash_next(in, size, &cells[i].hash);
}

static uint64_t digest_stream(reader *in, architecture kind, int64_t first_seen)
{
    size_t count = take_u32(in);
    if (!count)
        return 0;
    cell *cells = allocate(count * sizeof *cells);
    for (size_t i = 0; i < count; i++) {
        cells[i].position = (int32_t)take_u32(in);
        assert_equal(take_u32(in), 1);
        hash_next(in, kind == QWEN2VL ? 8 : 0, &cells[i].hash);
        take(in, kind == QWEN2VL && LLAMA_STATE_SEQ_VERSION >= 3 ? 4 : 0); /* the token */
        take_u32(in);
    }
    bool transposed = take_u32(in);
    uint32_t layers = take_u32(in);
    take(in, LLAMA_STATE_SEQ_VERSION >= 4 ? 8 : 0); /* the rotation */
    for (uint32_t i = 0; i < (kind == DEEPSEEK2 ? layers : 2 * layers); i++)
        hash_tensor(in, transposed && i >= layers, cells, count);

    uint64_t sum = 0;
    for (size_t i = 0; i < count && layers; i++)
        if (cells[i].position >= first_seen)
            sum += mix(cells[i].hash, (uint64_t)cells[i].position);
    free(cells);
    return sum;
}

static uint64_t digest_cache(reader *in, architecture kind, int64_t first_seen)
{
    uint64_t sum = 0;
    for (uint32_t streams = take_u32(in); streams; streams--)
        sum += digest_stream(in, kind, first_seen);
    return sum;
}

static uint64_t digest_state(reader *in)
{
    uint64_t hash = 0;
    if (take_u32(in))
        hash_next(in, (size_t)(in->end - in->at), &hash);
    in->at = in->end;
    return hash;
}

uint64_t cells_digest(const engine *running, llama_seq_id sequence)
{
    size_t size = llama_state_seq_get_size(running->context, sequence);
    uint8_t *state = allocate(size);
    assert_equal(llama_state_seq_get_data(running->context, state, size, sequence), size);
    reader in = {state, state + size};
    take(&in, 8);

    architecture kind = running->architecture;
    uint64_t sum = 0;
    if (kind < ATTENDING)
        sum += digest_cache(&in, kind, 0);
    if (kind == GEMMA3 || kind == LFM2)
        sum += digest_cache(&in, kind, engine_position(running, sequence) - WINDOW + 1);
    if (kind >= STATELESS)
        sum += digest_state(&in);
    assert_that(in.at == in.end, "the state has bytes left over");
    free(state);
    return sum;
}

bool cells_are_empty(const engine *running, llama_seq_id sequence)
{
    return engine_position(running, sequence) == 0 && cells_digest(running, sequence) == 0;
}
