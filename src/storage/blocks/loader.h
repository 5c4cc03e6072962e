/* Filling a new store with finished records, a few MiB to a transaction. */
#ifndef KVK_STORAGE_BLOCKS_LOADER_H
#define KVK_STORAGE_BLOCKS_LOADER_H

#include "storage/env/table.h"

typedef struct loader loader;

/* NULL if there is no memory. The caller frees it with free(). */
loader *loader_new(const kvk_store *to);

/* Makes room for a value, which the caller fills before the next call. */
kvk_status loader_reserve(loader *out, const key *name, size_t size, uint8_t **value);

/* The bytes of all values so far. */
uint64_t loader_bytes(const loader *out);

/* Writes what is left, and takes the counters and the budget from `original`. */
kvk_status loader_finish(loader *out, const totals *original);

#endif
