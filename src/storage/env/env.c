#include "storage/env/env.h"

#include "storage/env/admission.h"
#include "storage/env/attach.h"
#include "storage/env/create.h"
#include "storage/env/lock.h"
#include "storage/env/replace.h"
#include "storage/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static env *registry;
static env *inherited; /* keeps a parent's envs reachable, for leak checkers */
static bool fork_handlers_set;

static void registry_lock(void)
{
    pthread_mutex_lock(&registry_mutex);
}

static void registry_unlock(void)
{
    pthread_mutex_unlock(&registry_mutex);
}

static void before_fork(void)
{
    registry_lock();
    lock_before_fork();
}

static void after_fork(void)
{
    lock_after_fork();
    registry_unlock();
}

/* A child closes the descriptors that hold its parent's locks. It never closes LMDB, which would
 * clear the parent's reader slots. */
static void registry_disown(void)
{
    while (registry) {
        env *copy = registry;
        registry = copy->next;
        copy->forked = true;
        int *holders[] = {&copy->directory, &copy->file, &copy->lock_file};
        for (size_t i = 0; i < sizeof holders / sizeof *holders; i++) {
            if (*holders[i] >= 0)
                close(*holders[i]);
            *holders[i] = -1;
        }
        copy->next = inherited;
        inherited = copy;
    }
    after_fork();
}

kvk_status env_check_owner(const env *shared)
{
    if (shared->forked)
        return FAIL(KVK_FORKED,
                    "this handle of %s was opened before a fork and belongs to the parent "
                    "process; open the store again in the child",
                    shared->path);
    return KVK_OK;
}

kvk_status store_check_writable(const kvk_store *store)
{
    TRY(env_check_owner(store->env));
    if (!options_write(&store->options))
        return FAIL(KVK_READ_ONLY, "%s was opened read-only; open it with KVK_WRITE to change it",
                    store->env->path);
    return KVK_OK;
}

kvk_status env_fail(const env *shared, int error, const char *action)
{
    if (error > 0)
        return error_system(error, action, shared->path);
    if (error == MDB_READERS_FULL)
        return FAIL(KVK_BUSY, "%s is busy: all its %d reader slots are taken; end some snapshots",
                    shared->path, READER_SLOTS);
    if (error == MDB_TXN_FULL)
        return FAIL(KVK_LIMIT, "cannot %s %s: too much for one transaction; change fewer sessions",
                    action, shared->path);
    if (error == MDB_MAP_FULL || error == MDB_MAP_RESIZED)
        return FAIL(
            KVK_NO_MEMORY,
            "cannot %s %s: there is no address space to map it; raise the limit (ulimit -v)",
            action, shared->path);
    if (error == MDB_PANIC)
        return FAIL(KVK_IO, "cannot %s %s after an earlier write failed; try again", action,
                    shared->path);
    return FAIL(KVK_DAMAGED, "cannot %s %s: it is damaged (%s); restore it from a copy", action,
                shared->path, mdb_strerror(error));
}

static void env_free(env *shared)
{
    detach(shared);
    shapes_free(&shared->shapes);
    free(shared->ghosts);
    pending_free(&shared->pending);
    recall_free(&shared->positions);
    recall_free(&shared->lost_bases);
    if (shared->directory >= 0)
        close(shared->directory);
    pthread_cond_destroy(&shared->changed);
    pthread_mutex_destroy(&shared->mutex);
    free(shared->data_path);
    free(shared->path);
    free(shared);
}

