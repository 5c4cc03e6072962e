#include "storage/env/pages.h"

#include "base/arena.h"
#include "storage/format.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_DEPTH 32
#define META_PAGES 2
#define NO_PAGE SIZE_MAX
#define TREE_INTEGER_KEYS 8
#define LIST_WORDS 512
#define MAX_KEY 511

enum {
    NODE_LARGE = 1,
    NODE_TREE = 2
};

typedef struct node_header {
    uint32_t size;  /* in a branch, the low half of the child's number */
    uint16_t flags; /* and there, the high half */
    uint16_t key_size;
} node_header;

typedef struct node {
    node_header header;
    slice key;
    slice value; /* for a large one, the number of its first page */
} node;

static bool read_at(int fd, void *out, size_t size, size_t offset)
{
    return pread(fd, out, size, (off_t)offset) == (ssize_t)size;
}

static page_header header_of(slice page)
{
    page_header header;
    memcpy(&header, page.data, sizeof header);
    return header;
}

static size_t node_count(slice page)
{
    size_t lower = header_of(page).lower;
    bool fits = lower >= sizeof(page_header) && lower <= page.size;
    return fits ? (lower - sizeof(page_header)) / sizeof(uint16_t) : 0;
}

static bool node_parse(slice page, size_t index, node *found)
{
    uint16_t place = 0;
    memcpy(&place, page.data + sizeof(page_header) + index * sizeof place, sizeof place);
    if (place % 2 != 0 || place + sizeof found->header > page.size)
        return false;
    memcpy(&found->header, page.data + place, sizeof found->header);
    size_t size = found->header.flags & NODE_LARGE ? sizeof(size_t) : found->header.size;
    size = header_of(page).flags == PAGE_LEAF ? size : 0;
    if (place + sizeof found->header + found->header.key_size + size > page.size)
        return false;
    found->key = (slice){page.data + place + sizeof found->header, found->header.key_size};
    found->value = (slice){found->key.data + found->key.size, size};
    return true;
}

typedef enum contents {
    FREE_LISTS,
    TREES,
    RECORDS
} contents;

/* The latest key of a tree, in the order of the walk. */
typedef struct frontier {
    uint8_t key[MAX_KEY];
    size_t size;
    bool in_branch; /* then the next key may be the same */
} frontier;

typedef struct walk {
    int fd;
    size_t page_size, file_pages, last_page;
    uint8_t *seen;    /* a bit for each page */
    uint8_t *buffers; /* a page for each level of the main tree, then of another */
    size_t free_past_end;
    size_t page; /* the one being looked at */
    pages_scope scope;
    frontier latest[RECORDS + 1];
} walk;

/* A key out of order hides sound records from a search. */
static bool follows(frontier *latest, slice next, bool in_branch, contents kind)
{
    if (next.size == 0 || next.size > MAX_KEY ||
        (kind == FREE_LISTS && next.size != sizeof(size_t)))
        return false;
    int order = memcmp(next.data, latest->key, next.size < latest->size ? next.size : latest->size);
    if (order == 0) {
        order = (next.size > latest->size) - (next.size < latest->size);
    } else if (kind == FREE_LISTS) {
        size_t commits[2];
        memcpy(&commits[0], latest->key, next.size);
        memcpy(&commits[1], next.data, next.size);
        order = commits[1] > commits[0] ? 1 : -1;
    }
    if (order < 0 || (order == 0 && !latest->in_branch))
        return false;
    memcpy(latest->key, next.data, next.size);
    latest->size = next.size;
    latest->in_branch = in_branch;
    return true;
}

static bool is_named(const node *found, const char *name)
{
    return found->key.size == strlen(name) && memcmp(found->key.data, name, found->key.size) == 0;
}

static bool claim(walk *at, size_t page)
{
    if (page < META_PAGES || page > at->last_page || at->seen[page / 8] & 1U << page % 8)
        return false;
    at->seen[page / 8] |= (uint8_t)(1U << page % 8);
    return true;
}

