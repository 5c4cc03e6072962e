#include "storage/env/table.h"

#include "storage/env/datafile.h"
#include "storage/env/guard.h"
#include "storage/platform.h"

#include <lmdb.h>

static MDB_val lmdb_key(const key *name)
{
    return (MDB_val){name->size, (void *)name->bytes};
}

static slice bytes_of(const key *name)
{
    return (slice){name->bytes, name->size};
}

/* Checks the pages from a key to `last`, or to the table's end if that is NULL. */
static kvk_status guard_up_to(const txn *in, const key *first, const MDB_val *last)
{
    if (!guard_covers(in->env, first->table))
        return KVK_OK;
    return guard_keys(in->env, first->table, bytes_of(first),
                      last ? (slice){last->mv_data, last->mv_size} : (slice){0});
}

static bool is_large(const txn *in, const key *name, size_t size)
{
    return value_is_large(in->env->page_size, name->size, size);
}

/* Only a salvage meets these: otherwise the guard refuses a tree that leads to one. */
static bool is_stale(const txn *in, table which, const MDB_val *value)
{
    const unused_pages *unused = &in->env->unused;
    return unused->bits && which != TABLE_DATA && mdb_txn_id(in->lmdb) == unused->commit &&
           pages_value_is_stale(unused, in->env->page_size, value->mv_data);
}

kvk_status table_get(txn *in, const key *name, slice *value)
{
    MDB_val wanted = lmdb_key(name);
    MDB_val found = {0};
    *value = (slice){0};
    TRY(guard_up_to(in, name, &wanted));
    int error = mdb_get(in->lmdb, in->env->tables[name->table], &wanted, &found);
    if (error == 0 && is_stale(in, name->table, &found))
        error = MDB_CORRUPTED;
    *value = error == 0 ? (slice){found.mv_data, found.mv_size} : (slice){0};
    return error == 0 || error == MDB_NOTFOUND ? KVK_OK : txn_fail(in, error, "read");
}

/* Takes a record out of the store's total. */
static void discount(txn *in, const key *name, size_t size)
{
    uint64_t bytes = name->bytes[0] == KIND_RETURNS ? 0 : name->size + size;
    /* Damage can make a record seem larger than it was counted. */
    in->totals.live_bytes -= bytes < in->totals.live_bytes ? bytes : in->totals.live_bytes;
}

static size_t count_leaves(const txn *in, table which)
{
    MDB_stat numbers = {0};
    if (guard_covers(in->env, which))
        mdb_stat(in->lmdb, in->env->tables[which], &numbers);
    return numbers.ms_leaf_pages;
}

static int move_cursor(txn *in, table which, MDB_val *name, MDB_val *value, MDB_cursor_op move)
{
    MDB_cursor **cursor = &in->cursors[which];
    int error = *cursor ? 0 : mdb_cursor_open(in->lmdb, in->env->tables[which], cursor);
    return error == 0 ? mdb_cursor_get(*cursor, name, value, move) : error;
}

/* LMDB frees the pages that a large value's header names, so a damaged one would give away those of
 * sound records. Format 1 could leave a value more pages than it needs, which only a walk tells. */
static kvk_status check_before_freeing(txn *in, const key *name, size_t size)
{
    if (!is_large(in, name, size))
        return KVK_OK;
    MDB_val found = lmdb_key(name);
    MDB_val value = {0};
    int error = move_cursor(in, name->table, &found, &value, MDB_SET_KEY);
    if (error != 0)
        return txn_fail(in, error, "read");
    size_t first = 0;
    page_header header;
    memcpy(&first, (const uint8_t *)found.mv_data + found.mv_size, sizeof first);
    memcpy(&header, (const uint8_t *)value.mv_data - sizeof header, sizeof header);
    size_t count = large_page_count(&header);
    bool own = header.number == first && count <= large_pages_for(in->env->page_size, size);
    return own || count == 0 ? KVK_OK : txn_check_pages(in);
}

static kvk_status remove_record(txn *in, const key *name, size_t size)
{
    TRY(check_before_freeing(in, name, size));
    MDB_val wanted = lmdb_key(name);
    size_t leaves = count_leaves(in, name->table);
    int error = mdb_del(in->lmdb, in->env->tables[name->table], &wanted, NULL);
    in->changed = true;
    if (error != 0)
        return txn_fail(in, error, "write to");
    bool merged = count_leaves(in, name->table) < leaves;
    return merged ? guard_merge(in->env, name->table, bytes_of(name)) : KVK_OK;
}

