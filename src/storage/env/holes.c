/* LMDB files the pages that a commit frees under that commit's number, K. Only the states before K
 * use them. So they can become holes once no snapshot is older than K, and no power cut can lead
 * back before K. That holds for all but the latest commit, since a commit syncs the one before it,
 * unless its handle never syncs and so promises nothing. For the latest it takes a sync.
 *
 * The writer's lock keeps LMDB from taking a page meanwhile, so the list is read again whenever
 * somebody else has had a turn. */
#include "storage/env/holes.h"

#include "base/ranges.h"
#include "storage/env/admission.h"
#include "storage/env/attach.h"
#include "storage/env/readers.h"
#include "storage/platform.h"

#include <errno.h>
#include <lmdb.h>
#include <stdlib.h>
#include <unistd.h>

#define FREE_LISTS 0 /* LMDB's own table */
#define META_PAGES 2
/* A turn of the writer's lock clears so many bytes, and a call counts as so many more. */
#define TURN_BYTES ((int64_t)16 << 20U)
#define CALL_BYTES ((int64_t)128 << 10U)
#define ZEROS_BYTES ((size_t)64 << 10U)

static uint64_t tree_bytes(const env *shared, MDB_txn *in, MDB_dbi which)
{
    MDB_stat sums = {0};
    (void)mdb_stat(in, which, &sums);
    return (sums.ms_branch_pages + sums.ms_leaf_pages + sums.ms_overflow_pages) * shared->page_size;
}

uint64_t holes_table_bytes(const env *shared, MDB_txn *in)
{
    uint64_t bytes = 0;
    for (table which = 0; which < TABLE_COUNT; which++)
        bytes += tree_bytes(shared, in, shared->tables[which]);
    return bytes;
}

uint64_t holes_list_bytes(const env *shared, MDB_txn *in)
{
    return tree_bytes(shared, in, FREE_LISTS);
}

/* The lists of the commits from `first` to `last`. */
typedef struct free_pages {
    size_t first, last;
    size_t count;
    uint8_t *bits; /* optional: one for each page below `end` */
    size_t end;
} free_pages;

static bool is_marked(const free_pages *found, size_t page)
{
    return (found->bits[page / 8] & 1U << page % 8) != 0;
}

/* A list is a count, then that many page numbers, descending. */
static int add_list(free_pages *found, const MDB_val *list)
{
    const uint8_t *words = list->mv_data;
    size_t count = 0;
    if (list->mv_size >= sizeof count)
        memcpy(&count, words, sizeof count);
    if (count >= list->mv_size / sizeof count)
        return MDB_CORRUPTED;
    found->count += count;
    for (size_t i = 1, page = 0, before = found->end; found->bits && i <= count; i++) {
        memcpy(&page, words + i * sizeof page, sizeof page);
        if (page < META_PAGES || page >= before || is_marked(found, page))
            return MDB_CORRUPTED;
        found->bits[page / 8] |= (uint8_t)(1U << page % 8);
        before = page;
    }
    return 0;
}

static int add_lists(MDB_txn *reader, free_pages *found)
{
    MDB_cursor *cursor = NULL;
    int error = mdb_cursor_open(reader, FREE_LISTS, &cursor);
    if (error != 0)
        return error;
    size_t commit = found->first;
    MDB_val name = {sizeof commit, &commit};
    MDB_val list = {0};
    for (MDB_cursor_op move = MDB_SET_RANGE; error == 0; move = MDB_NEXT) {
        error = mdb_cursor_get(cursor, &name, &list, move);
        if (error == 0 && name.mv_size != sizeof commit)
            error = MDB_CORRUPTED;
        if (error != 0)
            break;
        memcpy(&commit, name.mv_data, sizeof commit);
        error = commit <= found->last ? add_list(found, &list) : MDB_NOTFOUND;
    }
    mdb_cursor_close(cursor);
    return error == MDB_NOTFOUND ? 0 : error;
}

