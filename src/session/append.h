/* Running checked updates as one change. */
#ifndef KVK_SESSION_APPEND_H
#define KVK_SESSION_APPEND_H

#include "session/plan.h"

/* `changes` may be NULL. So may `base`, which gets the first update's result. */
kvk_status append_run(const kvk_store *store, const kvk_update *updates, size_t count, starter how,
                      kvk_change *changes, kvk_base *base);

#endif
