#include "core/hash.h"

#include "core/numeric/vector.h"

#include <sha2.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes(const void *bytes, size_t size)
{
    bool long_enough = size > XXH3_MIDSIZE_MAX;
    return long_enough && vector_available() ? vector_hash(bytes, size) : XXH3_64bits(bytes, size);
}

/* Little-endian, because digests travel between machines. */
static void digest_number(SHA2_CTX *context, uint64_t number, size_t size)
{
    uint8_t bytes[sizeof number];
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(number >> (8 * i));
    SHA256Update(context, bytes, size);
}

uint64_t hash_key(const void *bytes, size_t size)
{
    return hash_bytes(bytes, size);
}

void digest_extend(uint8_t digest[KVK_DIGEST_BYTES], int32_t id, const kvk_span *span)
{
    SHA2_CTX context;
    SHA256Init(&context);
    SHA256Update(&context, digest, KVK_DIGEST_BYTES);
    digest_number(&context, (uint32_t)id, sizeof id);
    if (span) {
        digest_number(&context, (uint64_t)(span->positions.end - span->positions.begin), 8);
        SHA256Update(&context, span->digest, KVK_DIGEST_BYTES);
    }
    SHA256Final(digest, &context);
}

void kvk_history_extend(kvk_history *history, const int32_t *ids, size_t count,
                        const kvk_span *spans, size_t span_count)
{
    size_t next = 0;
    for (size_t i = 0; i < count; i++, history->digest_end++) {
        while (next < span_count && spans[next].positions.begin < history->digest_end)
            next++;
        bool starts = next < span_count && spans[next].positions.begin == history->digest_end;
        digest_extend(history->digest, ids[i], starts ? &spans[next] : NULL);
    }
}
