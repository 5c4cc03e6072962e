#include "remote/manifest/hash.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#define OPENING "{\"sha256\":\"%s\",\"content\":"
#define CLOSING "}\n"

enum {
    OPENING_BYTES = sizeof OPENING - sizeof "%s" + sizeof(kvr_hex) - 1,
    CLOSING_BYTES = sizeof CLOSING - 1,
    MAX_VALUES = 1 << 20
};

static const char digits[] = "0123456789abcdef";

kvk_status kvr_hash_of(const void *data, size_t size, kvr_hash *hash)
{
    return SHA256(data, size, hash->bytes) ? KVK_OK : FAIL_MEMORY();
}

kvk_status kvr_hash_random(kvr_hash *hash)
{
    if (RAND_bytes(hash->bytes, sizeof hash->bytes) != 1)
        return FAIL(KVK_IO, "libcrypto has no random numbers; check its configuration");
    return KVK_OK;
}

kvk_status kvr_hash_with_key(const kvr_hash *key, kvr_hash *hash)
{
    const kvr_hash plain = *hash;
    return HMAC(EVP_sha256(), key, sizeof *key, plain.bytes, sizeof plain, hash->bytes, NULL)
               ? KVK_OK
               : FAIL_MEMORY();
}

void kvr_hex_write(const void *bytes, size_t size, char *text)
{
    for (const uint8_t *byte = bytes; size > 0; size--, byte++) {
        *text++ = digits[*byte >> 4U];
        *text++ = digits[*byte & 15U];
    }
    *text = '\0';
}

kvr_hex kvr_hex_of(const kvr_hash *hash)
{
    kvr_hex hex;
    kvr_hex_write(hash, sizeof *hash, hex.text);
    return hex;
}

bool kvr_hex_read(const char *text, void *bytes, size_t size)
{
    if (strspn(text, digits) != 2 * size || text[2 * size] != '\0')
        return false;
    for (uint8_t *byte = bytes; size > 0; size--, text += 2)
        *byte++ =
            (uint8_t)((strchr(digits, text[0]) - digits) * 16 + (strchr(digits, text[1]) - digits));
    return true;
}

static kvk_status opening_for(const char *content, size_t size, char opening[OPENING_BYTES + 1])
{
    kvr_hash hash;
    TRY(kvr_hash_of(content, size, &hash));
    (void)snprintf(opening, OPENING_BYTES + 1, OPENING, kvr_hex_of(&hash).text);
    return KVK_OK;
}

kvk_status kvr_seal(json_t *content, char **text, size_t *size)
{
    size_t inner = content ? json_dumpb(content, NULL, 0, JSON_COMPACT) : 0;
    *size = OPENING_BYTES + inner + CLOSING_BYTES;
    *text = inner > 0 ? malloc(*size) : NULL;
    bool dumped = *text && json_dumpb(content, *text + OPENING_BYTES, inner, JSON_COMPACT) == inner;
    json_decref(content);
    if (!dumped)
        return FAIL_MEMORY();
    char opening[OPENING_BYTES + 1];
    TRY(opening_for(*text + OPENING_BYTES, inner, opening));
    memcpy(*text, opening, OPENING_BYTES);
    memcpy(*text + OPENING_BYTES + inner, CLOSING, CLOSING_BYTES);
    return KVK_OK;
}

/* The tree of many tiny values would be 50 times as large as their text. */
static size_t count_values(const char *text, size_t size)
{
    size_t count = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '\\')
            i++;
        else if (text[i] == '"')
            quoted = !quoted;
        else
            count += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
    }
    return count;
}

kvk_status kvr_unseal(const char *text, size_t size, json_t **content)
{
    if (size <= OPENING_BYTES + CLOSING_BYTES)
        return FAIL(KVK_DAMAGED, "it is too short");
    size_t inner = size - OPENING_BYTES - CLOSING_BYTES;
    char opening[OPENING_BYTES + 1];
    TRY(opening_for(text + OPENING_BYTES, inner, opening));
    if (memcmp(text, opening, OPENING_BYTES) != 0 ||
        memcmp(text + size - CLOSING_BYTES, CLOSING, CLOSING_BYTES) != 0)
        return FAIL(KVK_DAMAGED, "it fails its checksum");
    if (count_values(text + OPENING_BYTES, inner) > MAX_VALUES)
        return FAIL(KVK_DAMAGED, "it has more than %d values", MAX_VALUES);
    json_error_t error;
    *content = json_loadb(text + OPENING_BYTES, inner, JSON_REJECT_DUPLICATES, &error);
    if (!*content && json_error_code(&error) == json_error_out_of_memory)
        return FAIL_MEMORY();
    return *content ? KVK_OK : FAIL(KVK_DAMAGED, "it is not JSON");
}

json_t *kvr_appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}
