/* Finding sessions in a store whose index cannot be trusted. */
#ifndef KVK_STORAGE_INDEX_SALVAGE_H
#define KVK_STORAGE_INDEX_SALVAGE_H

#include "storage/index/header.h"

/* Every name in the file whose checksum holds, once each and in byte order. */
kvk_status salvage_names(txn *in, arena *memory, const char *const **names, size_t *count);

#endif
