/* Removes what deleted records leave behind in pages that are still in use. */
#ifndef KVK_STORAGE_ENV_SCRUB_H
#define KVK_STORAGE_ENV_SCRUB_H

#include "storage/env/txn.h"

/* Afterwards, what was deleted before the call is only in free pages, and no later commit of any
 * process brings it back. It needs space only for a few empty commits. It fails first if a tree is
 * damaged, or leads to a page that is listed as free. *clean gets an earlier commit whose snapshots
 * hold nothing deleted either, or SIZE_MAX. */
kvk_status scrub_pages(const kvk_store *store, size_t *clean);

/* Only that check. Deleting from a damaged tree can free the pages of sound records. */
kvk_status scrub_check(const kvk_store *store);

/* A writer calls this before it changes anything. It does nothing unless a scrub has begun since
 * the last call. */
kvk_status scrub_spare_buffers(txn *in);

#endif
