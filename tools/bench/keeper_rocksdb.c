/* RocksDB with blob files. It writes checksums, and is told not to verify them. */
#include "keeper.h"

#include <rocksdb/c.h>
#include <stdlib.h>
#include <unistd.h>

#define WRITE_BUFFER_BYTES (32 * MIB)

typedef struct database {
    rocksdb_t *db;
    rocksdb_writeoptions_t *logged, *unlogged;
    rocksdb_readoptions_t *reading;
    rocksdb_writebatch_t *batch;
} database;

static void check(const char *error)
{
    if (error)
        die("RocksDB: %s", error);
}

/* Tokens are evicted in order, so blob files empty by themselves and need no garbage collection. */
static rocksdb_options_t *options_make(void)
{
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_create_if_missing(options, 1);
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_enable_blob_files(options, 1);
    rocksdb_options_set_min_blob_size(options, 4 * KIB);
    rocksdb_options_set_blob_compression_type(options, rocksdb_no_compression);
    rocksdb_options_set_write_buffer_size(options, WRITE_BUFFER_BYTES);
    rocksdb_options_set_max_write_buffer_number(options, 8);
    rocksdb_options_set_max_background_jobs(options, 4);
    rocksdb_options_set_bytes_per_sync(options, 8 * MIB);
    rocksdb_options_set_allow_mmap_reads(options, 1);
    rocksdb_options_set_advise_random_on_open(options, 0);
    /* Syncing a reused log changes no metadata. Only this recovery mode allows reuse. */
    rocksdb_options_set_recycle_log_file_num(options, 4);
    rocksdb_options_set_wal_recovery_mode(options, rocksdb_skip_any_corrupted_records_recovery);
    return options;
}

static void *open_database(const path *directory, kvk_durability durability)
{
    database *made = allocate(sizeof *made);
    rocksdb_options_t *options = options_make();
    char *error = NULL;
    *made = (database){rocksdb_open(options, directory->text, &error),
                       rocksdb_writeoptions_create(), rocksdb_writeoptions_create(),
                       rocksdb_readoptions_create(), rocksdb_writebatch_create()};
    check(error);
    rocksdb_options_destroy(options);
    rocksdb_writeoptions_set_sync(made->logged, durability != KVK_NO_SYNC);
    rocksdb_writeoptions_disable_WAL(made->unlogged, 1);
    /* Verifying makes reads of Debian's build several times slower. */
    rocksdb_readoptions_set_verify_checksums(made->reading, 0);
    return made;
}

static void write_batch(const database *in, const rocksdb_writeoptions_t *options)
{
    char *error = NULL;
    rocksdb_write(in->db, options, in->batch, &error);
    check(error);
    rocksdb_writebatch_clear(in->batch);
}

static void flush(const database *in)
{
    char *error = NULL;
    rocksdb_flushoptions_t *options = rocksdb_flushoptions_create();
    rocksdb_flush(in->db, options, &error);
    check(error);
    rocksdb_flushoptions_destroy(options);
}

/* A large append goes past the log, so that it is written once, and the header then publishes it.
 */
static void append(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    const database *in = self;
    bool large = count > TURN_TOKENS;
    size_t size = token_bytes(to->shape);
    stream before = *to;
    stream_advance(to, count);
    for (size_t done = 0; done < count; done += value_tokens(to)) {
        rocksdb_writebatch_put(in->batch, key_of(to, before.position + (int64_t)done).bytes,
                               sizeof(token_key), (const char *)tokens + done * size,
                               smaller(value_tokens(to), count - done) * size);
        if (large)
            write_batch(in, in->unlogged);
    }
    if (large)
        flush(in);
    for (int64_t position = before.first; position < to->first; position++)
        rocksdb_writebatch_singledelete(in->batch, key_of(to, position).bytes, sizeof(token_key));
    rocksdb_writebatch_put(in->batch, key_of(to, HEADER_POSITION).bytes, sizeof(token_key),
                           (const char *)to, sizeof *to);
    write_batch(in, in->logged);
}

static void read_share(const share *own)
{
    const database *in = own->self;
    uint8_t *out = own->out;
    for (int64_t position = own->positions.begin; position < own->positions.end;
         position += (int64_t)value_tokens(own->from)) {
        char *error = NULL;
        rocksdb_pinnableslice_t *value = rocksdb_get_pinned(
            in->db, in->reading, key_of(own->from, position).bytes, sizeof(token_key), &error);
        check(error);
        check(value ? NULL : "a value is missing");
        size_t size = 0;
        const char *bytes = rocksdb_pinnableslice_value(value, &size);
        out = mempcpy(out, bytes, size);
        rocksdb_pinnableslice_destroy(value);
    }
}

static void restore(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    restore_in_shares((share){self, from, .out = cache}, threads, value_tokens(from), read_share);
}

static void settle(void *self)
{
    static const char *const signs_of_work[] = {
        "rocksdb.num-immutable-mem-table", "rocksdb.num-running-flushes",
        "rocksdb.compaction-pending", "rocksdb.num-running-compactions"};
    const database *in = self;
    for (size_t i = 0; i < COUNT(signs_of_work); i++)
        for (uint64_t count = 0;
             rocksdb_property_int(in->db, signs_of_work[i], &count) == 0 && count > 0;) {
            uint64_t errors = 0;
            rocksdb_property_int(in->db, "rocksdb.background-errors", &errors);
            check(errors == 0 ? NULL : "background work failed; is the disk full?");
            usleep(1000);
        }
}

static void close_database(void *self)
{
    database *in = self;
    rocksdb_close(in->db);
    rocksdb_writeoptions_destroy(in->logged);
    rocksdb_writeoptions_destroy(in->unlogged);
    rocksdb_readoptions_destroy(in->reading);
    rocksdb_writebatch_destroy(in->batch);
    free(in);
}

const keeper ROCKSDB = {"RocksDB", "RocksDB, 2 threads", open_database, append, restore,
                        settle,    close_database};
