/* The names of objects, and JSON that carries its own checksum. */
#ifndef KVR_REMOTE_MANIFEST_HASH_H
#define KVR_REMOTE_MANIFEST_HASH_H

#include "base/sizes.h"

#include <jansson.h>

typedef struct kvr_hash {
    uint8_t bytes[KVK_DIGEST_BYTES];
} kvr_hash;

typedef struct kvr_hex {
    char text[2 * KVK_DIGEST_BYTES + 1];
} kvr_hex;

kvk_status kvr_hash_of(const void *data, size_t size, kvr_hash *hash);

kvk_status kvr_hash_random(kvr_hash *hash);

/* Replaces a hash by its HMAC. */
kvk_status kvr_hash_with_key(const kvr_hash *key, kvr_hash *hash);

static inline bool same_hash(const kvr_hash *a, const kvr_hash *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* `text` has room for 2 * size + 1 bytes. */
void kvr_hex_write(const void *bytes, size_t size, char *text);
kvr_hex kvr_hex_of(const kvr_hash *hash);

/* False unless `text` is just `size` bytes in lower-case hexadecimal. */
bool kvr_hex_read(const char *text, void *bytes, size_t size);

/* Takes over `content`, which is NULL if memory ran out. The caller frees *text. */
kvk_status kvr_seal(json_t *content, char **text, size_t *size);

/* KVK_DAMAGED gives the cause alone. */
kvk_status kvr_unseal(const char *text, size_t size, json_t **content);

/* Takes over both, and returns the array; or NULL, if either is NULL or memory runs out. */
json_t *kvr_appended(json_t *array, json_t *item);

#endif
