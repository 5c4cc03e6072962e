/* The chat request that the server makes of another API's, as far as it shapes the prompt. The
 * server has no route that renders these. Both return a new reference, or NULL. */
#ifndef SERVE_TURN_CHAT_FORM_H
#define SERVE_TURN_CHAT_FORM_H

#include <jansson.h>
#include <stdbool.h>

json_t *chat_from_responses(json_t *body);
json_t *chat_from_anthropic(json_t *body);

/* Whether `object` has that string under `key`. */
bool member_is(const json_t *object, const char *key, const char *text);

#endif
