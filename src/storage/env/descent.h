/* A way from the root of one of LMDB 0.9's trees to a leaf. Each page is read with pread and
 * checked, since LMDB itself trusts them. Here KVK_DAMAGED comes with no message. */
#ifndef KVK_STORAGE_ENV_DESCENT_H
#define KVK_STORAGE_ENV_DESCENT_H

#include "base/arena.h"
#include "core/bytes.h"
#include "core/error.h"

#define MAX_DEPTH 32
#define MAX_KEY 511
#define META_PAGES 2
#define NO_PAGE SIZE_MAX

enum {
    PAGE_BRANCH = 1,
    PAGE_LEAF = 2,
    PAGE_LARGE = 4,
    PAGE_META = 8
};

enum {
    NODE_LARGE = 1,
    NODE_TREE = 2
};

typedef struct page_header {
    size_t number;
    uint16_t unused, flags;
    uint16_t lower, upper; /* the unused middle; for a large value, together its count of pages */
} page_header;

typedef struct node_header {
    uint32_t size;  /* in a branch, the low half of the child's number */
    uint16_t flags; /* and there, the high half */
    uint16_t key_size;
} node_header;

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

/* The file as one commit has it. A snapshot or the writer's lock must keep its pages as they are.
 */
typedef struct commit_pages {
    int fd;
    meta_page meta;
    size_t page_size, file_pages;
    size_t looked_at; /* the latest page, for a message about damage */
} commit_pages;

bool commit_read(const commit_pages *file, void *out, size_t size, size_t offset);

typedef struct page_node {
    node_header header;
    slice key;
    slice value; /* for a large one, the number of its first page */
} page_node;

/* These three take any bytes. */
page_header page_header_of(slice page);
size_t page_node_count(slice page);
bool page_parse_node(slice page, size_t index, page_node *found);

/* Whether LMDB gives such a value pages of its own. */
static inline bool value_is_large(size_t page_size, size_t key_size, size_t size)
{
    size_t largest_node = (page_size - sizeof(page_header)) / 4 * 2 - sizeof(uint16_t);
    return sizeof(node_header) + key_size + size > largest_node;
}

static inline size_t large_pages_for(size_t page_size, size_t size)
{
    return (sizeof(page_header) - 1 + size) / page_size + 1;
}

size_t large_page_count(const page_header *header);

/* Checks the first page of a large value. */
bool node_find_pages(const commit_pages *file, const page_node *large, size_t *first,
                     size_t *count);

/* The order of keys in every tree but that of the free pages. */
int key_order(slice a, slice b);

typedef struct tree_level {
    size_t number;
    uint8_t *bytes;
    size_t count, index; /* of its nodes, and of the one that the way follows */
    slice low, high;     /* its keys are in this half-open range; no data for no bound */
} tree_level;

typedef struct descent {
    commit_pages *file;
    size_t root, depth;
    bool numbered; /* the keys are commits */
    bool over;     /* the last move found no leaf */
    size_t fresh;  /* the levels from here on were read by the last move */
    tree_level levels[MAX_DEPTH];
} descent;

kvk_status descent_begin(descent *way, commit_pages *file, const tree *record, arena *memory);

/* Goes to the leaf where a key belongs; with an empty key, to the first. */
kvk_status descent_seek(descent *way, slice wanted);

/* Goes to a neighbouring leaf. If there is none, the way stays where it is. */
kvk_status descent_next(descent *way);
kvk_status descent_previous(descent *way);

static inline const tree_level *descent_leaf(const descent *way)
{
    return &way->levels[way->depth - 1];
}

page_node descent_node(const descent *way, const tree_level *page, size_t index);

#endif
