#include "storage/env/descent.h"

#include <unistd.h>

#define TREE_INTEGER_KEYS 8

bool commit_read(const commit_pages *file, void *out, size_t size, size_t offset)
{
    return pread(file->fd, out, size, (off_t)offset) == (ssize_t)size;
}

page_header page_header_of(slice page)
{
    page_header header;
    memcpy(&header, page.data, sizeof header);
    return header;
}

size_t page_node_count(slice page)
{
    size_t lower = page_header_of(page).lower;
    bool fits = lower >= sizeof(page_header) && lower <= page.size;
    return fits ? (lower - sizeof(page_header)) / sizeof(uint16_t) : 0;
}

bool page_parse_node(slice page, size_t index, page_node *found)
{
    uint16_t place = 0;
    memcpy(&place, page.data + sizeof(page_header) + index * sizeof place, sizeof place);
    if (place % 2 != 0 || place + sizeof found->header > page.size)
        return false;
    memcpy(&found->header, page.data + place, sizeof found->header);
    size_t size = found->header.flags & NODE_LARGE ? sizeof(size_t) : found->header.size;
    size = page_header_of(page).flags == PAGE_LEAF ? size : 0;
    if (place + sizeof found->header + found->header.key_size + size > page.size)
        return false;
    found->key = (slice){page.data + place + sizeof found->header, found->header.key_size};
    found->value = (slice){found->key.data + found->key.size, size};
    return true;
}

size_t large_page_count(const page_header *header)
{
    uint32_t count = 0;
    memcpy(&count, (const uint8_t *)header + offsetof(page_header, lower), sizeof count);
    return count;
}

bool node_find_pages(const commit_pages *file, const page_node *large, size_t *first, size_t *count)
{
    page_header header;
    memcpy(first, large->value.data, sizeof *first);
    if (*first >= file->file_pages ||
        !commit_read(file, &header, sizeof header, *first * file->page_size))
        return false;
    *count = large_page_count(&header);
    return header.number == *first && header.flags == PAGE_LARGE &&
           *count <= file->file_pages - *first &&
           *count * file->page_size >= sizeof header + large->header.size;
}

int key_order(slice a, slice b)
{
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static int order_in(const descent *way, slice a, slice b)
{
    if (!way->numbered)
        return key_order(a, b);
    size_t commits[2];
    memcpy(&commits[0], a.data, sizeof *commits);
    memcpy(&commits[1], b.data, sizeof *commits);
    return (commits[0] > commits[1]) - (commits[0] < commits[1]);
}

page_node descent_node(const descent *way, const tree_level *page, size_t index)
{
    page_node found = {0};
    page_parse_node((slice){page->bytes, way->file->page_size}, index, &found);
    return found;
}

/* A key out of order hides sound records from a search. */
static bool nodes_are_sound(const descent *way, const tree_level *page, bool leaf)
{
    slice bytes = {page->bytes, way->file->page_size};
    size_t upper = page_header_of(bytes).upper;
    size_t used = upper;
    slice before = page->low;
    for (size_t i = 0; i < page->count; i++) {
        page_node found;
        if (!page_parse_node(bytes, i, &found) || found.key.data < bytes.data + upper)
            return false;
        used += (sizeof found.header + found.key.size + found.value.size + 1) / 2 * 2;
        /* LMDB ignores a branch's first key. */
        if (!leaf && i == 0)
            continue;
        if (found.key.size == 0 || found.key.size > MAX_KEY ||
            (way->numbered && found.key.size != sizeof(size_t)) ||
            (before.data && order_in(way, found.key, before) < (i > 0)))
            return false;
        before = found.key;
    }
    return used == bytes.size &&
           (!before.data || !page->high.data || order_in(way, before, page->high) < 0);
}

/* Reads the page that the level above leads to. */
static kvk_status read_level(descent *way, size_t depth)
{
    tree_level *page = &way->levels[depth];
    *page = (tree_level){way->root, page->bytes, 0, 0, {0}, {0}};
    if (depth > 0) {
        const tree_level *above = page - 1;
        page_node link = descent_node(way, above, above->index);
        page->number = (size_t)((uint64_t)link.header.flags << 32U | link.header.size);
        page->low = above->index > 0 ? link.key : above->low;
        page->high = above->index + 1 < above->count
                         ? descent_node(way, above, above->index + 1).key
                         : above->high;
    }
    commit_pages *file = way->file;
    slice bytes = {page->bytes, file->page_size};
    file->looked_at = page->number;
    if (page->number < META_PAGES || page->number > file->meta.last_page ||
        !commit_read(file, page->bytes, bytes.size, page->number * bytes.size))
        return KVK_DAMAGED;
    page_header header = page_header_of(bytes);
    bool leaf = depth + 1 == way->depth;
    page->count = page_node_count(bytes);
    bool sound = header.number == page->number &&
                 header.flags == (leaf ? PAGE_LEAF : PAGE_BRANCH) && page->count > 0 &&
                 header.lower % 2 == 0 && header.lower <= header.upper &&
                 nodes_are_sound(way, page, leaf);
    return sound ? KVK_OK : KVK_DAMAGED;
}

kvk_status descent_begin(descent *way, commit_pages *file, const tree *record, arena *memory)
{
    /* The higher flags of the tree of free pages are the environment's. */
    bool numbered = record == &file->meta.free;
    bool plain = numbered ? (record->flags & 0xFFU) == TREE_INTEGER_KEYS : record->flags == 0;
    if (!plain || record->depth > MAX_DEPTH || (record->depth == 0 && record->root != NO_PAGE))
        return KVK_DAMAGED;
    *way = (descent){file, record->root, record->depth, numbered, .over = true};
    for (size_t depth = 0; depth < way->depth; depth++)
        ALLOC(memory, way->levels[depth].bytes, file->page_size);
    return KVK_OK;
}

static size_t child_for(const descent *way, const tree_level *branch, slice wanted)
{
    size_t begin = 0;
    for (size_t end = wanted.size > 0 ? branch->count : 1; end - begin > 1;) {
        size_t middle = begin + (end - begin) / 2;
        if (order_in(way, descent_node(way, branch, middle).key, wanted) <= 0)
            begin = middle;
        else
            end = middle;
    }
    return begin;
}

kvk_status descent_seek(descent *way, slice wanted)
{
    way->over = way->depth == 0;
    way->fresh = 0;
    for (size_t depth = 0; depth < way->depth; depth++) {
        TRY(read_level(way, depth));
        if (depth + 1 < way->depth)
            way->levels[depth].index = child_for(way, &way->levels[depth], wanted);
    }
    return KVK_OK;
}

static kvk_status step(descent *way, bool forward)
{
    tree_level *levels = way->levels;
    size_t turn = way->depth > 0 ? way->depth - 1 : 0;
    while (turn > 0 && levels[turn - 1].index == (forward ? levels[turn - 1].count - 1 : 0))
        turn--;
    way->over = turn == 0;
    way->fresh = way->over ? way->depth : turn;
    if (!way->over)
        levels[turn - 1].index = forward ? levels[turn - 1].index + 1 : levels[turn - 1].index - 1;
    for (size_t depth = way->fresh; depth < way->depth; depth++) {
        TRY(read_level(way, depth));
        levels[depth].index = forward ? 0 : levels[depth].count - 1;
    }
    return KVK_OK;
}

kvk_status descent_next(descent *way)
{
    return step(way, true);
}

kvk_status descent_previous(descent *way)
{
    return step(way, false);
}