/* A list is a count, then that many page numbers, descending. */
static bool walk_free_list(walk *at, size_t offset, size_t size)
{
    size_t count = 0;
    if (!read_at(at->fd, &count, sizeof count, offset) || count >= size / sizeof count)
        return false;
    size_t words[LIST_WORDS];
    for (size_t i = 0, before = NO_PAGE; i < count; before = words[i++ % LIST_WORDS]) {
        size_t wanted = count - i < LIST_WORDS ? count - i : LIST_WORDS;
        if (i % LIST_WORDS == 0 &&
            !read_at(at->fd, words, wanted * sizeof *words, offset + (i + 1) * sizeof *words))
            return false;
        size_t page = words[i % LIST_WORDS];
        if (page >= before || !claim(at, page))
            return false;
        at->free_past_end += page >= at->file_pages;
    }
    return true;
}

/* Claims the pages of a large value, and gives its offset in the file. */
static bool walk_large(walk *at, const node *found, size_t *offset)
{
    size_t first = 0;
    uint32_t count = 0;
    page_header header;
    memcpy(&first, found->value.data, sizeof first);
    if (first >= at->file_pages || !read_at(at->fd, &header, sizeof header, first * at->page_size))
        return false;
    memcpy(&count, (const uint8_t *)&header + offsetof(page_header, lower), sizeof count);
    if (header.number != first || header.flags != PAGE_LARGE || count > at->file_pages - first ||
        count * at->page_size < sizeof header + found->header.size)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!claim(at, first + i))
            return false;
    *offset = first * at->page_size + sizeof header;
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): at most two trees of MAX_DEPTH levels */
static bool walk_tree(walk *at, const tree *tree_record, contents kind);

static bool walk_value(walk *at, const node *found, size_t offset, contents kind)
{
    if (kind == TREES) {
        if (at->scope != PAGES_ALL && !is_named(found, format_table_name(TABLE_HEADS)) &&
            !is_named(found, format_table_name(TABLE_INDEX)))
            return true;
        tree named;
        if (found->header.flags != NODE_TREE || found->value.size != sizeof named)
            return false;
        memcpy(&named, found->value.data, sizeof named);
        return walk_tree(at, &named, RECORDS);
    }
    if (found->header.flags == NODE_LARGE ? !walk_large(at, found, &offset)
                                          : found->header.flags != 0)
        return false;
    return kind == RECORDS || walk_free_list(at, offset, found->header.size);
}

static bool walk_page(walk *at, size_t number, size_t height, contents kind)
{
    uint8_t *buffer = at->buffers + (height + (kind == TREES ? MAX_DEPTH : 0)) * at->page_size;
    slice page = {buffer, at->page_size};
    at->page = number;
    if (!claim(at, number) || !read_at(at->fd, buffer, page.size, number * page.size))
        return false;
    page_header header = header_of(page);
    size_t count = node_count(page);
    if (header.number != number || header.flags != (height > 0 ? PAGE_BRANCH : PAGE_LEAF) ||
        count == 0 || header.lower % 2 != 0 || header.lower > header.upper)
        return false;
    size_t used = header.upper;
    for (size_t i = 0; i < count; i++) {
        node found;
        if (!node_parse(page, i, &found) || found.key.data < buffer + header.upper)
            return false;
        /* LMDB ignores a branch's first key. */
        if ((height == 0 || i > 0) && !follows(&at->latest[kind], found.key, height > 0, kind))
            return false;
        used += (sizeof found.header + found.key.size + found.value.size + 1) / 2 * 2;
        size_t child = (size_t)((uint64_t)found.header.flags << 32U | found.header.size);
        size_t offset = number * page.size + (size_t)(found.value.data - buffer);
        if (height > 0 ? !walk_page(at, child, height - 1, kind)
                       : !walk_value(at, &found, offset, kind))
            return false;
        at->page = number;
    }
    return used == page.size;
}

static bool walk_tree(walk *at, const tree *tree_record, contents kind)
{
    /* The higher flags of the tree of free pages are the environment's. */
    bool plain = kind == FREE_LISTS ? (tree_record->flags & 0xFFU) == TREE_INTEGER_KEYS
                                    : tree_record->flags == 0;
    if (!plain || tree_record->depth > MAX_DEPTH)
        return false;
    at->latest[kind].size = 0;
    return tree_record->depth == 0
               ? tree_record->root == NO_PAGE
               : walk_page(at, tree_record->root, tree_record->depth - 1U, kind);
}
/* NOLINTEND(misc-no-recursion) */

