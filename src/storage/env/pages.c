#include "storage/env/pages.h"

#include "storage/format.h"

#include <stdlib.h>
#include <unistd.h>

#define LIST_WORDS 512

typedef enum contents {
    FREE_LISTS,
    TREES,
    RECORDS
} contents;

typedef struct walk {
    commit_pages *file;
    pages_scope scope;
    uint8_t *seen; /* a bit for each page */
    size_t free_past_end;
    arena memory;
} walk;

static bool is_named(const page_node *found, const char *name)
{
    return found->key.size == strlen(name) && memcmp(found->key.data, name, found->key.size) == 0;
}

static bool claim(walk *at, size_t page)
{
    if (page < META_PAGES || page > at->file->meta.last_page || at->seen[page / 8] & 1U << page % 8)
        return false;
    at->seen[page / 8] |= (uint8_t)(1U << page % 8);
    return true;
}

/* A list is a count, then that many page numbers, descending. Only a large one has an `offset`. */
static bool walk_free_list(walk *at, const page_node *list, size_t offset)
{
    size_t words[LIST_WORDS];
    size_t capacity = list->header.size / sizeof *words;
    for (size_t i = 0, count = 0, before = NO_PAGE; i <= count; i++) {
        if (i >= capacity)
            return false;
        if (i % LIST_WORDS == 0) {
            size_t size = (capacity - i < LIST_WORDS ? capacity - i : LIST_WORDS) * sizeof *words;
            if (offset == 0)
                memcpy(words, list->value.data + i * sizeof *words, size);
            else if (!commit_read(at->file, words, size, offset + i * sizeof *words))
                return false;
        }
        size_t word = words[i % LIST_WORDS];
        if (i == 0) {
            count = word;
            continue;
        }
        if (word >= before || !claim(at, word))
            return false;
        before = word;
        at->free_past_end += word >= at->file->file_pages;
    }
    return true;
}

