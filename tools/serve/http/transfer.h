/* One HTTP request to the server, whose answer is read as it is wanted. A thread has one at a time,
 * and keeps its connection for the next. */
#ifndef SERVE_HTTP_TRANSFER_H
#define SERVE_HTTP_TRANSFER_H

#include "base/failure.h"

#include <curl/curl.h>

typedef struct transfer {
    /* The request, which must last until transfer_end(). */
    const char *method;
    const char *target; /* as it is sent, with prefix and query */
    struct curl_slist *request_headers;
    const char *body; /* or NULL */
    size_t body_size;
    int client; /* a socket whose closing cancels it, or -1 */

    /* The answer so far. */
    long status; /* 0 until all the headers have come */
    struct curl_slist *headers;
    char *bytes; /* the reader may set `size` back to 0 */
    size_t size, capacity;
    bool complete;

    CURL *handle;
    bool repeated;
} transfer;

/* Before any thread starts. */
kvk_status transfers_start(const char *socket, const char *prefix);
extern const char *server_socket, *server_prefix;

/* Neither name nor value may break a line. */
void transfer_add_header(transfer *call, const char *name, const char *value);

/* Waits for the answer's headers, and then for more of it or its end. Errors: KVK_CANCELLED,
 * KVK_IO. */
kvk_status transfer_begin(transfer *call);
kvk_status transfer_continue(transfer *call);

/* Closes the connection, unless the answer was complete. The answer so far stays. */
void transfer_hang_up(transfer *call);

void transfer_end(transfer *call);

#endif
