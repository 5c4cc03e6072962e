/* Taking files out of the page cache. Nothing may have them mapped. */
#ifndef BENCH_PAGE_CACHE_H
#define BENCH_PAGE_CACHE_H

#include "support.h"

/* False, with a remark, on a file system that lives in memory. */
bool page_cache_can_drop(void);

/* Ends the program unless every page of every file under the directory is gone. */
void page_cache_drop(const path *directory);

/* The bytes of those files that have been read, or written, since the latest drop. */
uint64_t page_cache_bytes(const path *directory);

/* Waits for the file system's pending writes, so that they do not land in the next round. */
void page_cache_flush(const path *directory);

#endif
