/* Where positions lie in a caller's pool of pages. */
#ifndef KVK_CORE_PAGING_H
#define KVK_CORE_PAGING_H

#include "core/error.h"

/* Checks the struct by itself. The functions below need that. */
kvk_status paging_check(const kvk_pages *pages);

/* Checks that the table has a page of the pool for each of these positions. */
kvk_status paging_cover(const kvk_pages *pages, const kvk_ranges *positions);

/* Checks the page stride of a tensor, whose place in layout order is `index`. */
kvk_status paging_stride_check(const kvk_pages *pages, size_t index, const kvk_tensor *tensor);

/* Consecutive rows of one tensor, with no end of a page among them. */
typedef struct page_run {
    ptrdiff_t offset; /* of their page, in bytes */
    int64_t slot;     /* of the first, in that page */
    int64_t rows;
} page_run;

/* The first run of `positions`. With no pages, memory is one page that begins at position 0. */
page_run paging_cut(const kvk_pages *pages, size_t index, kvk_range positions);

#endif
