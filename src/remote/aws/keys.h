/* One set of credentials, and signing with it. */
#ifndef KVR_REMOTE_AWS_KEYS_H
#define KVR_REMOTE_AWS_KEYS_H

#include "remote/aws/settings.h"

#include <curl/curl.h>

/* Zeroed, there are none. */
typedef struct kvr_keys {
    char *id, *secret;
    char *token;        /* may be NULL */
    int64_t expires_ms; /* since 1970; 0 if they do not say */
} kvr_keys;

/* Checks and copies what is not NULL. Free the result after a failure too. */
kvk_status kvr_keys_make(const char *id, const char *secret, const char *token, kvr_keys *keys);
void kvr_keys_free(kvr_keys *keys);

/* Whether text from a server may be quoted: it is printable, and has no piece of a credential. */
bool kvr_keys_may_quote(const kvr_keys *keys, const char *text);

typedef struct kvr_signing {
    const kvr_keys *keys;
    const char *region, *service, *method;
    const char *url;       /* fully escaped, with its query sorted */
    const uint8_t *sha256; /* of the body */
} kvr_signing;

/* `name` is in lower case. */
kvk_status kvr_header_add(struct curl_slist **headers, const char *name, const char *value);

/* Adds the headers of Signature Version 4, which covers those that are there. libcurl can sign
 * too, but 8.14 to 8.18 take a query's %2B for a space. */
kvk_status kvr_sign(const kvr_signing *request, struct curl_slist **headers);

#endif
