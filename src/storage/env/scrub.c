/* LMDB leaves old bytes in four kinds of place in its live pages:
 *
 * 1. The unused middle of a leaf or branch, and the byte that pads a node.
 * 2. Behind a list of free pages, and behind a large value. table_reserve() clears the latter, so
 *    only values from format 1 need a look.
 * 3. The keys in branches, which outlive the records that they were copied from.
 * 4. Any of 1 and 2 in pages yet to be written, since each process recycles its buffers uncleared.
 *
 * A scrub first commits a higher count of scrubs, which makes every writer clear its buffers. It
 * then overwrites the rest in place, a few pages for each turn of the writer's lock. No transaction
 * could do that, as it would write new pages with the same faults. It is safe because every mix of
 * a page's old and new bytes means the same, to a reader of any snapshot and after a power cut. */
#include "storage/env/scrub.h"

#include "storage/env/admission.h"
#include "storage/env/datafile.h"
#include "storage/env/readers.h"
#include "storage/platform.h"

#include <errno.h>
#include <lmdb.h>
#include <unistd.h>

#define PAGES_PER_TURN 256
#define MAIN_TABLE 1
/* The buffers that were used lie on top of the others, and hardly one of them is all zeros. */
#define CLEAN_RUN 8

/* The trees, in the order of a pass. */
enum {
    TREE_MAIN = TABLE_COUNT,
    TREE_FREE,
    TREE_COUNT
};

typedef struct scrub {
    bool ends;     /* of large values too */
    size_t commit; /* that began the pass */
    bool crossed;  /* by another commit */
    int tree;
    uint8_t next[MAX_KEY]; /* where the next turn begins */
    size_t next_size;

    /* Of one turn. */
    commit_pages file;
    size_t pages;
    uint8_t *buffer;
    int error; /* of a write */
} scrub;

/* Returns whether that changed anything. */
static bool fill(uint8_t *bytes, uint8_t with, size_t size)
{
    bool changes = size > 0 && (bytes[0] != with || memcmp(bytes, bytes + 1, size - 1) != 0);
    memset(bytes, with, size);
    return changes;
}

static int reserve_and_clear(MDB_txn *scratch, char name, size_t size, bool *was_clean)
{
    MDB_val room = {size, NULL};
    int error = mdb_put(scratch, MAIN_TABLE, &(MDB_val){1, &name}, &room, MDB_RESERVE);
    *was_clean = error == 0 && !fill(room.mv_data, 0, size);
    return error;
}

/* Takes the buffers one by one, as values of a page each. A nested transaction keeps them even when
 * the values are deleted, so one leaf serves for all, and two values fill that leaf's own. */
static int clear_buffers(MDB_txn *scratch, size_t page_size)
{
    size_t body = page_size - sizeof(page_header);
    size_t half = body / 2 - sizeof(uint16_t) - sizeof(node_header) - 1;
    char name = 'b';
    bool clean = false;
    int error = mdb_drop(scratch, MAIN_TABLE, 0);
    if (error == 0)
        error = reserve_and_clear(scratch, 'a', half, &clean);
    if (error == 0)
        error = reserve_and_clear(scratch, name, half, &clean);
    for (int run = 0; error == 0 && run < CLEAN_RUN; run = clean ? run + 1 : 0) {
        error = mdb_del(scratch, MAIN_TABLE, &(MDB_val){1, &name}, NULL);
        if (error == 0)
            error = reserve_and_clear(scratch, name, body, &clean);
    }
    return error;
}

kvk_status scrub_spare_buffers(txn *in)
{
    if (in->env->washed_at == in->totals.scrubs)
        return KVK_OK;
    MDB_txn *scratch = NULL;
    int error = mdb_txn_begin(in->env->lmdb, in->lmdb, 0, &scratch);
    if (error == 0) {
        error = clear_buffers(scratch, in->env->page_size);
        mdb_txn_abort(scratch);
    }
    if (error != 0)
        return txn_fail(in, error, "write to");
    in->env->washed_at = in->totals.scrubs;
    return KVK_OK;
}

static void overwrite(scrub *work, const void *bytes, size_t size, size_t offset)
{
    ssize_t written = pwrite(work->file.fd, bytes, size, (off_t)offset);
    if (written != (ssize_t)size && work->error == 0)
        work->error = written < 0 ? errno : EIO;
}

