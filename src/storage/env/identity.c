#include "storage/env/identity.h"

#include "storage/env/create.h"
#include "storage/env/lock.h"

#include <errno.h>
#include <lmdb.h>
#include <stdlib.h>

/* MDB_env begins with ints, of which these are me_maxdbs and me_pid. */
#define TABLES_FIELD 9
#define ID_FIELD 10
/* The databases that LMDB adds to those that it is asked for. */
#define LMDB_OWN_TABLES 2

/* NULL unless both fields have the values that LMDB was given. */
static pid_t *find_id_field(const env *shared)
{
    _Static_assert(sizeof(pid_t) == sizeof(MDB_dbi), "the fields must have one size");
    pid_t *fields = (void *)shared->lmdb;
    bool recognised =
        fields[TABLES_FIELD] == TABLE_COUNT + LMDB_OWN_TABLES && fields[ID_FIELD] == shared->pid;
    return recognised ? &fields[ID_FIELD] : NULL;
}

static int try_id(const env *shared, int64_t id)
{
    if (!shared->registered)
        return lock_is_held(shared->file, lock_of_unregistered(id))
                   ? EAGAIN
                   : lock_try(shared->file, lock_of_unregistered(id), true);
    /* A dying process loses its files one at a time. */
    return lock_is_held(shared->lock_file, id) ? EAGAIN
                                               : lock_try(shared->file, lock_of_process(id), false);
}

/* A stage counts as live while its id is held, and only a writer would discard it. So those that
 * only read take other ids than writers. */
static int claim_free_id(env *shared, bool writes)
{
    /* An env that is opened again may have a stage. */
    int error = shared->id > shared->pid ? try_id(shared, shared->id) : EAGAIN;
    for (int64_t id = shared->pid + (writes ? 2 : 1) * PLATFORM_PIDS;
         error == EAGAIN && id <= INT32_MAX; id += 2 * PLATFORM_PIDS) {
        error = try_id(shared, id);
        shared->id = id;
    }
    return error;
}

/* Closing LMDB frees every slot that has the true pid. So whoever has that for its id, as release
 * 0.1 does, must not have the store open beside another process with the same. */
static kvk_status claim_pid(const env *shared, bool alone)
{
    int error = lock_try(shared->file, lock_of_process(shared->pid), !alone);
    if (error == EAGAIN)
        return FAIL(KVK_BUSY,
                    "%s is open in another PID namespace by a process with the same id, %ld, and "
                    "one of the two has an older kvkeep or an unknown LMDB, which cannot tell them "
                    "apart; upgrade it, or let the containers share a PID namespace",
                    shared->path, (long)shared->pid);
    return error == 0 ? KVK_OK : env_fail(shared, error, "lock");
}

kvk_status identity_claim(env *shared, bool writes)
{
    bool bound_to_pid = shared->registered && !find_id_field(shared);
    if (shared->registered)
        TRY(claim_pid(shared, bound_to_pid));
    if (bound_to_pid)
        shared->id = shared->pid;
    int error = bound_to_pid ? 0 : claim_free_id(shared, writes);
    if (error == EAGAIN)
        return FAIL(KVK_BUSY,
                    "%s is open in too many containers by a process with the id %ld; end some, or "
                    "start this program under another process id",
                    shared->path, (long)shared->pid);
    if (error != 0)
        return env_fail(shared, error, "lock");
    lock_sign(shared->file, LOCK_PROCESSES, shared->id);
    if (shared->registered)
        lock_sign(shared->lock_file, LOCK_PROCESSES, shared->id);
    return KVK_OK;
}

/* LMDB gives its table of readers as lines of text, which begin with the id. */
static int stop_at_own_slot(const char *line, void *id)
{
    return strtoll(line, NULL, 10) == *(const int64_t *)id ? -1 : 0;
}

bool identity_has_slot(const env *shared)
{
    int64_t id = shared->id;
    return mdb_reader_list(shared->lmdb, stop_at_own_slot, &id) < 0;
}

/* LMDB locks the byte of its id in its first transaction, and never again. */
static int begin_first(const env *shared, bool *known)
{
    MDB_txn *first = NULL;
    int error = mdb_txn_begin(shared->lmdb, NULL, MDB_RDONLY, &first);
    if (error != 0)
        return error;
    *known = identity_has_slot(shared);
    mdb_txn_abort(first);
    return 0;
}

kvk_status identity_assume(env *shared)
{
    /* LMDB never takes its own id for a dead one's, so it looks under both. */
    int error = mdb_reader_check(shared->lmdb, NULL);
    pid_t *field = find_id_field(shared);
    if (error == 0 && field) {
        *field = (pid_t)shared->id;
        error = mdb_reader_check(shared->lmdb, NULL);
    }
    bool known = false;
    if (error == 0)
        error = begin_first(shared, &known);
    if (error == 0 && !known)
        return FAIL(KVK_UNSUPPORTED,
                    "cannot open %s: %s does not keep a reader's id where kvkeep expects; link "
                    "LMDB 0.9",
                    shared->path, mdb_version(NULL, NULL, NULL));
    if (error == 0)
        error = lock_take_over(shared->lock_file, LMDB_USERS, true);
    if (error == 0)
        error = lock_take_over(shared->lock_file, shared->id, false);
    return error == 0 ? KVK_OK : env_fail(shared, error, "open");
}
