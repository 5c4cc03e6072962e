#include "storage/env/table.h"

#include <lmdb.h>

static MDB_val lmdb_key(const key *name)
{
    return (MDB_val){name->size, (void *)name->bytes};
}

/* Only a salvage meets these: any other open refuses a tree that leads to one. */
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

kvk_status table_reserve(txn *in, const key *name, size_t size, uint8_t **value)
{
    MDB_dbi into = in->env->tables[name->table];
    MDB_val wanted = lmdb_key(name);
    MDB_val room = {size, NULL};
    int error = mdb_put(in->lmdb, into, &wanted, &room, MDB_RESERVE | MDB_NOOVERWRITE);
    if (error == MDB_KEYEXIST) {
        discount(in, name, room.mv_size);
        room = (MDB_val){size, NULL};
        error = mdb_put(in->lmdb, into, &wanted, &room, MDB_RESERVE);
    }
    if (error != 0)
        return surely_failed(txn_fail(in, error, "write to"));
    in->totals.live_bytes += name->bytes[0] == KIND_RETURNS ? 0 : name->size + size;
    in->totals.counters.bytes_written += name->size + size;
    in->changed = true;
    *value = room.mv_data;
    return KVK_OK;
}

kvk_status table_delete(txn *in, const key *name)
{
    slice old;
    TRY(table_get(in, name, &old));
    if (!old.data)
        return KVK_OK;
    discount(in, name, old.size);
    MDB_val wanted = lmdb_key(name);
    int error = mdb_del(in->lmdb, in->env->tables[name->table], &wanted, NULL);
    in->changed = true;
    return error == 0 ? KVK_OK : txn_fail(in, error, "write to");
}

static bool sorts_before(const MDB_val *found, const key *from)
{
    size_t shorter = found->mv_size < from->size ? found->mv_size : from->size;
    int order = memcmp(found->mv_data, from->bytes, shorter);
    return order < 0 || (order == 0 && found->mv_size < from->size);
}

static kvk_status scan_move(txn *in, scan *at)
{
    MDB_cursor **cursor = &in->cursors[at->key.table];
    MDB_val found = lmdb_key(&at->key);
    MDB_val value = {0};
    at->value = (slice){0};
    int error = *cursor ? 0 : mdb_cursor_open(in->lmdb, in->env->tables[at->key.table], cursor);
    if (error == 0)
        error =
            mdb_cursor_get(*cursor, &found, &value, at->key.size > 0 ? MDB_SET_RANGE : MDB_FIRST);
    if (error == MDB_NOTFOUND)
        return KVK_OK;
    /* In a damaged tree a seek can go backwards, and a walk would never end. */
    if (error == 0 && (found.mv_size >= KEY_CAPACITY || sorts_before(&found, &at->key)))
        error = MDB_CORRUPTED;
    if (error != 0)
        return txn_fail(in, error, "read");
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
    if (error == 0 && (found.mv_size >= KEY_CAPACITY || !sorts_before(&found, below)))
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

kvk_status table_delete_prefix(txn *in, const key *prefix)
{
    scan at;
    TRY(scan_begin(in, &at, prefix));
    while (at.value.data) {
        TRY(table_delete(in, &at.key));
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
