/* A request's path through the proxy: it is read whole, screened, given its turn and forwarded. The
 * answer goes back piece by piece, no faster than the client reads it. */
#ifndef SERVE_HTTP_RELAY_H
#define SERVE_HTTP_RELAY_H

#include <kvkeep.h>
#include <microhttpd.h>

enum {
    RELAY_IDLE_SECONDS = 60
};

/* Until this call, requests are answered as those to a server that loads its model. */
void relay_open(kvk_store *store);

/* libmicrohttpd's callbacks. */
void *relay_begin(void *settings, const char *target, struct MHD_Connection *connection);
enum MHD_Result relay_handle(void *unused, struct MHD_Connection *connection, const char *url,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_size, void **context);
void relay_end(void *unused, struct MHD_Connection *connection, void **context,
               enum MHD_RequestTerminationCode how);

#endif
