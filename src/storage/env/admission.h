/* Who may use an env when: any number of transactions, one writer among all processes, and a
 * remap or a reopening only while this process has no transaction. */
#ifndef KVK_STORAGE_ENV_ADMISSION_H
#define KVK_STORAGE_ENV_ADMISSION_H

#include "storage/env/env.h"

/* Brackets a transaction. Entering reopens a broken env. */
kvk_status admission_enter(const kvk_store *store);
void admission_leave(env *shared);

/* Brackets a write transaction, in place of the two above. Writers take turns in the order of
 * their arrival. It fails once the store is no longer at its path. */
kvk_status admission_enter_writer(const kvk_store *store);
void admission_leave_writer(env *shared);

/* Lets writers that wait go first. Long work calls it between its transactions. */
void admission_yield(env *shared);

/* Grows a map that was found too small at `map_size`. The caller has left its transaction. */
kvk_status admission_grow(const kvk_store *store, size_t map_size);

/* Makes an env fit for writing, if it was opened only to be read. */
kvk_status admission_register(const kvk_store *store);

/* Has LMDB opened again before its next use. */
void admission_mark_broken(env *shared);

#endif
