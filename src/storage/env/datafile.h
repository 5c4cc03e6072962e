/* A look at data.mdb before LMDB maps it. LMDB trusts the file: a truncated one raises SIGBUS,
 * and a page size of zero SIGFPE. Only this and pages.h know LMDB's layout on disk. */
#ifndef KVK_STORAGE_ENV_DATAFILE_H
#define KVK_STORAGE_ENV_DATAFILE_H

#include "storage/env/pages.h"

typedef struct datafile {
    size_t page_size;
    size_t used_bytes; /* up to the end of the last page */
} datafile;

/* `path` is the store's, for messages. Other processes may be writing. */
kvk_status datafile_check(int fd, const char *path, bool allow_truncated, datafile *found);

/* Checks all of the newest commit's pages. The caller's snapshot keeps them from being reused. */
kvk_status datafile_check_pages(int fd, const char *path);

/* The same without the table of rows, which is most of them. A row is never replaced and its
 * checksum covers its address, so damage there cannot pass for other data. */
kvk_status datafile_check_mutable_pages(int fd, const char *path);

kvk_status datafile_find_unused(int fd, const char *path, unused_pages *found);

#endif
