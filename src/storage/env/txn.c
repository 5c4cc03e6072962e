#include "storage/env/txn.h"

#include "storage/env/admission.h"
#include "storage/env/attach.h"
#include "storage/env/datafile.h"
#include "storage/env/scrub.h"
#include "storage/env/table.h"
#include "storage/env/write_behind.h"
#include "storage/platform.h"

#include <errno.h>
#include <lmdb.h>
#include <sys/stat.h>

/* A dead reader does no harm but to make the file grow, so growth is when to look for one. */
#define GROWTH_BETWEEN_READER_CHECKS ((size_t)1 << 20U)

kvk_status txn_fail(txn *in, int error, const char *action)
{
    in->map_full |= error == MDB_MAP_FULL || error == MDB_MAP_RESIZED;
    if (error == MDB_PANIC)
        admission_mark_broken(in->env);
    return env_fail(in->env, error, action);
}

static kvk_status begin(txn *in, unsigned flags)
{
    env *shared = in->env;
    int error = mdb_txn_begin(shared->lmdb, NULL, flags, &in->lmdb);
    if (error == MDB_READERS_FULL && mdb_reader_check(shared->lmdb, NULL) == 0)
        error = mdb_txn_begin(shared->lmdb, NULL, flags, &in->lmdb);
    if (error != 0)
        return txn_fail(in, error, "use");
    if (shared->salvaged)
        return KVK_OK;
    key name = key_store();
    slice value;
    TRY(table_get(in, &name, &value));
    if (!value.data)
        return txn_fail(in, MDB_NOTFOUND, "read");
    return format_decode(value, shared->path, &in->totals);
}

static void close_cursors(txn *in)
{
    for (table which = 0; which < TABLE_COUNT; which++) {
        if (in->cursors[which])
            mdb_cursor_close(in->cursors[which]);
        in->cursors[which] = NULL;
    }
}

static void abandon(txn *in)
{
    close_cursors(in);
    if (in->lmdb)
        mdb_txn_abort(in->lmdb);
    in->lmdb = NULL;
}

kvk_status txn_begin_read(const kvk_store *store, txn *in)
{
    for (;;) {
        TRY(admission_enter(store));
        *in = (txn){.env = store->env};
        size_t map_size = store->env->map_size;
        kvk_status status = begin(in, MDB_RDONLY);
        if (status == KVK_OK)
            return KVK_OK;
        txn_end_read(in);
        if (!in->map_full)
            return status;
        TRY(admission_grow(store, map_size));
    }
}

void txn_end_read(txn *in)
{
    /* A child's copy points at the parent's reader slot. */
    if (in->env->forked)
        return;
    abandon(in);
    admission_leave(in->env);
}

kvk_status txn_read(const kvk_store *store, txn_body *body, void *context)
{
    txn in;
    TRY(txn_begin_read(store, &in));
    kvk_status status = body(&in, context);
    txn_end_read(&in);
    return status;
}

/* Handles share one LMDB environment, but each has its own durability. */
static int prepare_writer(env *shared, kvk_durability durability)
{
    static const unsigned flags[] = {
        [KVK_DURABLE] = 0, [KVK_RELAXED] = MDB_NOMETASYNC, [KVK_NO_SYNC] = MDB_NOSYNC};
    int error = 0;
    if (shared->durability != durability) {
        error = mdb_env_set_flags(shared->lmdb, MDB_NOMETASYNC | MDB_NOSYNC, 0);
        if (error != 0)
            return error;
        shared->durability = KVK_DURABLE;
        error = mdb_env_set_flags(shared->lmdb, flags[durability], 1);
        if (error != 0)
            return error;
        shared->durability = durability;
    }
    size_t used = attach_used_bytes(shared);
    if (used >= shared->checked_at + GROWTH_BETWEEN_READER_CHECKS) {
        shared->checked_at = used;
        error = mdb_reader_check(shared->lmdb, NULL);
    }
    return error;
}

/* LMDB shuts itself down if the last write of a commit fails: the one that decides it. That leaves
 * the caller in doubt only if the commit `shows`, which the steps of a stage do not. */
static kvk_status fail_commit(txn *in, int error, bool shows)
{
    env *shared = in->env;
    if (error == EIO)
        error = platform_short_write_cause(shared->file);
    if (mdb_txn_begin(shared->lmdb, NULL, 0, &in->lmdb) != MDB_PANIC) {
        kvk_status status = txn_fail(in, error, "write to");
        in->disk_full = status == KVK_NO_SPACE;
        if (error == ENOSPC && !in->adds && in->totals.live_bytes < in->room.live_before)
            return FAIL(status, "%s, or delete less at a time", kvk_error());
        return status;
    }
    admission_mark_broken(shared);
    datafile_disown_failed_commit(shared->file, shared->path);
    if (!shows)
        return env_fail(shared, error, "write to");
    return FAIL(KVK_UNKNOWN_OUTCOME,
                "cannot sync %s: %s; the change may or may not have happened, so check the "
                "session's revision",
                shared->path, mdb_strerror(error));
}

