#include "storage/datafile.h"

#include <errno.h>
#include <lmdb.h>
#include <sys/stat.h>
#include <unistd.h>

#if MDB_VERSION_MAJOR != 0 || MDB_VERSION_MINOR != 9
#error "kvkeep stores are LMDB 0.9 files, which LMDB 1.0 cannot read: build with LMDB 0.9"
#endif

#define MAGIC 0xBEEFC0DEU
#define MAGIC_SWAPPED 0xDEC0EFBEU
#define DATA_VERSION 1
#define MAX_DEPTH 32
#define NO_PAGE SIZE_MAX

enum {
    PAGE_BRANCH = 1,
    PAGE_LEAF = 2,
    PAGE_META = 8,
    NODE_LARGE = 1
};

typedef struct page_header {
    size_t number;
    uint16_t unused, flags, lower, upper;
} page_header;

typedef struct node_header {
    uint32_t size;  /* in a branch, the low half of the child's number */
    uint16_t flags; /* and there, the high half */
    uint16_t key_size;
} node_header;

typedef struct tree {
    uint32_t page_size; /* in the first tree alone */
    uint16_t flags, depth;
    size_t branches, leaves, overflows, entries, root;
} tree;

typedef struct meta_page {
    page_header header;
    uint32_t magic, version;
    size_t address, map_size;
    tree free, main;
    size_t last_page, transaction;
} meta_page;

static bool read_at(int fd, void *out, size_t size, size_t offset)
{
    return pread(fd, out, size, (off_t)offset) == (ssize_t)size;
}