/* A key in a branch need only be above the keys on its left, and at most `first`, the next on its
 * right. So its bytes may rise until it tells of nothing but `first`. Pages below a branch never
 * change without it, so that holds in each snapshot that has the branch. */
static bool blur(uint8_t *separator, size_t size, slice first)
{
    size_t same = 0;
    while (same < size && same < first.size && separator[same] == first.data[same])
        same++;
    if (same == size || same == first.size)
        return false;
    bool changes = fill(separator + same, (uint8_t)(first.data[same] - 1), 1);
    return fill(separator + same + 1, UINT8_MAX, size - same - 1) || changes;
}

static void blur_separator(scrub *work, const descent *way)
{
    size_t depth = way->depth - 1;
    while (depth > 0 && way->levels[depth - 1].index == 0)
        depth--;
    if (depth == 0 || way->numbered)
        return;
    const tree_level *branch = &way->levels[depth - 1];
    const tree_level *leaf = descent_leaf(way);
    size_t place = (size_t)(leaf->low.data - branch->bytes);
    if (blur(branch->bytes + place, leaf->low.size, descent_node(way, leaf, 0).key))
        overwrite(work, leaf->low.data, leaf->low.size,
                  branch->number * work->file.page_size + place);
}

/* LMDB may keep more room for a list of free pages than its count needs. */
static size_t list_bytes(const uint8_t *list, size_t room)
{
    size_t count = 0;
    memcpy(&count, list, room < sizeof count ? room : sizeof count);
    return count < room / sizeof count ? (count + 1) * sizeof count : room;
}

static void clear_page(scrub *work, const descent *way, const tree_level *page)
{
    size_t page_size = work->file.page_size;
    page_header header = page_header_of((slice){page->bytes, page_size});
    bool leaf = header.flags == PAGE_LEAF;
    bool changes = fill(page->bytes + header.lower, 0, header.upper - header.lower);
    for (size_t i = 0; i < page->count; i++) {
        page_node found = descent_node(way, page, i);
        size_t used = leaf || i > 0 ? found.key.size + found.value.size : 0;
        if (leaf && way->numbered && found.header.flags == 0)
            used = found.key.size + list_bytes(found.value.data, found.value.size);
        size_t room = (found.key.size + found.value.size + 1) / 2 * 2;
        changes |= fill(page->bytes + (found.key.data - page->bytes) + used, 0, room - used);
    }
    if (changes)
        overwrite(work, page->bytes, page_size, page->number * page_size);
    work->pages++;
}

static kvk_status clear_end(scrub *work, const page_node *large, bool is_list)
{
    size_t page_size = work->file.page_size;
    size_t first = 0;
    size_t count = 0;
    size_t used = large->header.size;
    if (!node_find_pages(&work->file, large, &first, &count))
        return KVK_DAMAGED;
    size_t begin = first * page_size + sizeof(page_header);
    if (is_list && !commit_read(&work->file, work->buffer, sizeof(size_t), begin))
        return KVK_DAMAGED;
    begin += is_list ? list_bytes(work->buffer, used) : used;
    for (size_t size = 0; begin < (first + count) * page_size; begin += size) {
        size = page_size - begin % page_size;
        if (!commit_read(&work->file, work->buffer, size, begin))
            return KVK_DAMAGED;
        if (fill(work->buffer, 0, size))
            overwrite(work, work->buffer, size, begin);
    }
    work->pages++;
    return KVK_OK;
}

static kvk_status scrub_leaf(scrub *work, const descent *way)
{
    const tree_level *leaf = descent_leaf(way);
    for (size_t depth = way->fresh; depth < way->depth; depth++)
        clear_page(work, way, &way->levels[depth]);
    blur_separator(work, way);
    for (size_t i = 0; (work->ends || way->numbered) && i < leaf->count; i++) {
        page_node found = descent_node(way, leaf, i);
        /* Rows are never overwritten, and LMDB clears the last of several pages. */
        bool cleared = work->tree == TABLE_DATA &&
                       sizeof(page_header) + found.header.size > work->file.page_size;
        if (found.header.flags == NODE_LARGE && !cleared)
            TRY(clear_end(work, &found, way->numbered));
    }
    return KVK_OK;
}

