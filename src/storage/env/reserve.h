/* Blocks that a store keeps for deleting on a full disk, since LMDB writes before it frees. They
 * lie past the end of lock.mdb, where no reader, copy or backup meets them. The caller has the
 * writer's lock. A file system that cannot do this gives no reserve, and no error. */
#ifndef KVK_STORAGE_ENV_RESERVE_H
#define KVK_STORAGE_ENV_RESERVE_H

#include "storage/env/env.h"

/* For a store whose pages take `in_use` bytes. A deletion lists each page that it frees, in 8
 * bytes, and this is enough for all of them twice. */
static inline uint64_t reserve_bytes(uint64_t in_use)
{
    return ((uint64_t)512 << 10U) + in_use / 256;
}

/* Brings the reserve to about `bytes`, as far as the `available` ones go. */
void reserve_keep(const env *shared, uint64_t bytes, uint64_t available);

void reserve_release(const env *shared);

#endif
