/* The id by which a store knows a process: in LMDB's table of readers, in its stages and its locks.
 *
 * Processes in different containers have the same pid, so an id is the pid plus a multiple of
 * PLATFORM_PIDS that nobody else holds. LMDB has no call to set a reader's id, but keeps it in one
 * field of MDB_env, which is the same in 0.9 and 1.0. That field is written only if it is
 * recognised, and the effect is checked. With an LMDB that differs, the id is the pid, and a second
 * process with that pid is refused. */
#ifndef KVK_STORAGE_ENV_IDENTITY_H
#define KVK_STORAGE_ENV_IDENTITY_H

#include "storage/env/env.h"

/* Sets shared->id. LMDB has been told how many tables there are, but is not open yet. */
kvk_status identity_claim(env *shared, bool writes);

/* Once LMDB is open, and before its first transaction: clears dead readers, and gives LMDB the id
 * and locks that the program cannot drop by accident. */
kvk_status identity_assume(env *shared);

/* Whether LMDB's table of readers has a slot with this process's id. */
bool identity_has_slot(const env *shared);

#endif
