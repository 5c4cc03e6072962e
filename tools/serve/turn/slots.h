/* Who has which slot. Requests are served in the order in which they came. */
#ifndef SERVE_TURN_SLOTS_H
#define SERVE_TURN_SLOTS_H

#include "serve/turn/model.h"

typedef struct ticket {
    model *served;
    caller who;
    owner owner;
    cache *kept; /* the model's, if it serves that owner */
    request request;
    ids prompt;
    bool steered; /* the server ignores id_slot, and takes the slot that is most like the prompt */
    int index;    /* the slot that it has */

    struct ticket *next;
    int waits_for; /* one slot, so that later tickets may take the others; or -1 */
} ticket;

/* Takes the slot whose last request this one follows, if that needs no ids and no waiting. */
kinship slots_take_at_once(ticket *mine);

/* Both are false if the client went first. */
bool slots_take(ticket *mine);
/* With others of the same scope, if all are `shareable`; `first` tells whether it is alone. The
 * first calls slots_share() once it has made them fit for its scope. */
bool slots_take_all(ticket *mine, bool shareable, bool *first);
void slots_share(model *served);

/* Under the lock. */
void slots_release(model *served, int index);
void slots_release_all(model *served);
/* Has a free slot while `work` runs, and gives up the lock meanwhile. */
void slots_borrow(model *served, int index, void (*work)(model *served, int index));
/* What the slot holds is no longer known, or with `erased`, it is empty. */
void slot_forget(model *served, slot *which, bool erased);
int64_t slot_size(const slot *which);
/* Whether the server might prefer that slot to one that holds all but a prompt's last token. */
bool slot_attracts(const slot *which, ids prompt);

#endif
