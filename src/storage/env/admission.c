#include "storage/env/admission.h"

#include "storage/env/attach.h"
#include "storage/env/lock.h"
#include "storage/platform.h"

/* The snapshot in the way may be this very thread's, so the wait cannot be for ever. */
#define DRAIN_WAIT_MS 2000
/* A stopped process may be among those that wait. */
#define YIELD_WAIT_MS 20

static void lock_when_calm(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    while (shared->draining)
        pthread_cond_wait(&shared->changed, &shared->mutex);
}

static kvk_status unlock_with(env *shared, kvk_status status)
{
    pthread_mutex_unlock(&shared->mutex);
    return status;
}

/* Waits, with the mutex held, until no transaction is open. */
static kvk_status drain(env *shared, const char *purpose)
{
    int64_t deadline = platform_deadline(DRAIN_WAIT_MS);
    shared->draining = true;
    while (shared->transactions > 0)
        if (!platform_wait(&shared->changed, &shared->mutex, deadline))
            break;
    shared->draining = false;
    pthread_cond_broadcast(&shared->changed);
    if (shared->transactions > 0)
        return FAIL(KVK_BUSY,
                    "%s has to be %s, which cannot happen under this process's open snapshots; "
                    "end them and try again",
                    shared->path, purpose);
    return KVK_OK;
}

static kvk_status reattach(const kvk_store *store, const char *purpose)
{
    TRY(drain(store->env, purpose));
    detach(store->env);
    return attach(store->env, &store->options);
}

static kvk_status prepare(const kvk_store *store)
{
    env *shared = store->env;
    if (shared->broken)
        TRY(reattach(store, "opened again after a failure"));
    if (!shared->registered && (options_write(&store->options) ||
                                (shared->transactions == 0 && attach_could_register(shared))))
        TRY(reattach(store, "opened again for writing"));
    if (shared->transactions > 0)
        return KVK_OK;
    if (!shared->registered)
        return lock_take(shared->file, LOCK_WRITING, true,
                         platform_deadline(store->options.timeout_ms), "writing to it",
                         shared->path);
    /* Growing early spares a later wait for snapshots. If it fails, there is still room. */
    if (attach_used_bytes(shared) > shared->map_size / 10 * 9 && attach_grow(shared) != KVK_OK &&
        shared->broken)
        return reattach(store, "opened again after a failure");
    return KVK_OK;
}

kvk_status admission_enter(const kvk_store *store)
{
    env *shared = store->env;
    TRY(env_check_owner(shared));
    lock_when_calm(shared);
    kvk_status status = prepare(store);
    shared->transactions += status == KVK_OK;
    return unlock_with(shared, status);
}

void admission_leave(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    if (--shared->transactions == 0) {
        if (!shared->registered)
            lock_release(shared->file, LOCK_WRITING);
        if (shared->draining)
            pthread_cond_broadcast(&shared->changed);
    }
    pthread_mutex_unlock(&shared->mutex);
}

kvk_status admission_register(const kvk_store *store)
{
    TRY(admission_enter(store));
    admission_leave(store->env);
    return KVK_OK;
}

static kvk_status take_turn(env *shared, int64_t deadline)
{
    pthread_mutex_lock(&shared->mutex);
    shared->waiting_writers++;
    while (shared->writing)
        if (!platform_wait(&shared->changed, &shared->mutex, deadline))
            break;
    shared->waiting_writers--;
    bool taken = shared->writing;
    shared->writing = true;
    pthread_mutex_unlock(&shared->mutex);
    if (taken)
        return FAIL(KVK_BUSY,
                    "%s is busy: another thread of process %ld is writing to it, or waits to; try "
                    "again, or wait longer",
                    shared->path, (long)shared->pid);
    return KVK_OK;
}

static void end_turn(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    shared->writing = false;
    if (shared->waiting_writers > 0)
        pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->mutex);
}

static kvk_status lock_for_writing(const env *shared, int64_t deadline)
{
    if (lock_try(shared->file, LOCK_WRITING, false) == 0)
        return KVK_OK;
    lock_try(shared->file, LOCK_WAITING, true);
    kvk_status status =
        lock_take(shared->file, LOCK_WRITING, false, deadline, "writing to it", shared->path);
    lock_release(shared->file, LOCK_WAITING);
    return status;
}

kvk_status admission_enter_writer(const kvk_store *store)
{
    env *shared = store->env;
    TRY(store_check_writable(store));
    int64_t deadline = platform_deadline(store->options.timeout_ms);
    TRY(take_turn(shared, deadline));
    kvk_status status = admission_enter(store);
    if (status == KVK_OK) {
        status = lock_for_writing(shared, deadline);
        if (status != KVK_OK)
            admission_leave(shared);
    }
    if (status != KVK_OK)
        end_turn(shared);
    return status;
}

void admission_leave_writer(env *shared)
{
    lock_release(shared->file, LOCK_WRITING);
    admission_leave(shared);
    end_turn(shared);
}

static bool writers_wait(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    bool waiting = shared->waiting_writers > 0 || lock_is_held(shared->file, LOCK_WAITING);
    pthread_mutex_unlock(&shared->mutex);
    return waiting;
}

void admission_yield(env *shared)
{
    int64_t deadline = platform_deadline(YIELD_WAIT_MS);
    while (writers_wait(shared) && platform_now() < deadline)
        platform_sleep(100);
}

kvk_status admission_grow(env *shared, size_t map_size)
{
    lock_when_calm(shared);
    if (shared->broken || shared->map_size > map_size)
        return unlock_with(shared, KVK_OK);
    kvk_status status = drain(shared, "mapped anew to grow");
    if (status == KVK_OK && !shared->broken)
        status = attach_grow(shared);
    return unlock_with(shared, status);
}

void admission_mark_broken(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    shared->broken = true;
    pthread_mutex_unlock(&shared->mutex);
}
