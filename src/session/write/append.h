/* Running checked updates as one change. */
#ifndef KVK_SESSION_WRITE_APPEND_H
#define KVK_SESSION_WRITE_APPEND_H

#include "session/write/plan.h"

/* `changes` may be NULL. So may `base`, which gets the first update's result. */
kvk_status append_run(const kvk_store *store, const kvk_update *updates, size_t count,
                      operation how, kvk_change *changes, kvk_base *base);

/* Applies checked updates one after another, in one transaction, so a session may come twice. They
 * have no sources, and together they fit TRANSACTION_BUDGET. */
kvk_status append_in_order(const kvk_store *store, const kvk_update *const *updates, size_t count,
                           const kvk_drops *drops);

#endif
