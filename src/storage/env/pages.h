/* Checks of LMDB 0.9's trees as a whole. Here KVK_DAMAGED comes with no message. */
#ifndef KVK_STORAGE_ENV_PAGES_H
#define KVK_STORAGE_ENV_PAGES_H

#include "storage/env/descent.h"
#include "storage/key.h"

typedef enum pages_scope {
    PAGES_END,     /* only that the pages past the file's end are all free */
    PAGES_FREE,    /* the lists of free pages */
    PAGES_MUTABLE, /* the trees whose records are replaced, so that an old copy could pass */
    PAGES_TREES,   /* every tree, but taking the headers of large values on trust */
    PAGES_ALL
} pages_scope;

/* Checks that trees are well formed and in order, and that no page has two uses. */
kvk_status pages_check(commit_pages *file, pages_scope scope);

/* The tables that PAGES_MUTABLE covers. A row is never replaced and its checksum covers its
 * address, and the prefix index only proposes, so damage there cannot pass for other data. */
static inline bool table_is_mutable(table which)
{
    return which == TABLE_HEADS || which == TABLE_INDEX;
}

kvk_status pages_find_table(commit_pages *file, table which, tree *found, arena *memory);

/* The pages that hold no table's records at one commit. */
typedef struct unused_pages {
    size_t commit, last_page;
    uint8_t *bits; /* to be freed; NULL if the list of free pages is damaged */
} unused_pages;

kvk_status pages_find_unused(commit_pages *file, unused_pages *found);

static inline bool page_is_unused(const unused_pages *unused, size_t number)
{
    return number <= unused->last_page && unused->bits[number / 8] & 1U << number % 8;
}

/* Whether a value in the memory map is on such a page, wherever that page has been moved to. */
bool pages_value_is_stale(const unused_pages *unused, size_t page_size, const void *value);

/* The number of the commit that made these trees, going by the last list of pages that was freed.
 */
kvk_status pages_find_commit(commit_pages *file, size_t *commit);

/* Whether the main tree, as far as it can be read, has no table of this name. */
kvk_status pages_lack_table(const commit_pages *file, const char *name, bool *lacking);

/* Visits the small values of every page that looks like a leaf, whether in use or not. */
typedef kvk_status leaf_visitor(void *context, slice key, slice value);
kvk_status pages_search(int fd, size_t page_size, leaf_visitor *visit, void *context);

#endif
