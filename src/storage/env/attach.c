#include "storage/env/attach.h"

#include "storage/env/create.h"
#include "storage/env/datafile.h"
#include "storage/env/guard.h"
#include "storage/env/identity.h"
#include "storage/env/lock.h"
#include "storage/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20U)
/* A map costs only address space, and growing it has to wait for this process's snapshots. */
#define AMPLE_ROOM ((uint64_t)128 << 30U)

/* A size for a map that is `mapped` bytes now and must pass `needed`; 0 if there is none. */
static size_t map_size_past(size_t needed, size_t mapped)
{
    size_t limit = platform_address_limit();
    uint64_t wanted = needed > AMPLE_ROOM ? 2 * (uint64_t)needed : AMPLE_ROOM;
    size_t room = wanted < limit / 8 ? (size_t)wanted : limit / 8;
    for (; room >= MIB; room /= 2) {
        size_t size = (needed + room + MIB - 1) / MIB * MIB;
        /* The program needs some address space too. */
        if (platform_can_map(size - mapped + room))
            return size;
    }
    return 0;
}

size_t attach_used_bytes(const env *shared)
{
    MDB_envinfo info = {0};
    mdb_env_info(shared->lmdb, &info);
    return (info.me_last_pgno + 1) * shared->page_size;
}

kvk_status attach_grow(env *shared)
{
    size_t used = attach_used_bytes(shared);
    size_t size =
        map_size_past(used > shared->map_size ? used : shared->map_size, shared->map_size);
    if (size == 0)
        return env_fail(shared, MDB_MAP_FULL, "grow");
    int error = mdb_env_set_mapsize(shared->lmdb, size);
    /* A failed resize leaves LMDB with no map at all. */
    shared->broken = error != 0;
    shared->map_size = size;
    return error == 0 ? KVK_OK : env_fail(shared, error, "grow");
}

/* A salvage has to use a damaged tree, so it looks at where each value lies instead. */
static kvk_status guard_against_old_pages(env *shared)
{
    return shared->salvaged ? datafile_find_unused(shared->file, shared->path, &shared->unused)
                            : guard_open(shared);
}

static kvk_status find_tables(env *shared, MDB_txn *txn)
{
    TRY(guard_against_old_pages(shared));
    for (table which = 0; which < TABLE_COUNT; which++) {
        int error = mdb_dbi_open(txn, format_table_name(which), 0, &shared->tables[which]);
        if (error == MDB_NOTFOUND || error == MDB_INCOMPATIBLE)
            return format_fail_foreign(shared->path);
        if (error != 0)
            return env_fail(shared, error, "open");
        /* The version comes first, since a newer format may have other tables. */
        if (which != TABLE_HEADS)
            continue;
        key name = key_store();
        MDB_val value = {0};
        error = mdb_get(txn, shared->tables[which], &(MDB_val){name.size, name.bytes}, &value);
        if (error != 0 && error != MDB_NOTFOUND)
            return env_fail(shared, error, "open");
        totals sums = {0};
        kvk_status status =
            format_decode((slice){value.mv_data, value.mv_size}, shared->path, &sums);
        if (status == KVK_UNSUPPORTED || !shared->salvaged)
            TRY(status);
        atomic_store(&shared->stages_seen, sums.stages > 0);
    }
    return KVK_OK;
}

static kvk_status open_tables(env *shared)
{
    MDB_txn *txn = NULL;
    int error = mdb_txn_begin(shared->lmdb, NULL, MDB_RDONLY, &txn);
    if (error != 0)
        return env_fail(shared, error, "open");
    kvk_status status = find_tables(shared, txn);
    if (status != KVK_OK) {
        mdb_txn_abort(txn);
        return status;
    }
    /* A commit keeps the tables' handles open. */
    error = mdb_txn_commit(txn);
    return error == 0 ? KVK_OK : env_fail(shared, error, "open");
}

static int create_lmdb(env *shared)
{
    int error = mdb_env_create(&shared->lmdb);
    if (error == 0)
        error = mdb_env_set_maxdbs(shared->lmdb, TABLE_COUNT);
    if (error == 0)
        error = mdb_env_set_maxreaders(shared->lmdb, READER_SLOTS);
    return error == 0 ? mdb_env_set_mapsize(shared->lmdb, shared->map_size) : error;
}

