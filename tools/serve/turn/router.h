/* Finds the model that a request is for, also in a server that loads and unloads them. */
#ifndef SERVE_TURN_ROUTER_H
#define SERVE_TURN_ROUTER_H

#include "serve/turn/model.h"

void router_start(void);

/* The caller becomes a user of the model. It is loaded only if the request would load it. NULL if
 * the server will refuse the request, or the client has gone. */
model *router_find(const turn_request *from, const request *read);
/* Under the lock, when that request has ended. */
void router_release(model *served);

/* For a request that uses no slot, but may unload a model. */
void router_let_pass(const turn_request *from);

#endif
