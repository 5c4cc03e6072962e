#include "storage/env/datafile.h"

#include "storage/format.h"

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
/* A writer may reuse the pages under a walk that no snapshot protects. */
#define WALKS 100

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

/* Gives the bytes read of the first, or -1. A second that is missing stays as zeros. */
static ssize_t read_metas(int fd, meta_page metas[2])
{
    memset(metas, 0, 2 * sizeof *metas);
    ssize_t got = pread(fd, &metas[0], sizeof *metas, 0);
    return got > 0 && pread(fd, &metas[1], sizeof *metas, metas[0].free.page_size) < 0 ? -1 : got;
}

static kvk_status newest_meta(int fd, const char *path, meta_page *newest, size_t *file_bytes)
{
    meta_page metas[2];
    meta_page again[2];
    struct stat file;
    ssize_t got = 0;
    /* A commit can tear a read, and it makes the file longer before it writes a meta page. */
    do
        got = read_metas(fd, metas);
    while (got > 0 && read_metas(fd, again) > 0 && memcmp(metas, again, sizeof metas) != 0);
    if (got < 0 || fstat(fd, &file) != 0)
        return error_system(errno, "read", path);
    *file_bytes = (size_t)file.st_size;
    if (got == 0)
        return fail_truncated(path);
    if (metas[0].magic != MAGIC || metas[0].version != DATA_VERSION)
        return fail_unrecognised(&metas[0], path);
    size_t page_size = metas[0].free.page_size;
    bool plausible = page_size >= 512 && page_size <= 32768 && (page_size & (page_size - 1)) == 0;
    if (got != sizeof *metas || (plausible && *file_bytes < 2 * page_size))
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

/* LMDB would find this out too, but only after it had rewritten the other program's lock file. */
static kvk_status check_not_foreign(int fd, const char *path)
{
    meta_page before = {0};
    meta_page after = {0};
    size_t file_bytes = 0;
    bool lacking = false;
    TRY(newest_meta(fd, path, &before, &file_bytes));
    TRY(pages_lack_table(fd, &before, format_table_name(TABLE_HEADS), &lacking));
    if (!lacking)
        return KVK_OK;
    TRY(newest_meta(fd, path, &after, &file_bytes));
    return after.transaction == before.transaction ? format_fail_foreign(path) : KVK_OK;
}

kvk_status datafile_check(int fd, const char *path, bool allow_truncated, datafile *found)
{
    TRY(check_not_foreign(fd, path));
    for (size_t walks = 0, walked = 0;; walks++) {
        meta_page meta = {0};
        size_t file_bytes = 0;
        size_t page = 0;
        TRY(newest_meta(fd, path, &meta, &file_bytes));
        if (walks > 0 && (meta.transaction == walked || walks == WALKS))
            return fail_truncated(path);
        *found = (datafile){meta.free.page_size, (meta.last_page + 1) * meta.free.page_size};
        kvk_status status =
            allow_truncated ? KVK_OK : pages_check(fd, &meta, file_bytes, PAGES_END, &page);
        if (status != KVK_DAMAGED)
            return status;
        walked = meta.transaction;
    }
}

static kvk_status check_pages(int fd, const char *path, pages_scope scope)
{
    meta_page meta = {0};
    size_t file_bytes = 0;
    size_t page = 0;
    TRY(newest_meta(fd, path, &meta, &file_bytes));
    kvk_status status = pages_check(fd, &meta, file_bytes, scope, &page);
    if (status != KVK_DAMAGED)
        return status;
    return FAIL(KVK_DAMAGED,
                "LMDB's own tree in %s is damaged, at or below page %zu; do not write to it, and "
                "copy the sessions that are still sound into a new store (kvkeep verify --repair "
                "--into NEW)",
                path, page);
}

kvk_status datafile_check_pages(int fd, const char *path)
{
    return check_pages(fd, path, PAGES_ALL);
}

kvk_status datafile_check_mutable_pages(int fd, const char *path)
{
    return check_pages(fd, path, PAGES_MUTABLE);
}

kvk_status datafile_find_unused(int fd, const char *path, unused_pages *found)
{
    meta_page meta = {0};
    size_t file_bytes = 0;
    TRY(newest_meta(fd, path, &meta, &file_bytes));
    return pages_find_unused(fd, &meta, file_bytes, found);
}
