/* A look at data.mdb before LMDB maps it. LMDB trusts the file: a truncated one raises SIGBUS,
 * and a page size of zero SIGFPE. descent.h has LMDB's layout on disk. */
#ifndef KVK_STORAGE_ENV_DATAFILE_H
#define KVK_STORAGE_ENV_DATAFILE_H

#include "storage/env/pages.h"

typedef struct datafile {
    size_t page_size;
    size_t used_bytes; /* up to the end of the last page */
} datafile;

/* `path` is the store's, for messages. Other processes may be writing. */
kvk_status datafile_check(int fd, const char *path, bool allow_truncated, datafile *found);

kvk_status datafile_newest(int fd, const char *path, commit_pages *newest);

/* Gives a KVK_DAMAGED of descent.h or pages.h its message. */
kvk_status datafile_explain(kvk_status status, const commit_pages *file, const char *path);

/* Checks all of the newest commit's pages, and that it is the newest. The caller's snapshot keeps
 * them from being reused. */
kvk_status datafile_check_pages(int fd, const char *path);

/* When LMDB fails to write a meta page, it takes back the commit's number but not its trees, which
 * looks like a commit that damage has hidden. The writer calls this before it unlocks. */
void datafile_disown_failed_commit(int fd, const char *path);

kvk_status datafile_find_unused(int fd, const char *path, unused_pages *found);

#endif
