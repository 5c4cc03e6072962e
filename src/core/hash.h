/* The checksum of stored bytes, and the digest of a session's token ids. */
#ifndef KVK_CORE_HASH_H
#define KVK_CORE_HASH_H

#include "kvkeep.h"

/* XXH3, 64 bits, with no seed. */
uint64_t hash_bytes(const void *bytes, size_t size);

/* The same as a key for tables in memory. The fuzzers replace checksums, but not this. */
uint64_t hash_key(const void *bytes, size_t size);

/* Takes one more token into a digest, which starts as zeros. `span` is the span
 * that begins at this token, or NULL. */
void digest_extend(uint8_t digest[KVK_DIGEST_BYTES], int32_t id, const kvk_span *span);

#endif
