/* LMDB 0.9's pages, read with pread and checked, since LMDB itself trusts them. */
#ifndef KVK_STORAGE_ENV_PAGES_H
#define KVK_STORAGE_ENV_PAGES_H

#include "core/bytes.h"
#include "core/error.h"

enum {
    PAGE_BRANCH = 1,
    PAGE_LEAF = 2,
    PAGE_LARGE = 4,
    PAGE_META = 8
};

typedef struct page_header {
    size_t number;
    uint16_t unused, flags;
    uint16_t lower, upper; /* the unused middle; for a large value, together its count of pages */
} page_header;

typedef struct tree {
    uint32_t page_size; /* in the tree of free pages alone */
    uint16_t flags, depth;
    size_t branches, leaves, large_pages, entries, root;
} tree;

typedef struct meta_page {
    page_header header;
    uint32_t magic, version;
    size_t address, map_size;
    tree free, main;
    size_t last_page, transaction;
} meta_page;

typedef enum pages_scope {
    PAGES_END,     /* only that the pages past the file's end are all free */
    PAGES_MUTABLE, /* the trees whose records are replaced, so that an old copy could pass */
    PAGES_ALL
} pages_scope;

/* Checks that trees are well formed and in order, and that no page has two uses. KVK_DAMAGED
 * comes with no message, but with the page. */
kvk_status pages_check(int fd, const meta_page *meta, size_t file_bytes, pages_scope scope,
                       size_t *damaged_page);

/* The pages that hold no table's records at one commit. */
typedef struct unused_pages {
    size_t commit, last_page;
    uint8_t *bits; /* to be freed; NULL if the list of free pages is damaged */
} unused_pages;

kvk_status pages_find_unused(int fd, const meta_page *meta, size_t file_bytes, unused_pages *found);

/* Whether a value in the memory map is on such a page, wherever that page has been moved to. */
bool pages_value_is_stale(const unused_pages *unused, size_t page_size, const void *value);

/* Whether the main tree, as far as it can be read, has no table of this name. */
kvk_status pages_lack_table(int fd, const meta_page *meta, const char *name, bool *lacking);

/* Visits the small values of every page that looks like a leaf, whether in use or not. */
typedef kvk_status leaf_visitor(void *context, slice key, slice value);
kvk_status pages_search(int fd, size_t page_size, leaf_visitor *visit, void *context);

#endif
