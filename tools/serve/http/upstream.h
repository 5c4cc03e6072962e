/* The proxy's own calls to llama-server. Any thread may make them. */
#ifndef SERVE_HTTP_UPSTREAM_H
#define SERVE_HTTP_UPSTREAM_H

#include "base/failure.h"

#include <jansson.h>

/* On whose behalf a call is made. */
typedef struct caller {
    const char *api_key; /* as the client gave it, in whichever header; or NULL */
    int client;          /* its socket, whose closing cancels the call; or -1 */
} caller;

/* POSTs `body`, or with NULL, GETs. `answer` may be NULL, and is the caller's to release. Errors:
 * KVK_CANCELLED, KVK_IO (the server is not there), KVK_INVALID (it refused; the message has its
 * status and its words). */
kvk_status upstream_call(const caller *who, const char *path, const json_t *body, json_t **answer);

/* The HTTP status of this thread's latest call, or 0 if none came. */
long upstream_status(void);

/* Whether the client has closed its connection. */
bool caller_is_gone(const caller *who);

/* Waits for that; with -1, for ever. */
bool caller_leaves_within(const caller *who, int milliseconds);

#endif
