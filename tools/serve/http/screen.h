/* Tells which requests must not reach the server. */
#ifndef SERVE_HTTP_SCREEN_H
#define SERVE_HTTP_SCREEN_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

/* Undoes the escapes of a URL in place, as the server does. Returns the new size. */
size_t url_decode(char *text, size_t size);

/* Whether the server, or a router's child, could take this POST for a slot's save or restore. */
bool asks_for_slot_file(const char *target, const char *body, size_t size);

/* About how many values a JSON array or object has in all; 0 for any other body. It ends with NUL.
 */
size_t count_json_values(const char *body);

bool is_loopback(const struct sockaddr *address);

/* Whether a Host header names this machine, or one of the origins in a list with commas. */
bool is_trusted_host(const char *host, const char *origins);

#endif
