/* SQLite in WAL mode, with one session. It checksums its log, but nothing that it reads back. */
#include "keeper.h"
#include "worker.h"

#include <sqlite3.h>
#include <stdlib.h>

/* Debian's build overwrites what is deleted unless it is told not to. */
#define COMMON_SETTINGS                                                                            \
    "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; PRAGMA mmap_size = 2147418112;"

/* Of pages from 8 to 64 KiB, these give the fastest step at both shapes. */
#define STEP_SETTINGS                                                                              \
    "PRAGMA page_size = 32768; PRAGMA locking_mode = EXCLUSIVE;" COMMON_SETTINGS                   \
    "PRAGMA cache_size = -262144; PRAGMA wal_autocheckpoint = 500;"

/* A commit is durable once it is in the log, so checkpoints are left to settle(). A small cache
 * passes pages on to the log without touching fresh memory. */
#define BULK_SETTINGS                                                                              \
    "PRAGMA page_size = 65536;" COMMON_SETTINGS                                                    \
    "PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 0;"

typedef struct database {
    path file;
    const char *settings;
    sqlite3 *connections[MOST_THREADS]; /* the first also writes; the others open when needed */
    sqlite3_stmt *begin, *put, *commit;
    bool log_is_large;
} database;

static void check(sqlite3 *connection, int result)
{
    if (result != SQLITE_OK && result != SQLITE_DONE)
        die("SQLite: %s", sqlite3_errmsg(connection));
}

static void execute(sqlite3 *connection, const char *sql)
{
    check(connection, sqlite3_exec(connection, sql, NULL, NULL, NULL));
}

static sqlite3 *connection_of(database *in, uint32_t thread)
{
    sqlite3 **own = &in->connections[thread];
    if (!*own) {
        int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
        int result = sqlite3_open_v2(in->file.text, own, flags, NULL);
        check(*own, result);
        execute(*own, in->settings);
    }
    return *own;
}

static sqlite3_stmt *prepare(sqlite3 *connection, const char *sql)
{
    sqlite3_stmt *made = NULL;
    check(connection,
          sqlite3_prepare_v3(connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &made, NULL));
    return made;
}

static void run(sqlite3_stmt *statement)
{
    check(sqlite3_db_handle(statement), sqlite3_step(statement));
    sqlite3_reset(statement);
}

/* Evicting by overwriting a row in place frees no pages, and the rows' positions make a header
 * needless. */
static void *open_database(const path *directory, kvk_durability durability, const char *settings)
{
    /* Counting memory takes a global lock. This does nothing after the first time. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    database *made = allocate(sizeof *made);
    made->file = path_join(directory, "cache.db");
    made->settings = settings;
    sqlite3 *writer = connection_of(made, 0);
    execute(writer,
            durability == KVK_NO_SYNC ? "PRAGMA synchronous = OFF" : "PRAGMA synchronous = FULL");
    execute(
        writer,
        "CREATE TABLE IF NOT EXISTS tokens (slot INTEGER PRIMARY KEY, position REAL, data BLOB)");
    made->begin = prepare(writer, "BEGIN IMMEDIATE");
    made->put = prepare(writer, "INSERT INTO tokens VALUES (?1, ?2, ?3) "
                                "ON CONFLICT DO UPDATE SET position = ?2, data = ?3");
    made->commit = prepare(writer, "COMMIT");
    return made;
}

static void *open_for_steps(const path *directory, kvk_durability durability)
{
    return open_database(directory, durability, STEP_SETTINGS);
}

static void *open_for_bulk(const path *directory, kvk_durability durability)
{
    return open_database(directory, durability, BULK_SETTINGS);
}

static void append(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    database *in = self;
    size_t size = token_bytes(to->shape);
    run(in->begin);
    for (size_t done = 0; done < count; done += value_tokens(to)) {
        int64_t position = to->position + (int64_t)done;
        sqlite3_bind_int64(in->put, 1, ring_slot(to, position));
        sqlite3_bind_int64(in->put, 2, position);
        sqlite3_bind_blob64(in->put, 3, tokens + done * size,
                            smaller(value_tokens(to), count - done) * size, SQLITE_STATIC);
        run(in->put);
    }
    run(in->commit);
    in->log_is_large = count > TURN_TOKENS;
    stream_advance(to, count);
}

/* The incremental API copies from the map straight to the destination. */
static void read_share(const share *own)
{
    sqlite3 *connection = connection_of(own->self, own->thread);
    sqlite3_blob *blob = NULL;
    uint8_t *out = own->out;
    for (int64_t position = own->positions.begin; position < own->positions.end;
         position += (int64_t)value_tokens(own->from)) {
        int64_t slot = ring_slot(own->from, position);
        check(connection,
              blob ? sqlite3_blob_reopen(blob, slot)
                   : sqlite3_blob_open(connection, "main", "tokens", "data", slot, 0, &blob));
        check(connection, sqlite3_blob_read(blob, out, sqlite3_blob_bytes(blob), 0));
        out += sqlite3_blob_bytes(blob);
    }
    sqlite3_blob_close(blob);
}

static void restore(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    restore_in_shares((share){self, from, .out = cache}, threads, value_tokens(from), read_share);
}

static void settle(void *self)
{
    const database *in = self;
    execute(in->connections[0], in->log_is_large ? "PRAGMA wal_checkpoint(TRUNCATE)"
                                                 : "PRAGMA wal_checkpoint(RESTART)");
}

static void close_database(void *self)
{
    database *in = self;
    sqlite3_finalize(in->begin);
    sqlite3_finalize(in->put);
    sqlite3_finalize(in->commit);
    for (size_t i = 0; i < MOST_THREADS; i++)
        sqlite3_close(in->connections[i]);
    free(in);
}

const keeper SQLITE_FOR_STEPS = {"SQLite", "SQLite, 2 threads", open_for_steps, append, restore,
                                 NULL,     close_database};
const keeper SQLITE_FOR_BULK = {"SQLite", "SQLite, 2 threads", open_for_bulk, append, restore,
                                settle,   close_database};
