/* A damaged tree can hide a record, or lead to an old copy whose checksum is as good as the new
 * one's. So the pages of the mutable tables are checked before this process first relies on them:
 * in a small store all at once when it is opened, and otherwise leaf by leaf as they are used. */
#ifndef KVK_STORAGE_ENV_GUARD_H
#define KVK_STORAGE_ENV_GUARD_H

#include "storage/env/env.h"

/* Sets shared->guard. For this and for the checks, the caller has a transaction open. */
kvk_status guard_open(env *shared);
void guard_close(env *shared);

static inline bool guard_covers(const env *shared, table which)
{
    return shared->guard && table_is_mutable(which);
}

/* Checks the leaves of the keys from `first` to `last`; to the end, if `last` has no data. */
kvk_status guard_keys(const env *shared, table which, slice first, slice last);

/* A deletion has merged the leaf of this key with another, which gives it a new neighbour. */
kvk_status guard_merge(const env *shared, table which, slice deleted);

#endif
