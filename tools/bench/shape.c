#include "shape.h"

const shape SMOLLM2 = {"SmolLM2-135M", 30, 3, 64};
const shape LLAMA3 = {"Llama-3-8B", 32, 8, 128};

uint8_t *tokens_make(const shape *of, size_t count)
{
    size_t words = (count * token_bytes(of) + 7) / 8;
    uint64_t *tokens = allocate(words * 8);
    uint64_t state = 1;
    for (size_t i = 0; i < words; i++)
        tokens[i] = random_next(&state);
    return (uint8_t *)tokens;
}

void cache_check(const shape *of, const uint8_t *cache, const uint8_t *tokens, size_t count)
{
    size_t size = head_bytes(of);
    for (size_t line = 0; line < tensor_count(of) * of->heads; line++)
        for (size_t token = 0; token < count; token++)
            if (memcmp(cache + (line * count + token) * size,
                       tokens + token * token_bytes(of) + line * size, size) != 0)
                die("token %zu came back with other bytes", token);
}

void cache_fill(const shape *of, uint8_t *cache, size_t capacity, size_t first,
                const uint8_t *tokens, size_t count)
{
    size_t size = head_bytes(of);
    for (size_t line = 0; line < tensor_count(of) * of->heads; line++)
        for (size_t token = 0; token < count; token++)
            memcpy(cache + (line * capacity + first + token) * size,
                   tokens + token * token_bytes(of) + line * size, size);
}