static kvk_status walk_trees(walk *at, const meta_page *meta, bool tables, arena *memory)
{
    /* A healthy file ends early if its last pages were freed before they were ever written. */
    size_t missing = at->last_page < at->file_pages ? 0 : at->last_page + 1 - at->file_pages;
    if (missing > at->file_pages * (at->page_size / sizeof(size_t)))
        return KVK_DAMAGED;
    ALLOC(memory, at->seen, at->last_page / 8 + 1);
    ALLOC(memory, at->buffers, at->page_size * 2 * MAX_DEPTH);
    bool sound = walk_tree(at, &meta->free, FREE_LISTS) && at->free_past_end == missing &&
                 (!tables || walk_tree(at, &meta->main, TREES));
    return sound ? KVK_OK : KVK_DAMAGED;
}

static walk walk_begin(int fd, const meta_page *meta, size_t file_bytes, pages_scope scope)
{
    size_t page_size = meta->free.page_size;
    return (walk){fd, page_size, file_bytes / page_size, meta->last_page, .scope = scope};
}

kvk_status pages_check(int fd, const meta_page *meta, size_t file_bytes, pages_scope scope,
                       size_t *damaged_page)
{
    walk at = walk_begin(fd, meta, file_bytes, scope);
    if (scope == PAGES_END && at.last_page < at.file_pages)
        return KVK_OK;
    arena memory = {0};
    kvk_status status = walk_trees(&at, meta, scope != PAGES_END, &memory);
    arena_free(&memory);
    *damaged_page = at.page;
    return status;
}

kvk_status pages_find_unused(int fd, const meta_page *meta, size_t file_bytes, unused_pages *found)
{
    walk at = walk_begin(fd, meta, file_bytes, PAGES_END);
    *found = (unused_pages){meta->transaction, meta->last_page, NULL};
    arena memory = {0};
    kvk_status status = walk_trees(&at, meta, false, &memory);
    if (status == KVK_OK && (found->bits = malloc(at.last_page / 8 + 1)))
        memcpy(found->bits, at.seen, at.last_page / 8 + 1);
    else if (status == KVK_OK)
        status = FAIL_MEMORY();
    arena_free(&memory);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

bool pages_value_is_stale(const unused_pages *unused, size_t page_size, const void *value)
{
    /* The map is aligned only to the system's pages. */
    if (!unused->bits || page_size > (size_t)sysconf(_SC_PAGESIZE))
        return false;
    const uint8_t *inside = (const uint8_t *)value - 1;
    size_t number = header_of((slice){inside - (uintptr_t)inside % page_size, page_size}).number;
    return number <= unused->last_page && unused->bits[number / 8] & 1U << number % 8;
}

static bool leaf_lacks(slice page, const char *name)
{
    for (size_t i = 0; i < node_count(page); i++) {
        node found;
        if (!node_parse(page, i, &found) || is_named(&found, name))
            return false;
    }
    return true;
}

kvk_status pages_lack_table(int fd, const meta_page *meta, const char *name, bool *lacking)
{
    size_t root = meta->main.root;
    slice page = {malloc(meta->free.page_size), meta->free.page_size};
    if (!page.data)
        return FAIL_MEMORY();
    /* A store's few tables fit one leaf. */
    *lacking = root == NO_PAGE;
    if (root <= meta->last_page && read_at(fd, (void *)page.data, page.size, root * page.size) &&
        header_of(page).number == root)
        *lacking =
            header_of(page).flags == PAGE_LEAF ? leaf_lacks(page, name) : meta->main.depth > 1;
    free((void *)page.data);
    return KVK_OK;
}

static kvk_status search_with(int fd, size_t page_size, leaf_visitor *visit, void *context,
                              arena *memory)
{
    uint8_t *buffer = NULL;
    ALLOC(memory, buffer, page_size);
    slice page = {buffer, page_size};
    for (size_t number = META_PAGES; read_at(fd, buffer, page_size, number * page_size); number++)
        for (size_t i = 0; header_of(page).flags == PAGE_LEAF && i < node_count(page); i++) {
            node found;
            if (node_parse(page, i, &found) && found.header.flags == 0)
                TRY(visit(context, found.key, found.value));
        }
    return KVK_OK;
}

kvk_status pages_search(int fd, size_t page_size, leaf_visitor *visit, void *context)
{
    arena memory = {0};
    kvk_status status = search_with(fd, page_size, visit, context, &memory);
    arena_free(&memory);
    return status;
}