/* Claims the pages of a large value, and gives its offset in the file. */
static bool walk_large(walk *at, const page_node *found, size_t *offset)
{
    size_t first = 0;
    size_t count = large_pages_for(at->file->page_size, found->header.size);
    memcpy(&first, found->value.data, sizeof first);
    if (at->scope != PAGES_TREES && !node_find_pages(at->file, found, &first, &count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!claim(at, first + i))
            return false;
    *offset = first * at->file->page_size + sizeof(page_header);
    return true;
}

static bool parse_tree(const page_node *found, tree *named)
{
    if (found->header.flags != NODE_TREE || found->value.size != sizeof *named)
        return false;
    memcpy(named, found->value.data, sizeof *named);
    return true;
}

static bool is_in_scope(const walk *at, const page_node *found)
{
    for (table which = 0; which < TABLE_COUNT; which++)
        if (table_is_mutable(which) && is_named(found, format_table_name(which)))
            return true;
    return at->scope > PAGES_MUTABLE;
}

/* NOLINTBEGIN(misc-no-recursion): only the main tree holds others */
static kvk_status walk_tree(walk *at, const tree *record, contents kind);

static kvk_status walk_value(walk *at, const page_node *found, contents kind)
{
    if (kind == TREES) {
        tree named;
        if (!is_in_scope(at, found))
            return KVK_OK;
        return parse_tree(found, &named) ? walk_tree(at, &named, RECORDS) : KVK_DAMAGED;
    }
    size_t offset = 0;
    bool sound = found->header.flags == NODE_LARGE ? walk_large(at, found, &offset)
                                                   : found->header.flags == 0;
    return sound && (kind == RECORDS || walk_free_list(at, found, offset)) ? KVK_OK : KVK_DAMAGED;
}

static kvk_status walk_tree(walk *at, const tree *record, contents kind)
{
    descent way;
    TRY(descent_begin(&way, at->file, record, &at->memory));
    TRY(descent_seek(&way, (slice){0}));
    while (!way.over) {
        for (size_t depth = way.fresh; depth < way.depth; depth++)
            if (!claim(at, way.levels[depth].number))
                return KVK_DAMAGED;
        const tree_level *leaf = descent_leaf(&way);
        for (size_t i = 0; i < leaf->count; i++) {
            page_node found = descent_node(&way, leaf, i);
            at->file->looked_at = leaf->number;
            TRY(walk_value(at, &found, kind));
        }
        TRY(descent_next(&way));
    }
    return KVK_OK;
}
/* NOLINTEND(misc-no-recursion) */

/* Leaves `seen` to be freed. */
static kvk_status walk_trees(walk *at)
{
    const commit_pages *file = at->file;
    size_t pages = file->meta.last_page + 1;
    /* A healthy file ends early if its last pages were freed before they were ever written. */
    size_t missing = pages > file->file_pages ? pages - file->file_pages : 0;
    if (missing > file->file_pages * (file->page_size / sizeof(size_t)))
        return KVK_DAMAGED;
    at->seen = calloc(pages / 8 + 1, 1);
    kvk_status status = at->seen ? walk_tree(at, &file->meta.free, FREE_LISTS) : FAIL_MEMORY();
    if (status == KVK_OK && at->free_past_end != missing)
        status = KVK_DAMAGED;
    if (status == KVK_OK && at->scope > PAGES_FREE)
        status = walk_tree(at, &file->meta.main, TREES);
    arena_free(&at->memory);
    return status;
}

kvk_status pages_check(commit_pages *file, pages_scope scope)
{
    if (scope == PAGES_END && file->meta.last_page < file->file_pages)
        return KVK_OK;
    walk at = {.file = file, .scope = scope};
    kvk_status status = walk_trees(&at);
    free(at.seen);
    return status;
}

kvk_status pages_find_table(commit_pages *file, table which, tree *found, arena *memory)
{
    const char *name = format_table_name(which);
    descent way;
    TRY(descent_begin(&way, file, &file->meta.main, memory));
    TRY(descent_seek(&way, (slice){(const uint8_t *)name, strlen(name)}));
    for (size_t i = 0; !way.over && i < descent_leaf(&way)->count; i++) {
        page_node named = descent_node(&way, descent_leaf(&way), i);
        if (is_named(&named, name) && parse_tree(&named, found))
            return KVK_OK;
    }
    return KVK_DAMAGED;
}

kvk_status pages_find_unused(commit_pages *file, unused_pages *found)
{
    walk at = {.file = file, .scope = PAGES_FREE};
    kvk_status status = walk_trees(&at);
    *found = (unused_pages){file->meta.transaction, file->meta.last_page,
                            status == KVK_OK ? at.seen : NULL};
    if (status != KVK_OK)
        free(at.seen);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

bool pages_value_is_stale(const unused_pages *unused, size_t page_size, const void *value)
{
    /* The map is aligned only to the system's pages. */
    if (!unused->bits || page_size > (size_t)sysconf(_SC_PAGESIZE))
        return false;
    const uint8_t *inside = (const uint8_t *)value - 1;
    slice page = {inside - (uintptr_t)inside % page_size, page_size};
    return page_is_unused(unused, page_header_of(page).number);
}

static kvk_status find_commit(commit_pages *file, size_t *commit, arena *memory)
{
    const size_t highest = SIZE_MAX;
    descent way;
    TRY(descent_begin(&way, file, &file->meta.free, memory));
    TRY(descent_seek(&way, (slice){(const uint8_t *)&highest, sizeof highest}));
    *commit = 0;
    if (!way.over) {
        const tree_level *leaf = descent_leaf(&way);
        memcpy(commit, descent_node(&way, leaf, leaf->count - 1).key.data, sizeof *commit);
    }
    return KVK_OK;
}

kvk_status pages_find_commit(commit_pages *file, size_t *commit)
{
    arena memory = {0};
    kvk_status status = find_commit(file, commit, &memory);
    arena_free(&memory);
    return status;
}

static bool leaf_lacks(slice page, const char *name)
{
    for (size_t i = 0; i < page_node_count(page); i++) {
        page_node found;
        if (!page_parse_node(page, i, &found) || is_named(&found, name))
            return false;
    }
    return true;
}

kvk_status pages_lack_table(const commit_pages *file, const char *name, bool *lacking)
{
    size_t root = file->meta.main.root;
    slice page = {malloc(file->page_size), file->page_size};
    if (!page.data)
        return FAIL_MEMORY();
    /* A store's few tables fit one leaf. */
    *lacking = root == NO_PAGE;
    if (root <= file->meta.last_page &&
        commit_read(file, (void *)page.data, page.size, root * page.size) &&
        page_header_of(page).number == root)
        *lacking = page_header_of(page).flags == PAGE_LEAF ? leaf_lacks(page, name)
                                                           : file->meta.main.depth > 1;
    free((void *)page.data);
    return KVK_OK;
}

static kvk_status search_with(int fd, size_t page_size, leaf_visitor *visit, void *context,
                              arena *memory)
{
    const commit_pages file = {.fd = fd};
    uint8_t *buffer = NULL;
    ALLOC(memory, buffer, page_size);
    slice page = {buffer, page_size};
    for (size_t at = META_PAGES; commit_read(&file, buffer, page_size, at * page_size); at++)
        for (size_t i = 0; page_header_of(page).flags == PAGE_LEAF && i < page_node_count(page);
             i++) {
            page_node found;
            if (page_parse_node(page, i, &found) && found.header.flags == 0)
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