kvk_status table_reserve(txn *in, const key *name, size_t size, uint8_t **value)
{
    MDB_dbi into = in->env->tables[name->table];
    MDB_val wanted = lmdb_key(name);
    MDB_val room = {size, NULL};
    TRY(guard_up_to(in, name, &wanted));
    int error = mdb_put(in->lmdb, into, &wanted, &room, MDB_RESERVE | MDB_NOOVERWRITE);
    if (error == MDB_KEYEXIST) {
        discount(in, name, room.mv_size);
        /* LMDB could shorten a large value in place, and keep the rest behind it. */
        bool shortens = size < room.mv_size && is_large(in, name, room.mv_size);
        TRY((shortens ? remove_record : check_before_freeing)(in, name, room.mv_size));
        room = (MDB_val){size, NULL};
        error = mdb_put(in->lmdb, into, &wanted, &room, MDB_RESERVE);
    }
    if (error != 0)
        return surely_failed(txn_fail(in, error, "write to"));
    /* LMDB clears the last of several pages, but a single one is a recycled buffer. */
    size_t body = in->env->page_size - sizeof(page_header);
    if (size < body && is_large(in, name, size))
        memset((uint8_t *)room.mv_data + size, 0, body - size);
    in->totals.live_bytes += name->bytes[0] == KIND_RETURNS ? 0 : name->size + size;
    in->totals.counters.bytes_written += name->size + size;
    in->changed = true;
    *value = room.mv_data;
    return KVK_OK;
}

/* LMDB reads the first page of a large value to free it. If that is a fault in the map, the system
 * reads all that lies around it too. */
static void ask_for_first_page(const txn *in, const key *name, slice value)
{
    if (is_large(in, name, value.size))
        platform_will_read(value.data, 1);
}

kvk_status table_delete(txn *in, const key *name)
{
    slice old;
    TRY(table_get(in, name, &old));
    if (!old.data)
        return KVK_OK;
    ask_for_first_page(in, name, old);
    discount(in, name, old.size);
    return remove_record(in, name, old.size);
}

static kvk_status scan_move(txn *in, scan *at)
{
    MDB_val found = lmdb_key(&at->key);
    MDB_val value = {0};
    at->value = (slice){0};
    TRY(guard_up_to(in, &at->key, &found));
    int error = move_cursor(in, at->key.table, &found, &value,
                            at->key.size > 0 ? MDB_SET_RANGE : MDB_FIRST);
    if (error == MDB_NOTFOUND)
        return guard_up_to(in, &at->key, NULL);
    /* In a damaged tree a seek can go backwards, and a walk would never end. */
    if (error == 0 && (found.mv_size >= KEY_CAPACITY ||
                       key_order((slice){found.mv_data, found.mv_size}, bytes_of(&at->key)) < 0))
        error = MDB_CORRUPTED;
    if (error != 0)
        return txn_fail(in, error, "read");
    TRY(guard_up_to(in, &at->key, &found));
    if (found.mv_size < at->prefix || memcmp(found.mv_data, at->key.bytes, at->prefix) != 0)
        return KVK_OK;
    if (is_stale(in, at->key.table, &value))
        return txn_fail(in, MDB_CORRUPTED, "read");
    memmove(at->key.bytes, found.mv_data, found.mv_size);
    at->key.size = found.mv_size;
    at->value = (slice){value.mv_data, value.mv_size};
    return KVK_OK;
}

kvk_status scan_seek(txn *in, scan *at, const key *from, size_t prefix)
{
    at->key.table = from->table;
    at->key.size = from->size;
    memcpy(at->key.bytes, from->bytes, from->size);
    at->prefix = prefix;
    return scan_move(in, at);
}

kvk_status scan_before(txn *in, scan *at, const key *below, size_t prefix)
{
    TRY(scan_seek(in, at, below, 0));
    MDB_val found = {0}, value = {0};
    int error = mdb_cursor_get(in->cursors[below->table], &found, &value,
                               at->value.data ? MDB_PREV : MDB_LAST);
    at->value = (slice){0};
    if (error == 0 && (found.mv_size >= KEY_CAPACITY ||
                       key_order((slice){found.mv_data, found.mv_size}, bytes_of(below)) >= 0))
        error = MDB_CORRUPTED;
    if (error != 0)
        return error == MDB_NOTFOUND ? KVK_OK : txn_fail(in, error, "read");
    if (found.mv_size < prefix || memcmp(found.mv_data, below->bytes, prefix) != 0)
        return KVK_OK;
    memcpy(at->key.bytes, found.mv_data, at->key.size = found.mv_size);
    at->prefix = prefix;
    return scan_move(in, at);
}