/* LMDB shows its lists only to a transaction that reads. */
static kvk_status read_lists(const env *shared, free_pages *found, page_survey *survey)
{
    MDB_txn *reader = NULL;
    int error = mdb_txn_begin(shared->lmdb, NULL, MDB_RDONLY, &reader);
    if (error != 0)
        return env_fail(shared, error, "read");
    if (survey) {
        survey->commit = mdb_txn_id(reader);
        survey->in_use = holes_table_bytes(shared, reader) + holes_list_bytes(shared, reader);
    }
    if (found->first <= found->last)
        error = add_lists(reader, found);
    mdb_txn_abort(reader);
    return error == 0 ? KVK_OK : env_fail(shared, error, "read");
}

kvk_status holes_survey(const env *shared, page_survey *found)
{
    uint64_t oldest = readers_oldest(shared);
    *found = (page_survey){.has_readers = oldest != NO_READER};
    free_pages held = {.first = oldest + found->has_readers, .last = SIZE_MAX - 1};
    TRY(read_lists(shared, &held, found));
    found->held = (uint64_t)held.count * shared->page_size;
    return KVK_OK;
}

/* One pass over the file. It goes downwards, since LMDB takes the lowest free pages first. */
typedef struct pass {
    bool erases;
    uint64_t target;
    size_t durable; /* a commit that a power cut cannot undo */
    size_t awaited; /* the commit before which no snapshot should be */
    size_t next;    /* the pages from here on are done */
    size_t listed;  /* the commit whose pages are in `free` */
    free_pages free;
    int64_t turn_left;
    bool changed;
    bool held; /* a snapshot is older than `awaited` */
    holder_text holder;
} pass;

static int write_zeros(int fd, uint64_t offset, uint64_t bytes)
{
    uint8_t *buffer = malloc(ZEROS_BYTES);
    int error = buffer ? 0 : ENOMEM;
    size_signal signal;
    platform_hold_size_signal(&signal);
    for (uint64_t end = offset + bytes; error == 0 && offset < end;) {
        ssize_t size = pread(fd, buffer, end - offset < ZEROS_BYTES ? end - offset : ZEROS_BYTES,
                             (off_t)offset);
        if (size > 0 && (buffer[0] != 0 || memcmp(buffer, buffer + 1, (size_t)size - 1) != 0))
            size = pwrite(fd, memset(buffer, 0, (size_t)size), (size_t)size, (off_t)offset);
        if (size < 0 && errno != EINTR)
            error = errno;
        if (size >= 0)
            offset = size > 0 ? offset + (uint64_t)size : end;
    }
    platform_drop_size_signal(&signal);
    free(buffer);
    return error;
}

static kvk_status clear_pages(const env *shared, pass *work, size_t first, size_t end)
{
    uint64_t offset = (uint64_t)first * shared->page_size;
    uint64_t bytes = (uint64_t)(end - first) * shared->page_size;
    bool is_hole = platform_next_data(shared->file, offset) >= offset + bytes;
    work->turn_left -= is_hole ? CALL_BYTES / 64 : CALL_BYTES + (int64_t)bytes;
    if (is_hole)
        return KVK_OK;
    work->changed = true;
    int error = platform_punch(shared->file, offset, bytes);
    if (error == ENOTSUP && work->erases)
        error = write_zeros(shared->file, offset, bytes);
    struct stat file;
    if (!work->erases && (error == ENOTSUP || (fstat(shared->file, &file) == 0 &&
                                               (uint64_t)file.st_blocks * 512 <= work->target)))
        work->next = 0;
    /* A hole can take a block for the file system's own tables, so others may yet work. */
    if (!work->erases && (error == ENOTSUP || error == ENOSPC))
        return KVK_OK;
    return error == 0 ? KVK_OK : env_fail(shared, error, "give back the free space of");
}