/* Nobody replaces data.mdb while a shared lock on its directory is held. */
static kvk_status hold_directory(env *fresh, const char *path, patience *wait)
{
    fresh->path = realpath(path, NULL);
    if (fresh->path)
        fresh->directory = open(fresh->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fresh->directory < 0)
        return create_fail(errno, "open", path);
    size_t size = strlen(fresh->path) + sizeof "/" DATA_FILE;
    fresh->data_path = malloc(size);
    if (!fresh->data_path)
        return FAIL_MEMORY();
    (void)snprintf(fresh->data_path, size, "%s/" DATA_FILE, fresh->path);
    while (flock(fresh->directory, LOCK_SH | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return error_system(errno, "lock", path);
        if (patience_ran_out(wait))
            return FAIL(KVK_BUSY, "%s is busy: another process is writing it anew; try again",
                        path);
        platform_sleep(1000);
    }
    struct stat file;
    if (fstatat(fresh->directory, DATA_FILE, &file, 0) != 0)
        return create_fail(errno, "open", path);
    fresh->device = file.st_dev;
    fresh->inode = file.st_ino;
    return KVK_OK;
}

/* Finds the env of the same file as `fresh`, or else attaches and files `fresh`. */
static kvk_status registry_join(env *fresh, patience *wait, env **joined)
{
    if (!fork_handlers_set && pthread_atfork(before_fork, after_fork, registry_disown) != 0)
        return FAIL_MEMORY();
    fork_handlers_set = true;
    for (env *other = registry; other; other = other->next)
        if (other->device == fresh->device && other->inode == fresh->inode) {
            if (other->claimed)
                return FAIL(KVK_BUSY, "%s is busy: this process is compacting it; try again",
                            fresh->path);
            if (other->salvaged && !fresh->salvaged)
                return FAIL(KVK_BUSY, "%s is open for salvage in this process; close that first",
                            fresh->path);
            env_retain(other);
            *joined = other;
            return KVK_OK;
        }
    TRY(attach(fresh, wait));
    fresh->next = registry;
    registry = fresh;
    *joined = fresh;
    return KVK_OK;
}

/* Whoever created the store may have died before syncing its name. */
static kvk_status prepare_for_writing(const kvk_store *store)
{
    TRY(admission_register(store));
    replacement_remove_litter(store->env->directory);
    int error = store->options.durability == KVK_NO_SYNC ? 0 : file_sync(store->env->directory);
    return error == 0 ? KVK_OK : env_fail(store->env, error, "sync");
}

static kvk_status try_to_open(const char *path, patience *wait, env **opened)
{
    TRY(create_if_missing(path, wait));
    env *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return FAIL_MEMORY();
    *fresh = (env){.references = 1,
                   .directory = -1,
                   .pid = getpid(),
                   .salvaged = wait->options->access == KVK_SALVAGE,
                   .file = -1,
                   .lock_file = -1,
                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                   .changed = PTHREAD_COND_INITIALIZER,
                   .pending.mutex = PTHREAD_MUTEX_INITIALIZER,
                   .positions.mutex = PTHREAD_MUTEX_INITIALIZER,
                   .lost_bases.mutex = PTHREAD_MUTEX_INITIALIZER};
    kvk_status status = hold_directory(fresh, path, wait);
    if (status == KVK_OK) {
        registry_lock();
        status = registry_join(fresh, wait, opened);
        registry_unlock();
    }
    if (*opened != fresh)
        env_free(fresh);
    return status;
}

kvk_status env_open(const char *path, kvk_store *store)
{
    patience wait = {.options = &store->options};
    kvk_status status = KVK_OK;
    store->env = NULL;
    do {
        status = try_to_open(path, &wait, &store->env);
        /* A pull that fails removes the store that it made. */
        if (status == KVK_NOT_FOUND && store->options.access == KVK_CREATE)
            status = try_to_open(path, &wait, &store->env);
    } while (patience_again(&wait, &status));
    if (!store->env)
        return surely_failed(status);
    if (!options_write(&store->options))
        return KVK_OK;
    status = prepare_for_writing(store);
    if (status != KVK_OK)
        env_release(store->env);
    return status;
}

bool env_claim_alone(const env *shared)
{
    registry_lock();
    bool alone = atomic_load(&shared->references) == 1;
    for (env *filed = registry; filed; filed = filed->next)
        filed->claimed |= alone && filed == shared;
    registry_unlock();
    return alone;
}

void env_retain(env *shared)
{
    atomic_fetch_add(&shared->references, 1);
}

void env_release(env *shared)
{
    if (shared->forked)
        return;
    /* Only the last release needs the registry, which an open may hold for long. */
    unsigned references = atomic_load(&shared->references);
    while (references > 1)
        if (atomic_compare_exchange_weak(&shared->references, &references, references - 1))
            return;
    registry_lock();
    if (atomic_fetch_sub(&shared->references, 1) == 1) {
        env **link = &registry;
        while (*link != shared)
            link = &(*link)->next;
        *link = shared->next;
        env_free(shared);
    }
    registry_unlock();
}