kvk_status scan_next(txn *in, scan *at)
{
    key_add_number(&at->key, 0, 1);
    return scan_move(in, at);
}

kvk_status scan_delete(txn *in, const scan *at)
{
    discount(in, &at->key, at->value.size);
    return remove_record(in, &at->key, at->value.size);
}

/* The leaves of rows lie among the rows, so they too are better read than faulted in. */
static kvk_status read_leaves(const env *shared, const key *prefix, arena *memory)
{
    commit_pages file = {0};
    tree record;
    descent way;
    TRY(datafile_newest(shared->file, shared->path, &file));
    TRY(pages_find_table(&file, prefix->table, &record, memory));
    TRY(descent_begin(&way, &file, &record, memory));
    TRY(descent_seek(&way, bytes_of(prefix)));
    TRY(descent_previous(&way));
    for (bool last = way.depth == 0; !last;) {
        slice low = descent_leaf(&way)->low;
        last = low.data && key_order(low, bytes_of(prefix)) > 0 &&
               (low.size < prefix->size || memcmp(low.data, prefix->bytes, prefix->size) != 0);
        TRY(descent_next(&way));
        last |= way.over;
    }
    return KVK_OK;
}

/* Asks the disk at once for what deleting these rows will read, and for no more. */
static kvk_status prepare_to_delete(txn *in, const key *prefix)
{
    arena memory = {0};
    kvk_status status = read_leaves(in->env, prefix, &memory);
    arena_free(&memory);
    /* Whether damage is in the way is for the deletion to find. */
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    scan at;
    TRY(scan_begin(in, &at, prefix));
    while (at.value.data) {
        ask_for_first_page(in, &at.key, at.value);
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status table_delete_prefix(txn *in, const key *prefix)
{
    scan at;
    if (prefix->table == TABLE_DATA)
        TRY(prepare_to_delete(in, prefix));
    TRY(scan_begin(in, &at, prefix));
    while (at.value.data) {
        TRY(scan_delete(in, &at));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status table_put_sealed(txn *in, const key *name, const void *bytes, size_t size)
{
    uint8_t *value = NULL;
    TRY(table_reserve(in, name, size + SEAL_BYTES, &value));
    memcpy(value, bytes, size);
    store_u64(value + size, seal_for(name, bytes, size));
    return KVK_OK;
}

bool unseal(const key *name, slice *value, size_t limit)
{
    if (!value->data || value->size < SEAL_BYTES || value->size - SEAL_BYTES > limit)
        return false;
    value->size -= SEAL_BYTES;
    return seal_of(*value) == seal_for(name, value->data, value->size);
}

static bool is_sealed(table which, const MDB_val *name, const MDB_val *value)
{
    key filed = key_empty(which);
    if (name->mv_size >= KEY_CAPACITY)
        return false;
    memcpy(filed.bytes, name->mv_data, filed.size = name->mv_size);
    return unseal(&filed, &(slice){value->mv_data, value->mv_size}, SIZE_MAX);
}

kvk_status table_check_neighbours(txn *in, const key *absent, bool *sound)
{
    MDB_cursor *cursor = NULL;
    MDB_val name = lmdb_key(absent);
    MDB_val value = {0};
    TRY(guard_up_to(in, absent, &name));
    int error = mdb_cursor_open(in->lmdb, in->env->tables[absent->table], &cursor);
    if (error != 0)
        return txn_fail(in, error, "read");
    error = mdb_cursor_get(cursor, &name, &value, MDB_SET_RANGE);
    *sound = error != 0 || is_sealed(absent->table, &name, &value);
    if (error == 0 || error == MDB_NOTFOUND)
        error = mdb_cursor_get(cursor, &name, &value, error == 0 ? MDB_PREV : MDB_LAST);
    *sound &= error != 0 || is_sealed(absent->table, &name, &value);
    mdb_cursor_close(cursor);
    return error == 0 || error == MDB_NOTFOUND ? KVK_OK : txn_fail(in, error, "read");
}

bool unseal_into(const key *name, slice value, void *out, size_t size)
{
    if (!unseal(name, &value, size) || value.size != size)
        return false;
    memcpy(out, value.data, size);
    return true;
}
