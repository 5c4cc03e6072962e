#ifndef KVR_REMOTE_GC_INDEX_H
#define KVR_REMOTE_GC_INDEX_H

#include "remote/inventory.h"

/* Deletes the index keys that lead nowhere, and indexes anew the sessions that were found through
 * one that has gone. */
kvk_status kvr_collect_index(const kvr_call *call, kvr_inventory *bucket);

#endif
