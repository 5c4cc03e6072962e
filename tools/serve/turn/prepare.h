/* Makes slots ready for a request that has taken them. A fault here costs only time. */
#ifndef SERVE_TURN_PREPARE_H
#define SERVE_TURN_PREPARE_H

#include "serve/turn/slots.h"

typedef struct preparation {
    int64_t held;     /* of the prompt's tokens, those that the slot now has */
    int64_t computed; /* of those, by the proxy's own prefills */
    int64_t restored, fetched;
    double restore_seconds;
    bool has_chunks; /* the slot has other tokens after those, which the server may move */
    const char *reason;
    char why[320];
} preparation;

/* Restores the longest stored prefix, and saves at the prompt's boundaries. */
void prepare_prompt(ticket *mine, preparation *done);
/* For a request that follows its slot's last one, and has no ids. */
void prepare_sequel(ticket *mine, kinship kin, preparation *done);
/* For a request whose tokens the proxy cannot follow. */
void prepare_uncached(ticket *mine, int index);
/* Erases a slot that has been saved, whatever it is believed to hold. */
void prepare_empty(model *served, int index);

bool may_move_chunks(const ticket *mine);

#endif
