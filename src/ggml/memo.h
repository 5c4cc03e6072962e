/* The digests of large files, remembered in a store's directory. It is all best effort. */
#ifndef KVG_MEMO_H
#define KVG_MEMO_H

#include "kvkeep.h"

#include <sys/stat.h>

#define KVG_MEMO_DIRECTORY "digests"

/* What changes when a file does. */
typedef struct kvg_stamp {
    int64_t device, inode, size, modified_s, modified_ns, changed_s, changed_ns;
} kvg_stamp;

typedef struct kvg_hash {
    uint8_t bytes[16];
} kvg_hash;

kvg_stamp kvg_stamp_of(const struct stat *file);

/* Whether this file, with this stamp, gets another whenever its bytes change. */
bool kvg_stamp_tells(int fd, const kvg_stamp *stamp);

bool kvg_memo_recall(const kvk_store *store, const kvg_stamp *stamp, kvg_hash *hash);
void kvg_memo_keep(const kvk_store *store, const kvg_stamp *stamp, const kvg_hash *hash);

#endif
