/* A request's turn at a slot: what happens before it is forwarded, and after it is answered. */
#ifndef SERVE_TURN_TURN_H
#define SERVE_TURN_TURN_H

#include "serve/http/upstream.h"

typedef struct turn_options {
    kvk_store *store;        /* NULL if it could not be opened: nothing is then cached */
    char *const *arguments;  /* llama-server's command line, as the user gave it */
    const char *slot_folder; /* private, and the server's --slot-save-path */
    const char *own_key;     /* an API key that the server accepts from the proxy, or NULL */
    bool share_keys;         /* clients with different API keys share their prompts */
} turn_options;

/* What the server's command line needs beside its address and slot folder. Ends with NULL. It
 * may set a variable for the server too, so it comes before any thread. */
const char *const *turn_server_arguments(char *const *arguments);

/* Once the server is healthy, and before any request. It cannot fail: what it cannot cache, it says
 * so, and lets pass. */
void turns_start(const turn_options *options);

/* Saves what is unsaved, if the server is still there. No request may be in progress. */
void turns_stop(void);

typedef struct turn_request {
    caller who;
    const char *method;
    const char *path; /* decoded, without the query or the server's --api-prefix */
    const char *query;
    const char *body;
    size_t size;
} turn_request;

typedef struct turn turn;

/* For every request. It may wait for a slot, and prepare it. NULL if the request needs no turn.
 * *body is NULL, or is to be forwarded in place of the request's, and belongs to the turn. */
turn *turn_begin(const turn_request *request, const char **body, size_t *size);

/* Shows it the answer, piece by piece. */
void turn_watch(turn *current, const char *bytes, size_t size);

/* After the connection to the server is closed. `status` is HTTP's, or 0 if none came. */
void turn_end(turn *current, long status, bool complete);

#endif
