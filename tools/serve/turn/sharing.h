/* Prompts that servers share through a bucket. A request fetches for itself, and one thread pushes.
 * Once the bucket has failed, that thread alone calls it, until it answers again. */
#ifndef SERVE_TURN_SHARING_H
#define SERVE_TURN_SHARING_H

#include "serve/turn/slots.h"

/* It does not connect. Without this call the others do nothing. */
kvk_status sharing_open(const char *url);
void sharing_start(void);
/* Pushes what is pending, for a few seconds at most. */
void sharing_stop(void);

/* Under the lock. */
bool sharing_is_on(void);

/* Brings what the bucket has of the prompt into the store, and tells how many tokens that added. */
int64_t sharing_fetch(const ticket *mine);
/* Under the lock. What the store has of `tokens` will be pushed. */
void sharing_push(model *served, const owner *whose, ids tokens);

#endif
