/* Who else has a store open, from the locks of lock.h and LMDB's table of readers. */
#ifndef KVK_STORAGE_ENV_PROCESSES_H
#define KVK_STORAGE_ENV_PROCESSES_H

#include "base/arena.h"
#include "storage/env/txn.h"

/* By ascending own_pid. */
kvk_status processes_list(txn *in, arena *memory, kvk_process **found, size_t *count);

#endif