static kvk_status fail_unrecognised(const meta_page *first, const char *path)
{
    /* Other versions and word sizes put the same magic number at another offset. */
    uint32_t words[10];
    memcpy(words, first, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (words[i] == MAGIC || words[i] == MAGIC_SWAPPED)
            return FAIL(KVK_UNSUPPORTED,
                        "%s was written by an incompatible LMDB (another version, word size or "
                        "byte order), and this kvkeep uses %d.%d; export its sessions with the "
                        "kvkeep that wrote it, and import them into a new store",
                        path, MDB_VERSION_MAJOR, MDB_VERSION_MINOR);
    return FAIL(KVK_NOT_A_STORE,
                "%s is not a kvkeep store: its data.mdb is no LMDB file, or its start is "
                "destroyed; choose another directory, or restore it from a copy",
                path);
}

static kvk_status fail_truncated(const char *path)
{
    return FAIL(KVK_DAMAGED, "%s is damaged: its data.mdb is truncated; restore it from a copy",
                path);
}

static bool meta_is_sound(const meta_page *meta, size_t page_size)
{
    return meta->magic == MAGIC && meta->version == DATA_VERSION &&
           meta->header.flags == PAGE_META && meta->free.page_size == page_size &&
           meta->last_page > 0 && meta->last_page < SIZE_MAX / 4 / page_size;
}

static kvk_status newest_meta(int fd, const char *path, meta_page *newest)
{
    meta_page metas[2] = {0};
    ssize_t got = pread(fd, &metas[0], sizeof *metas, 0);
    if (got < 0)
        return error_system(errno, "read", path);
    if (got == 0)
        return fail_truncated(path);
    if (metas[0].magic != MAGIC || metas[0].version != DATA_VERSION)
        return fail_unrecognised(&metas[0], path);
    size_t page_size = metas[0].free.page_size;
    bool plausible = page_size >= 512 && page_size <= 65536 && (page_size & (page_size - 1)) == 0;
    if (got != sizeof *metas || (plausible && !read_at(fd, &metas[1], sizeof *metas, page_size)))
        return fail_truncated(path);
    size_t which = metas[1].transaction > metas[0].transaction;
    *newest = metas[which];
    if (!plausible || !meta_is_sound(&metas[0], page_size) ||
        !meta_is_sound(&metas[1], page_size) || newest->transaction % 2 != which)
        return FAIL(KVK_DAMAGED,
                    "%s is damaged: the first pages of its data.mdb make no sense; restore it "
                    "from a copy",
                    path);
    return KVK_OK;
}

/* A walk over LMDB's tree of free pages, which counts those past the end of the file. */
typedef struct free_walk {
    int fd;
    size_t page_size, file_pages;
    size_t words_left; /* bounds the walk of a damaged tree */
    size_t past_end;
} free_walk;

static bool spend(free_walk *walk, size_t words)
{
    bool enough = words <= walk->words_left;
    walk->words_left -= enough ? words : 0;
    return enough;
}

/* A list is a count, then that many page numbers, descending. */
static bool walk_list(free_walk *walk, size_t offset)
{
    size_t count = 0;
    if (!read_at(walk->fd, &count, sizeof count, offset))
        return false;
    for (size_t i = 1; i <= count; i++) {
        size_t page = 0;
        if (!spend(walk, 1) || !read_at(walk->fd, &page, sizeof page, offset + i * sizeof page))
            return false;
        if (page < walk->file_pages)
            break;
        walk->past_end++;
    }
    return true;
}

static bool walk_leaf_node(free_walk *walk, const node_header *node, size_t offset)
{
    offset += sizeof *node + node->key_size;
    if (!(node->flags & NODE_LARGE))
        return walk_list(walk, offset);
    size_t page = 0;
    return read_at(walk->fd, &page, sizeof page, offset) && page < walk->file_pages &&
           walk_list(walk, page * walk->page_size + sizeof(page_header));
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static bool walk_page(free_walk *walk, size_t page, int depth)
{
    size_t start = page * walk->page_size;
    page_header header;
    if (depth > MAX_DEPTH || page >= walk->file_pages ||
        !read_at(walk->fd, &header, sizeof header, start) ||
        !(header.flags & (PAGE_BRANCH | PAGE_LEAF)))
        return false;
    for (size_t at = sizeof header; at < header.lower; at += sizeof(uint16_t)) {
        uint16_t place = 0;
        node_header node;
        if (!spend(walk, 1) || !read_at(walk->fd, &place, sizeof place, start + at) ||
            !read_at(walk->fd, &node, sizeof node, start + place))
            return false;
        size_t child = (size_t)((uint64_t)node.flags << 32U | node.size);
        if (header.flags & PAGE_LEAF ? !walk_leaf_node(walk, &node, start + place)
                                     : !walk_page(walk, child, depth + 1))
            return false;
    }
    return true;
}

/* A healthy file ends early if its last pages were freed before they were ever written. */
static bool is_whole(int fd, const meta_page *meta, size_t file_bytes)
{
    size_t page_size = meta->free.page_size;
    free_walk walk = {fd, page_size, file_bytes / page_size, 0, 0};
    if (walk.file_pages > meta->last_page)
        return true;
    size_t missing = meta->last_page + 1 - walk.file_pages;
    walk.words_left = 4 * (walk.file_pages + missing);
    return missing <= file_bytes / sizeof(size_t) && meta->free.root != NO_PAGE &&
           walk_page(&walk, meta->free.root, 0) && walk.past_end == missing;
}

kvk_status datafile_check(int fd, const char *path, datafile *found)
{
    meta_page meta;
    TRY(newest_meta(fd, path, &meta));
    for (;;) {
        struct stat file;
        if (fstat(fd, &file) != 0)
            return error_system(errno, "read", path);
        if (is_whole(fd, &meta, (size_t)file.st_size))
            break;
        /* A writer may have reused the pages under the walk. */
        size_t walked = meta.transaction;
        TRY(newest_meta(fd, path, &meta));
        if (meta.transaction == walked)
            return fail_truncated(path);
    }
    *found = (datafile){meta.free.page_size, (meta.last_page + 1) * meta.free.page_size};
    return KVK_OK;
}