static kvk_status open_lmdb(env *shared, bool writes)
{
    int error = create_lmdb(shared);
    if (error != 0)
        return env_fail(shared, error, "open");
    TRY(identity_claim(shared, writes));
    unsigned flags = MDB_NOTLS | (shared->registered ? 0U : MDB_RDONLY | MDB_NOLOCK);
    int fd = -1;
    error = mdb_env_open(shared->lmdb, shared->path, flags, 0600);
    if (error == 0)
        error = mdb_env_get_fd(shared->lmdb, &fd);
    if (error == 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
        error = errno;
    if (error != 0)
        return env_fail(shared, error, "open");
    return shared->registered ? identity_assume(shared) : KVK_OK;
}

/* Writers take the latest commit from lock.mdb, so two that used different ones would undo each
 * other's commits. */
static kvk_status claim_lock_file(const env *shared)
{
    struct stat file;
    if (fstatat(shared->directory, LOCK_FILE, &file, 0) != 0)
        return env_fail(shared, errno, "open");
    int64_t own = lock_of_table(file.st_ino);
    lock_holder other;
    if (lock_find(shared->file, LOCK_TABLES, LOCK_TABLES, &other) && other.byte != own)
        return FAIL(KVK_BUSY,
                    "%s is busy: %s has it open with a lock.mdb that has since been "
                    "deleted or replaced; end that process first",
                    shared->path, lock_name_of(&other).text);
    int error = lock_try(shared->file, own, true);
    return error == 0 ? KVK_OK : env_fail(shared, error, "lock");
}

/* LMDB maps lock.mdb, where a hole raises SIGBUS on a full disk. A file in use has none, and on
 * some file systems reserving would write to it. */
static kvk_status fill_lock_file(const env *shared, int fd)
{
    struct stat file;
    int error = fstat(fd, &file) == 0 ? 0 : errno;
    if (error == 0 && file.st_blocks * 512 < LOCK_FILE_BYTES && !lock_is_held(fd, LMDB_USERS))
        error = platform_reserve(fd, LOCK_FILE_BYTES);
    return error == 0 ? KVK_OK : env_fail(shared, error, "complete the lock file in");
}

/* One lock.mdb must not serve two data files either, as it would if one were restored under its
 * users. */
static kvk_status claim_data_file(const env *shared)
{
    int64_t own = lock_of_table(shared->inode);
    lock_holder other;
    if (lock_find(shared->lock_file, LOCK_TABLES, LOCK_TABLES, &other) && other.byte != own)
        return FAIL(KVK_BUSY,
                    "%s is busy: %s has it open with a data.mdb that has since been "
                    "replaced; end that process first",
                    shared->path, lock_name_of(&other).text);
    int error = lock_try(shared->lock_file, own, true);
    return error == 0 ? KVK_OK : env_fail(shared, error, "lock");
}

/* An opener that dies or fails loses LOCK_OPENING a moment before its lock on lock.mdb. In that
 * moment LMDB would take the half-made file for one in use. */
static kvk_status prepare_lock_file(env *shared, patience *wait)
{
    int error = lock_open(shared->directory, LOCK_FILE, O_RDWR, &shared->lock_file);
    if (error != 0)
        return env_fail(shared, error, "write to");
    int fd = shared->lock_file;
    TRY(lock_take(fd, LMDB_USERS, true, wait, "opening it", shared->path));
    TRY(fill_lock_file(shared, fd));
    lock_release(fd, LMDB_USERS);
    return claim_data_file(shared);
}

static kvk_status open_locked(env *shared, patience *wait)
{
    datafile found;
    TRY(datafile_check(shared->file, shared->path, shared->salvaged, &found));
    shared->page_size = found.page_size;
    shared->checked_at = found.used_bytes;
    shared->durability = KVK_DURABLE;
    shared->map_size = map_size_past(found.used_bytes, 0);
    if (shared->map_size == 0)
        return env_fail(shared, MDB_MAP_FULL, "open");
    if (shared->registered) {
        TRY(claim_lock_file(shared));
        TRY(prepare_lock_file(shared, wait));
    }
    TRY(open_lmdb(shared, options_write(wait->options)));
    return open_tables(shared);
}

static kvk_status fail_displaced(const env *shared)
{
    return FAIL(KVK_IO,
                "%s was deleted, moved or replaced while open, so a later open would not find what "
                "is written now; move it back, or close every handle of it and open it again",
                shared->path);
}

kvk_status attach_check_place(const env *shared)
{
    dev_t device = 0;
    ino_t inode = 0;
    int error = platform_identify(AT_FDCWD, shared->data_path, &device, &inode);
    /* A process that has given up its privileges may no longer reach the directory. */
    if (error == EACCES || error == ENAMETOOLONG)
        error = platform_identify(shared->directory, DATA_FILE, &device, &inode);
    bool displaced = error == 0 ? device != shared->device || inode != shared->inode
                                : error == ENOENT || error == ENOTDIR;
    return displaced ? fail_displaced(shared) : KVK_OK;
}

static kvk_status attach_as(env *shared, bool registered, patience *wait)
{
    shared->registered = registered;
    int error =
        lock_open(shared->directory, DATA_FILE, registered ? O_RDWR : O_RDONLY, &shared->file);
    if (error != 0)
        return env_fail(shared, error, registered ? "write to" : "open");
    /* LMDB opens by path, and that must still lead to the file that is locked here. */
    struct stat file;
    struct stat held;
    struct stat named;
    if (fstat(shared->file, &file) != 0 || fstat(shared->directory, &held) != 0 ||
        stat(shared->path, &named) != 0 || file.st_ino != shared->inode ||
        named.st_ino != held.st_ino || named.st_dev != held.st_dev)
        return fail_displaced(shared);
    int64_t lock = registered ? LOCK_OPENING : LOCK_WRITING;
    TRY(lock_take(shared->file, lock, !registered, wait,
                  registered ? "opening it" : "writing to it", shared->path));
    lock_sign(shared->file, lock, shared->pid);
    kvk_status status = open_locked(shared, wait);
    /* After a failure the lock goes when the files are closed. */
    if (status == KVK_OK)
        lock_release_signed(shared->file, lock, shared->pid);
    return status;
}

/* Where the id is the pid, a dead process may have left reader slots under it, which would pass for
 * live ones. Only closing LMDB frees a process's own. */
static kvk_status attach_registered(env *shared, patience *wait)
{
    TRY(attach_as(shared, true, wait));
    if (!identity_has_slot(shared))
        return KVK_OK;
    detach(shared);
    return attach_as(shared, true, wait);
}

static bool can_write(const env *shared, const char *name)
{
    return faccessat(shared->directory, name, R_OK | W_OK, AT_EACCESS) == 0;
}

bool attach_could_register(const env *shared)
{
    return can_write(shared, LOCK_FILE) && can_write(shared, DATA_FILE);
}

/* The data is looked at first, so that another program's gains no lock file. */
static kvk_status restore_lock_file(env *shared, patience *wait)
{
    TRY(attach_as(shared, false, wait));
    if (!can_write(shared, DATA_FILE))
        return env_fail(shared, errno, "write to");
    TRY(create_lock_file(shared->directory, shared->file, shared->path));
    detach(shared);
    return KVK_OK;
}

static kvk_status attach_reader(env *shared, patience *wait)
{
    if (attach_could_register(shared)) {
        kvk_status status = attach_registered(shared, wait);
        if (status != KVK_NO_SPACE)
            return status;
        detach(shared);
    }
    return attach_as(shared, false, wait);
}

kvk_status attach(env *shared, patience *wait)
{
    bool writes = options_write(wait->options);
    kvk_status status = KVK_OK;
    size_signal signal;
    platform_hold_size_signal(&signal);
    if (writes && !can_write(shared, LOCK_FILE))
        status =
            errno == ENOENT ? restore_lock_file(shared, wait) : env_fail(shared, errno, "write to");
    if (status == KVK_OK)
        status = writes ? attach_registered(shared, wait) : attach_reader(shared, wait);
    platform_drop_size_signal(&signal);
    if (status != KVK_OK)
        detach(shared);
    shared->broken = status != KVK_OK;
    return status;
}

void detach(env *shared)
{
    if (shared->lmdb)
        mdb_env_close(shared->lmdb);
    shared->lmdb = NULL;
    guard_close(shared);
    free(shared->unused.bits);
    shared->unused.bits = NULL;
    /* The next opener must find lock.mdb as this one has left it. */
    lock_close(&shared->lock_file);
    lock_close(&shared->file);
    shared->writer = (writer_lock){0};
}