static kvk_status scrub_tree(scrub *work, arena *memory)
{
    tree named;
    const meta_page *meta = &work->file.meta;
    const tree *record = work->tree == TREE_FREE ? &meta->free : &meta->main;
    if (work->tree < TABLE_COUNT) {
        TRY(pages_find_table(&work->file, (table)work->tree, &named, memory));
        record = &named;
    }
    descent way;
    TRY(descent_begin(&way, &work->file, record, memory));
    TRY(descent_seek(&way, (slice){work->next, work->next_size}));
    while (!way.over) {
        TRY(scrub_leaf(work, &way));
        slice high = descent_leaf(&way)->high;
        if (high.data && work->pages >= PAGES_PER_TURN) {
            memcpy(work->next, high.data, work->next_size = high.size);
            return KVK_OK;
        }
        TRY(descent_next(&way));
    }
    work->tree++;
    work->next_size = 0;
    return KVK_OK;
}

static kvk_status scrub_trees(scrub *work, arena *memory)
{
    ALLOC(memory, work->buffer, work->file.page_size);
    for (work->pages = 0; work->tree < TREE_COUNT && work->pages < PAGES_PER_TURN;)
        TRY(scrub_tree(work, memory));
    return KVK_OK;
}

static kvk_status turn_in(txn *in, void *context)
{
    scrub *work = context;
    const env *shared = in->env;
    TRY(datafile_newest(shared->file, shared->path, &work->file));
    work->crossed |= work->file.meta.transaction != work->commit;
    arena memory = {0};
    size_signal signal;
    platform_hold_size_signal(&signal);
    kvk_status status = scrub_trees(work, &memory);
    platform_drop_size_signal(&signal);
    arena_free(&memory);
    TRY(datafile_explain(status, &work->file, shared->path));
    return work->error == 0 ? KVK_OK : env_fail(shared, work->error, "erase deleted records in");
}

/* With a damaged tree or list of free pages, erasing would destroy sound records. */
static kvk_status check_in(txn *in, void *context)
{
    scrub *work = context;
    const env *shared = in->env;
    work->ends = in->totals.unscrubbed_ends != 0;
    TRY(datafile_newest(shared->file, shared->path, &work->file));
    kvk_status status = pages_check(&work->file, work->ends ? PAGES_ALL : PAGES_TREES);
    return datafile_explain(status, &work->file, shared->path);
}

kvk_status scrub_check(const kvk_store *store)
{
    return txn_read(store, check_in, &(scrub){0});
}

static kvk_status begin_in(txn *in, void *context)
{
    scrub *work = context;
    work->commit = mdb_txn_id(in->lmdb);
    in->totals.scrubs++;
    in->changed = true;
    return KVK_OK;
}

static kvk_status take_turns(const kvk_store *store, scrub *work)
{
    for (work->tree = 0; work->tree < TREE_COUNT; admission_yield(store->env))
        TRY(txn_write(store, turn_in, work));
    return KVK_OK;
}

static kvk_status note_current_reader(txn *in, void *commit)
{
    size_t latest = mdb_txn_id(in->lmdb) - 1;
    *(size_t *)commit = readers_oldest(in->env) == latest ? latest : SIZE_MAX;
    return KVK_OK;
}

static kvk_status pass(const kvk_store *store, scrub *work)
{
    TRY(txn_write(store, begin_in, work));
    TRY(take_turns(store, work));
    return store->options.durability == KVK_NO_SYNC ? KVK_OK : txn_sync(store);
}

static kvk_status note_ends_in(txn *in, void *context)
{
    (void)context;
    in->totals.unscrubbed_ends = 0;
    in->changed = true;
    return KVK_OK;
}

kvk_status scrub_pages(const kvk_store *store, size_t *clean)
{
    scrub work = {0};
    TRY(txn_read(store, check_in, &work));
    /* A snapshot from after the last deletion keeps the pages that the scrub's own commit replaces.
     */
    TRY(txn_write(store, note_current_reader, clean));
    work.commit = *clean;
    if (*clean != SIZE_MAX)
        TRY(take_turns(store, &work));
    TRY(pass(store, &work));
    *clean = !work.crossed && work.commit - 1 == *clean ? *clean : SIZE_MAX;
    if (work.ends)
        TRY(txn_write(store, note_ends_in, NULL));
    work.ends = false;
    /* A writer may have copied a branch's key before its turn, and so have it in a buffer again. */
    return work.crossed ? pass(store, &work) : KVK_OK;
}
