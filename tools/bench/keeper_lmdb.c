/* The floor for a step: one table, a value per token and a header, with no checks of any kind. */
#include "keeper.h"

#include <lmdb.h>

#define MAP_SIZE ((size_t)16 << 30U)
#define HEADER_POSITION (-1)

typedef struct token_key {
    uint8_t bytes[12];
} token_key;

static token_key key_of(const stream *of, int64_t position)
{
    token_key key;
    for (unsigned i = 0; i < 4; i++)
        key.bytes[i] = (uint8_t)(of->number >> (24 - 8 * i));
    /* The header sorts beside the newest token, which saves a page in each step. */
    for (unsigned i = 0; i < 8; i++)
        key.bytes[4 + i] = (uint8_t)((uint64_t)position >> (56 - 8 * i));
    return key;
}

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

static void restore(void *self, const stream *from, void *cache)
{
    MDB_dbi table = 0;
    MDB_txn *txn = begin(self, MDB_RDONLY, &table);
    size_t held = (size_t)(from->position - from->first);
    for (size_t i = 0; i < held; i++) {
        token_key key = key_of(from, from->first + (int64_t)i);
        MDB_val value;
        check(mdb_get(txn, table, &(MDB_val){sizeof key, &key}, &value));
        cache_fill(from->shape, cache, held, i, value.mv_data, 1);
    }
    mdb_txn_abort(txn);
}

static void close_environment(void *self)
{
    mdb_env_close(self);
}

const keeper BARE_LMDB = {"bare LMDB", open_environment, append, restore, close_environment};
