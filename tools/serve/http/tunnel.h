/* WebSockets, whose bytes pass unread in both directions. */
#ifndef SERVE_HTTP_TUNNEL_H
#define SERVE_HTTP_TUNNEL_H

#include <microhttpd.h>
#include <stdbool.h>

typedef struct tunnel tunnel;

/* Repeats a request to upgrade to the server. If that agrees, the client's answer is queued.
 * Otherwise it returns NULL, and the request is to pass as an ordinary one. */
tunnel *tunnel_open(struct MHD_Connection *connection, const char *target, int client);

/* Once the request has ended; the bytes keep passing. NULL is allowed. */
void tunnel_release(tunnel *open);

/* Ends them all, and lets no other begin. */
void tunnels_close(void);

#endif
