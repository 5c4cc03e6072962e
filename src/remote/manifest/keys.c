/* A session's key is its name in hexadecimal, so that any name works. */
#include "remote/bucket.h"

#include <stdio.h>

#define SUFFIX ".json"

/* Some servers keep each part of a key as a file's name. */
enum {
    SEGMENT_BYTES = 100
};

kvk_status kvr_check_name(const char *session)
{
    if (!session || !session[0])
        return FAIL(KVK_INVALID, "a session's name must not be empty");
    if (strlen(session) > KVK_MAX_NAME)
        return FAIL(KVK_LIMIT, "the session's name is past the limit of %d bytes", KVK_MAX_NAME);
    return KVK_OK;
}

bool kvr_is_prefix_name(const char *session)
{
    uint8_t number[KVR_PREFIX_DIGITS / 2];
    return strncmp(session, KVR_PREFIX_NAME, strlen(KVR_PREFIX_NAME)) == 0 &&
           kvr_hex_read(session + strlen(KVR_PREFIX_NAME), number, sizeof number);
}

kvr_key kvr_session_key(const char *session)
{
    kvr_key key;
    char *next = stpcpy(key.text, KVR_SESSIONS);
    for (size_t i = 0; session[i]; i++, next += 2) {
        if (i > 0 && i % SEGMENT_BYTES == 0)
            *next++ = '/';
        kvr_hex_write(&session[i], 1, next);
    }
    memcpy(next, SUFFIX, sizeof SUFFIX);
    return key;
}

kvr_key kvr_object_key(const kvr_hash *hash)
{
    kvr_key key;
    (void)snprintf(key.text, sizeof key.text, KVR_OBJECTS "%s", kvr_hex_of(hash).text);
    return key;
}

bool kvr_session_of_key(const char *key, char session[KVK_MAX_NAME + 1])
{
    char hex[2 * KVK_MAX_NAME + 1] = "";
    size_t digits = 0;
    if (strncmp(key, KVR_SESSIONS, strlen(KVR_SESSIONS)) != 0)
        return false;
    for (const char *at = key + strlen(KVR_SESSIONS); *at && *at != '.'; at++)
        if (*at != '/' && digits < sizeof hex - 1)
            hex[digits++] = *at;
    session[digits / 2] = '\0';
    return kvr_hex_read(hex, session, digits / 2) && session[0] &&
           strcmp(kvr_session_key(session).text, key) == 0;
}

bool kvr_object_of_key(const char *key, kvr_hash *hash)
{
    return strncmp(key, KVR_OBJECTS, strlen(KVR_OBJECTS)) == 0 &&
           kvr_hex_read(key + strlen(KVR_OBJECTS), hash, sizeof *hash);
}