static kvk_status commit(txn *in, bool shows)
{
    key name = key_store();
    store_record record = format_encode(&in->totals);
    int error = mdb_put(in->lmdb, in->env->tables[name.table], &(MDB_val){name.size, name.bytes},
                        &(MDB_val){sizeof record, &record}, 0);
    if (error != 0)
        return txn_fail(in, error, "write to");
    close_cursors(in);
    TRY(room_before_commit(in));
    size_signal signal;
    platform_hold_size_signal(&signal);
    write_behind behind;
    bool syncs = in->env->durability != KVK_NO_SYNC;
    write_behind_begin(&behind, in->env->file, syncs ? room_written_bytes(in) : 0);
    error = mdb_txn_commit(in->lmdb);
    write_behind_end(&behind);
    platform_drop_size_signal(&signal);
    in->lmdb = NULL;
    if (error != 0)
        return fail_commit(in, error, shows);
    room_after_commit(in);
    return KVK_OK;
}

static kvk_status write_once(const kvk_store *store, txn *in, txn_body *body, void *context)
{
    int error = prepare_writer(in->env, store->options.durability);
    if (error != 0)
        return txn_fail(in, error, "write to");
    TRY(begin(in, 0));
    TRY(scrub_spare_buffers(in));
    totals before = in->totals;
    in->first_revision = before.revision;
    room_begin(in);
    TRY(body(in, context));
    bool shows = in->totals.revision != before.revision || in->totals.sessions != before.sessions ||
                 in->totals.budget != before.budget;
    if (in->changed)
        TRY(commit(in, shows));
    if (in->changed && in->carries_pending)
        pending_committed(&in->env->pending);
    atomic_store(&in->env->stages_seen, in->totals.stages > 0);
    return KVK_OK;
}

static kvk_status write_growing(const kvk_store *store, txn_body *body, void *context,
                                room_attempts *attempts, bool *disk_full)
{
    for (;;) {
        attempts->wanted = ROOM_ENOUGH;
        *disk_full = false;
        TRY(admission_enter_writer(store));
        txn in = {.env = store->env, .attempts = attempts};
        size_t map_size = store->env->map_size;
        kvk_status status = write_once(store, &in, body, context);
        abandon(&in);
        admission_leave_writer(store->env);
        *disk_full = in.disk_full;
        if (status == KVK_OK || !in.map_full)
            return status;
        TRY(admission_grow(store, map_size));
    }
}

static kvk_status change_nothing(txn *in, void *context)
{
    (void)context;
    in->changed = true;
    return KVK_OK;
}

kvk_status txn_age(const kvk_store *store)
{
    return write_growing(store, change_nothing, NULL, &(room_attempts){0}, &(bool){false});
}

/* A commit that fails for lack of space has taken all that there was. Where the file system has no
 * holes, or the file may not grow, only using the free pages again helps. */
static kvk_status write_making_room(const kvk_store *store, txn_body *body, void *context)
{
    room_attempts attempts = {0};
    for (;;) {
        bool disk_full = false;
        kvk_status status = write_growing(store, body, context, &attempts, &disk_full);
        if (disk_full) {
            attempts.wanted = ROOM_AFTER_HOLES;
            attempts.target = 0;
        }
        if (attempts.wanted == ROOM_ENOUGH)
            return status;
        kvk_status provided = room_provide(store, &attempts);
        /* A change that has committed stands, and the next one looks at the file again. */
        if (status == KVK_OK)
            return KVK_OK;
        TRY(provided);
        if (disk_full && attempts.disk_was_full)
            return status;
        if (disk_full)
            (void)txn_age(store);
        attempts.disk_was_full |= disk_full;
    }
}

/* A thread that was cancelled in here would keep every other writer out for good. */
kvk_status txn_write(const kvk_store *store, txn_body *body, void *context)
{
    int cancelling = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    kvk_status status = write_making_room(store, body, context);
    pthread_setcancelstate(cancelling, &cancelling);
    return status;
}

kvk_status txn_sync(const kvk_store *store)
{
    TRY(admission_enter_writer(store));
    int error = mdb_env_sync(store->env->lmdb, 1);
    /* A handle that never syncs has not made the name of a new data.mdb durable either. */
    if (error == 0 && store->options.durability == KVK_NO_SYNC)
        error = file_sync(store->env->directory);
    admission_leave_writer(store->env);
    if (error != 0)
        return FAIL(KVK_UNKNOWN_OUTCOME,
                    "cannot sync %s: %s; recent changes may not survive a power cut",
                    store->env->path, mdb_strerror(error));
    return KVK_OK;
}

kvk_status txn_measure(const txn *in, kvk_usage *usage)
{
    struct stat file;
    if (fstat(in->env->file, &file) != 0)
        return env_fail(in->env, errno, "read");
    usage->file_bytes = (uint64_t)file.st_size;
    usage->disk_bytes = (uint64_t)file.st_blocks * 512;
    usage->margin = room_margin(in);
    return KVK_OK;
}

kvk_status txn_check_pages(const txn *in)
{
    return datafile_check_pages(in->env->file, in->env->path);
}
