/* The floor for a step: one table, a value per token and a header, with no checks of any kind. */
#include "keeper.h"

#include <lmdb.h>

#define MAP_SIZE ((size_t)16 << 30U)

static void check(int error)
{
    if (error != 0)
        die("LMDB: %s", mdb_strerror(error));
}

static void *open_environment(const path *directory, kvk_durability durability)
{
    static const unsigned flags[] = {0, MDB_NOMETASYNC, MDB_NOSYNC};
    MDB_env *environment = NULL;
    check(mdb_env_create(&environment));
    check(mdb_env_set_mapsize(environment, MAP_SIZE));
    check(mdb_env_open(environment, directory->text, flags[durability], 0600));
    return environment;
}

static MDB_txn *begin(void *self, unsigned flags, MDB_dbi *table)
{
    MDB_txn *txn = NULL;
    check(mdb_txn_begin(self, NULL, flags, &txn));
    check(mdb_dbi_open(txn, NULL, 0, table));
    return txn;
}

static void append(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    MDB_dbi table = 0;
    MDB_txn *txn = begin(self, 0, &table);
    size_t size = token_bytes(to->shape);
    stream before = *to;
    token_key key;
    MDB_val name = {sizeof key, &key};
    stream_advance(to, count);
    for (size_t i = 0; i < count; i++) {
        key = key_of(to, before.position + (int64_t)i);
        check(mdb_put(txn, table, &name, &(MDB_val){size, (void *)(tokens + i * size)}, 0));
    }
    for (int64_t position = before.first; position < to->first; position++) {
        key = key_of(to, position);
        check(mdb_del(txn, table, &name, NULL));
    }
    key = key_of(to, HEADER_POSITION);
    check(mdb_put(txn, table, &name, &(MDB_val){sizeof *to, to}, 0));
    check(mdb_txn_commit(txn));
}

static void read_share(const share *own)
{
    MDB_dbi table = 0;
    MDB_txn *txn = begin(own->self, MDB_RDONLY, &table);
    uint8_t *out = own->out;
    for (int64_t position = own->positions.begin; position < own->positions.end; position++) {
        token_key key = key_of(own->from, position);
        MDB_val value;
        check(mdb_get(txn, table, &(MDB_val){sizeof key, &key}, &value));
        out = mempcpy(out, value.mv_data, value.mv_size);
    }
    mdb_txn_abort(txn);
}

static void restore(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    restore_in_shares((share){self, from, .out = cache}, threads, 1, read_share);
}

static void close_environment(void *self)
{
    mdb_env_close(self);
}

const keeper BARE_LMDB = {"bare LMDB", "bare LMDB, 2 threads", open_environment, append, restore,
                          NULL,        close_environment};
