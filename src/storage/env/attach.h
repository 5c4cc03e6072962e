/* Opening and closing LMDB for an env, and sizing its map. No transaction may be open. */
#ifndef KVK_STORAGE_ENV_ATTACH_H
#define KVK_STORAGE_ENV_ATTACH_H

#include "storage/env/env.h"

/* After a failure the env is detached. */
kvk_status attach(env *shared, patience *wait);
void detach(env *shared);

/* Fails unless the store's path still leads to the file that is open. */
kvk_status attach_check_place(const env *shared);

/* Whether an env that is not registered with LMDB could be now. */
bool attach_could_register(const env *shared);

/* The bytes up to the end of the newest commit's last page. Transactions may be open. */
size_t attach_used_bytes(const env *shared);

/* Makes the map larger than it is, and than the data. */
kvk_status attach_grow(env *shared);

#endif
