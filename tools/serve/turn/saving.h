/* Slots reach the store in two steps. The server dumps one into memory, which stops all its slots.
 * A thread then writes the dump to the store, while the slot serves again. */
#ifndef SERVE_TURN_SAVING_H
#define SERVE_TURN_SAVING_H

#include "serve/turn/slots.h"

kvk_status saving_start(void);
/* Returns once all that was unsaved is in the store. */
void saving_stop(void);

/* Dumps a slot that the caller has, if it has anything unsaved. */
void saving_dump(model *served, int index);
/* The same for every slot that nobody has. */
void saving_dump_idle(void);

/* Under the lock: whether the slot has been unsaved for as long as it may be. */
bool saving_is_overdue(const model *served, const slot *which);

/* Gets into the store what can give a prompt more than its `held` tokens, and with `own`, the dumps
 * of its slot, which tell the slot's ids. A store that has stalled is not waited for. */
void saving_wait(const ticket *mine, int64_t held, bool own);

#endif
