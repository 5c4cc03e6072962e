/* Stored records of every kind, of which this knows nothing. An input is a byte for repair_time,
 * then edits to the sample store:
 *
 *     table (1 byte), flags (1), key size (1), value size (2), key, value
 *
 * In this program every checksum is 0. So eight zero bytes seal any value under any key, and the
 * checksums inside records of rows, and those that one record keeps of another, stay right too. */
#include "exercise.h"
#include "sample.h"

#include "storage/env/table.h"

#include <lmdb.h>
#include <unistd.h>

enum {
    EDIT_SEAL = 1,
    EDIT_DELETE = 2,
    MOST_EDITS = 16,
    SEED_BYTES = 8192
};

static size_t sample_size;

uint64_t __wrap_hash_bytes(const void *bytes, size_t size);
uint64_t __wrap_hash_bytes(const void *bytes, size_t size)
{
    (void)bytes;
    (void)size;
    return 0;
}

typedef struct editor {
    MDB_env *env;
    MDB_txn *txn;
    MDB_dbi tables[TABLE_COUNT];
} editor;

static editor editor_open(void)
{
    editor made = {0};
    require(mdb_env_create(&made.env) == 0 && mdb_env_set_maxdbs(made.env, TABLE_COUNT) == 0);
    require(mdb_env_set_mapsize(made.env, (size_t)16 << 20U) == 0);
    require(mdb_env_open(made.env, STORE, MDB_NOSYNC | MDB_NOLOCK, 0600) == 0);
    require(mdb_txn_begin(made.env, NULL, 0, &made.txn) == 0);
    for (table which = 0; which < TABLE_COUNT; which++)
        require(mdb_dbi_open(made.txn, format_table_name(which), 0, &made.tables[which]) == 0);
    return made;
}

static void editor_close(const editor *open)
{
    require(mdb_txn_commit(open->txn) == 0);
    mdb_env_close(open->env);
}

static void apply_edit(const editor *open, input *rest)
{
    MDB_dbi dbi = open->tables[take_number(rest, 1) % TABLE_COUNT];
    size_t flags = take_number(rest, 1);
    size_t key_size = take_number(rest, 1);
    size_t value_size = take_number(rest, 2);
    input name = take_bytes(rest, key_size);
    input value = take_bytes(rest, value_size);
    MDB_val wanted = {name.size, (void *)name.data};
    MDB_val room = {value.size + (flags & EDIT_SEAL ? SEAL_BYTES : 0), NULL};
    if (name.size > 0 && flags & EDIT_DELETE) {
        mdb_del(open->txn, dbi, &wanted, NULL);
    } else if (name.size > 0) {
        require(mdb_put(open->txn, dbi, &wanted, &room, MDB_RESERVE) == 0);
        memset(room.mv_data, 0, room.mv_size);
        memcpy(room.mv_data, value.data, value.size);
    }
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    input rest = {data, size};
    repair_time when = (repair_time)(take_number(&rest, 1) % REPAIR_TIMES);
    close(sample_restore(sample_size));
    editor open = editor_open();
    for (int i = 0; i < MOST_EDITS && rest.size > 0; i++)
        apply_edit(&open, &rest);
    editor_close(&open);

    kvk_store *handle = NULL;
    bool sound = sample_open(KVK_WRITE, &handle) == KVK_OK && exercise(handle, when);
    kvk_close(handle);
    return sound;
}

static void write_edit(byte_writer *out, table in, int flags, size_t value_size, MDB_val name,
                       MDB_val value)
{
    uint8_t head[] = {(uint8_t)in, (uint8_t)flags, (uint8_t)name.mv_size, (uint8_t)value_size,
                      (uint8_t)(value_size >> 8U)};
    require(out->size + sizeof head + name.mv_size + value.mv_size <= SEED_BYTES);
    write_bytes(out, head, sizeof head);
    write_bytes(out, name.mv_data, name.mv_size);
    write_bytes(out, value.mv_data, value.mv_size);
}

/* The record is deleted and put back, so that a change to its key moves it. Its value runs to the
 * end of the input, so that it can grow. */
static void seed_record(table in, MDB_val name, MDB_val value)
{
    static uint8_t seed[SEED_BYTES];
    const uint8_t *end = (const uint8_t *)value.mv_data + value.mv_size;
    bool sealed = value.mv_size >= SEAL_BYTES && load_u64(end - SEAL_BYTES) == 0;
    value.mv_size -= sealed ? SEAL_BYTES : 0;
    byte_writer out = {.data = seed, .size = 1};
    seed[0]++;
    write_edit(&out, in, EDIT_DELETE, 0, name, (MDB_val){0, seed});
    write_edit(&out, in, sealed ? EDIT_SEAL : 0, UINT16_MAX, name, value);
    add_seed(seed, out.size);
}

void fuzz_prepare(void)
{
    sample_size = sample_make().size;
    editor open = editor_open();
    for (table which = 0; which < TABLE_COUNT; which++) {
        MDB_cursor *cursor = NULL;
        MDB_val name;
        MDB_val value;
        require(mdb_cursor_open(open.txn, open.tables[which], &cursor) == 0);
        while (mdb_cursor_get(cursor, &name, &value, MDB_NEXT) == 0)
            seed_record(which, name, value);
        mdb_cursor_close(cursor);
    }
    editor_close(&open);
}
