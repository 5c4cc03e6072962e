/* The addresses on which the proxy answers. */
#ifndef SERVE_HTTP_LISTENER_H
#define SERVE_HTTP_LISTENER_H

#include "serve/settings.h"

#include <jansson.h>

/* Finds the addresses, and refuses those that would not be safe. */
kvk_status listeners_resolve(const server_settings *settings);

/* Each connection gets a thread. */
kvk_status listeners_start(const server_settings *settings);

json_t *listeners_urls(void);
void listeners_announce(const char *words);

/* Closes every connection, which cancels its request, and waits for its thread. */
void listeners_stop(void);

#endif
