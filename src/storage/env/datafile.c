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
#define WAY_OUT                                                                                    \
    "do not write to it, and copy the sessions that are still sound into a new store (kvkeep "     \
    "verify --repair --into NEW)"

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

static kvk_status read_commits(int fd, const char *path, commit_pages *newest, commit_pages *other)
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
    size_t file_bytes = (size_t)file.st_size;
    if (got == 0)
        return fail_truncated(path);
    if (metas[0].magic != MAGIC || metas[0].version != DATA_VERSION)
        return fail_unrecognised(&metas[0], path);
    size_t page_size = metas[0].free.page_size;
    bool plausible = page_size >= 512 && page_size <= 32768 && (page_size & (page_size - 1)) == 0;
    if (got != sizeof *metas || (plausible && file_bytes < 2 * page_size))
        return fail_truncated(path);
    size_t which = metas[1].transaction > metas[0].transaction;
    if (!plausible || !meta_is_sound(&metas[0], page_size) ||
        !meta_is_sound(&metas[1], page_size) || metas[which].transaction % 2 != which)
        return FAIL(KVK_DAMAGED,
                    "%s is damaged: the first pages of its data.mdb make no sense; restore it "
                    "from a copy",
                    path);
    *newest = (commit_pages){fd, metas[which], page_size, file_bytes / page_size, 0};
    *other = *newest;
    other->meta = metas[1 - which];
    return KVK_OK;
}

kvk_status datafile_newest(int fd, const char *path, commit_pages *newest)
{
    commit_pages other;
    return read_commits(fd, path, newest, &other);
}

/* LMDB would find this out too, but only after it had rewritten the other program's lock file. */
static kvk_status check_not_foreign(int fd, const char *path)
{
    commit_pages before = {0};
    commit_pages after = {0};
    bool lacking = false;
    TRY(datafile_newest(fd, path, &before));
    TRY(pages_lack_table(&before, format_table_name(TABLE_HEADS), &lacking));
    if (!lacking)
        return KVK_OK;
    TRY(datafile_newest(fd, path, &after));
    return after.meta.transaction == before.meta.transaction ? format_fail_foreign(path) : KVK_OK;
}

kvk_status datafile_check(int fd, const char *path, bool allow_truncated, datafile *found)
{
    TRY(check_not_foreign(fd, path));
    for (size_t walks = 0, walked = 0;; walks++) {
        commit_pages file = {0};
        TRY(datafile_newest(fd, path, &file));
        if (walks > 0 && (file.meta.transaction == walked || walks == WALKS))
            return fail_truncated(path);
        *found = (datafile){file.page_size, (file.meta.last_page + 1) * file.page_size};
        kvk_status status = allow_truncated ? KVK_OK : pages_check(&file, PAGES_END);
        if (status != KVK_DAMAGED)
            return status;
        walked = file.meta.transaction;
    }
}

kvk_status datafile_explain(kvk_status status, const commit_pages *file, const char *path)
{
    if (status != KVK_DAMAGED)
        return status;
    return FAIL(KVK_DAMAGED, "LMDB's own tree in %s is damaged, at or below page %zu; " WAY_OUT,
                path, file->looked_at);
}

/* LMDB takes the meta page with the higher number, and nothing checks those numbers. But each
 * commit also files the pages that it frees under its own. KVK_OK if `other` is in fact later. */
static kvk_status check_is_later(commit_pages *other, commit_pages *chosen)
{
    size_t commits[2] = {0};
    TRY(pages_find_commit(chosen, &commits[0]));
    TRY(pages_find_commit(other, &commits[1]));
    return commits[1] > commits[0] ? KVK_OK : KVK_DAMAGED;
}

kvk_status datafile_check_pages(int fd, const char *path)
{
    commit_pages file = {0};
    commit_pages other = {0};
    TRY(read_commits(fd, path, &file, &other));
    TRY(datafile_explain(pages_check(&file, PAGES_ALL), &file, path));
    /* The pages of an older commit may have been reused, so only whole trees count. */
    kvk_status status = check_is_later(&other, &file);
    if (status == KVK_OK)
        status = pages_check(&other, PAGES_ALL);
    if (status != KVK_OK)
        return status == KVK_DAMAGED ? KVK_OK : status;
    return FAIL(KVK_DAMAGED,
                "damage to the first pages of %s hides its newest commit, so it reads as it was "
                "before that; " WAY_OUT,
                path);
}

void datafile_disown_failed_commit(int fd, const char *path)
{
    commit_pages file = {0};
    commit_pages other = {0};
    if (read_commits(fd, path, &file, &other) != KVK_OK || check_is_later(&other, &file) != KVK_OK)
        return;
    size_t offset = (file.meta.transaction + 1) % 2 * file.page_size + offsetof(meta_page, free);
    /* If this fails too, the worst is that verify tells of a commit that was in doubt. */
    ssize_t written = pwrite(fd, &file.meta.free, sizeof file.meta.free, (off_t)offset);
    (void)written;
}

kvk_status datafile_find_unused(int fd, const char *path, unused_pages *found)
{
    commit_pages file = {0};
    TRY(datafile_newest(fd, path, &file));
    return pages_find_unused(&file, found);
}
