/* Giving LMDB's free pages back to the disk while the store is in use. */
#ifndef KVK_STORAGE_ENV_HOLES_H
#define KVK_STORAGE_ENV_HOLES_H

#include "storage/env/txn.h"

/* Makes a hole of every page that is free by now, durably, or where the file system has no holes,
 * zeros. If a snapshot still holds some after a short wait, it does the rest, and KVK_BUSY names
 * the holder. It commits nothing, and so needs no room. The caller is in no transaction.
 * Snapshots from the commit `clean` on hold nothing that was deleted, and are not waited for. */
kvk_status holes_give_back(const kvk_store *store, size_t clean);

/* The same only until data.mdb takes `target` bytes of its disk, and with no zeros and no wait.
 * `tidy` is a commit of which no free page was kept from it, or 0. */
kvk_status holes_shrink_to(const kvk_store *store, uint64_t target, uint64_t *tidy);

/* The latest commit's pages, in bytes. */
typedef struct page_survey {
    uint64_t commit;
    uint64_t in_use;
    uint64_t held; /* free, but for a snapshot */
    bool has_readers;
} page_survey;

/* The caller has the writer's lock. */
kvk_status holes_survey(const env *shared, page_survey *found);

/* The bytes of the pages that a transaction's tables take, and of LMDB's lists of free pages. */
uint64_t holes_table_bytes(const env *shared, struct MDB_txn *in);
uint64_t holes_list_bytes(const env *shared, struct MDB_txn *in);

#endif