static kvk_status list_free_pages(txn *in, pass *work)
{
    const env *shared = in->env;
    size_t latest = mdb_txn_id(in->lmdb) - 1;
    if (work->free.bits && work->listed == latest)
        return KVK_OK;
    uint64_t oldest = readers_oldest(shared);
    if (!work->held && oldest < work->awaited) {
        work->held = true;
        if (work->erases)
            work->holder = readers_name_oldest(in);
    }
    size_t safe = work->durable == latest ? latest : latest - 1;
    size_t end = attach_used_bytes(shared) / shared->page_size;
    free(work->free.bits);
    work->free = (free_pages){
        .last = oldest < safe ? oldest : safe, .bits = calloc(end / 8 + 1, 1), .end = end};
    work->listed = latest;
    return work->free.bits ? read_lists(shared, &work->free, NULL) : FAIL_MEMORY();
}

/* A write that failed, or was killed, may have left pages past the last. Some file systems also
 * keep blocks ready past a file's end, until it is truncated. */
static kvk_status cut_end(const env *shared, pass *work)
{
    struct stat file;
    if (fstat(shared->file, &file) != 0)
        return env_fail(shared, errno, "read");
    off_t end = min64(file.st_size, (int64_t)attach_used_bytes(shared));
    work->next = (size_t)end / shared->page_size;
    work->changed |= end < file.st_size;
    if (ftruncate(shared->file, end) != 0)
        return env_fail(shared, errno, "give back the free space of");
    return KVK_OK;
}

static kvk_status take_turn(txn *in, void *context)
{
    pass *work = context;
    const env *shared = in->env;
    if (!work->free.bits)
        TRY(cut_end(shared, work));
    TRY(list_free_pages(in, work));
    /* A long list must not take most of every turn. */
    work->turn_left = TURN_BYTES + (int64_t)work->free.count * 16;
    while (work->next > 0 && work->turn_left > 0) {
        size_t end = work->next;
        size_t first = end;
        while (first > 0 && is_marked(&work->free, first - 1) &&
               (int64_t)((end - first) * shared->page_size) < TURN_BYTES / 4)
            first--;
        work->next = first < end ? first : end - 1;
        if (first < end)
            TRY(clear_pages(shared, work, first, end));
    }
    return KVK_OK;
}

static kvk_status run_pass(const kvk_store *store, pass *work)
{
    kvk_status status = txn_write(store, take_turn, work);
    while (status == KVK_OK && work->next > 0) {
        admission_yield(store->env);
        status = txn_write(store, take_turn, work);
    }
    free(work->free.bits);
    return status;
}

static kvk_status note_commit(txn *in, void *commit)
{
    *(size_t *)commit = mdb_txn_id(in->lmdb);
    return KVK_OK;
}

/* The sync may be long, so it holds neither the writer's lock nor a snapshot. */
static kvk_status make_durable(const kvk_store *store, bool syncs, size_t *commit)
{
    TRY(store_check_writable(store));
    TRY(txn_read(store, note_commit, commit));
    if (!syncs)
        return KVK_OK;
    TRY(admission_enter(store));
    int error = file_sync(store->env->file);
    admission_leave(store->env);
    return error == 0 ? KVK_OK : env_fail(store->env, error, "sync");
}

kvk_status holes_give_back(const kvk_store *store, size_t clean)
{
    pass work = {.erases = true};
    TRY(make_durable(store, true, &work.durable));
    work.awaited = clean < work.durable ? clean : work.durable;
    (void)readers_await(store, work.awaited);
    TRY(run_pass(store, &work));
    if (work.changed)
        TRY(make_durable(store, true, &work.durable));
    if (work.held)
        return FAIL(KVK_BUSY,
                    "a snapshot of %s still holds deleted or replaced data in %s, so that is not "
                    "erased and its space is not back; end the snapshot or the process, and run gc "
                    "again",
                    work.holder.text, store->env->path);
    return KVK_OK;
}

kvk_status holes_shrink_to(const kvk_store *store, uint64_t target, uint64_t *tidy)
{
    pass work = {.target = target};
    *tidy = 0;
    TRY(make_durable(store, store->options.durability != KVK_NO_SYNC, &work.durable));
    work.awaited = work.durable;
    kvk_status status = run_pass(store, &work);
    *tidy = work.held ? 0 : work.durable;
    return status;
}
