/* Writing one snapshot into an empty store. Ids, revisions and sharing stay as they are; each
 * block is laid out anew for reading, with only the rows that something holds. */
#ifndef KVK_STORAGE_BLOCKS_REWRITE_H
#define KVK_STORAGE_BLOCKS_REWRITE_H

#include "storage/env/txn.h"

kvk_status rewrite_into(txn *from, const kvk_store *to, const kvk_progress *progress);

#endif
