#include "shape.h"

#include <stdlib.h>

/* Checking several tokens at once reads a head-major cache in runs. */
#define CHECKED_AT_ONCE 16

shape SMOLLM2 = {"SmolLM2-135M", 30, 3, 64};
shape LLAMA3 = {"Llama-3-8B", 32, 8, 128};

void tokens_fill(const shape *of, uint32_t session, int64_t first, size_t count, uint8_t *tokens)
{
    size_t words = token_bytes(of) / sizeof(uint64_t);
    uint64_t counter = ((uint64_t)session << 40U) + (uint64_t)first * words;
    for (size_t i = 0; i < count * words; i++) {
        uint64_t word = ++counter * 0x9E3779B97F4A7C15U;
        word = (word ^ word >> 32U) * 0xD6E8FEB86659FD93U;
        memcpy(tokens + i * sizeof word, &word, sizeof word);
    }
}

uint8_t *tokens_make(const shape *of, size_t count)
{
    uint8_t *tokens = allocate(count * token_bytes(of));
    tokens_fill(of, 0, 0, count, tokens);
    return tokens;
}

void cache_check(const shape *of, uint32_t session, kvk_range positions, const uint8_t *cache,
                 bool head_major)
{
    size_t count = (size_t)(positions.end - positions.begin);
    size_t size = head_major ? head_bytes(of) : token_bytes(of);
    uint8_t *expected = allocate(CHECKED_AT_ONCE * token_bytes(of));
    for (size_t done = 0; done < count; done += CHECKED_AT_ONCE) {
        size_t run = smaller(count - done, CHECKED_AT_ONCE);
        tokens_fill(of, session, positions.begin + (int64_t)done, run, expected);
        for (size_t line = 0; line < token_bytes(of) / size; line++)
            for (size_t i = 0; i < run; i++)
                if (memcmp(cache + (line * count + done + i) * size,
                           expected + i * token_bytes(of) + line * size, size) != 0)
                    die("token %zu came back with other bytes", done + i);
    }
    free(expected);
}
