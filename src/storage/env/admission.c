#include "storage/env/admission.h"

#include "storage/env/attach.h"
#include "storage/env/lock.h"
#include "storage/platform.h"

/* The snapshot in the way may be this very thread's, so only a time-out can make the wait longer.
 */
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
static kvk_status drain(env *shared, patience *wait, const char *purpose)
{
    patience_begin(wait);
    int64_t deadline = platform_deadline(DRAIN_WAIT_MS);
    shared->draining = true;
    while (shared->transactions > 0)
        if (!platform_wait(&shared->changed, &shared->mutex, deadline))
            break;
    shared->draining = false;
    pthread_cond_broadcast(&shared->changed);
    if (shared->transactions == 0)
        return KVK_OK;
    wait->ran_out = wait->options->timeout_ms != KVK_UNSET;
    return FAIL(KVK_BUSY,
                "%s has to be %s, which cannot happen under this process's open snapshots; end "
                "them and try again",
                shared->path, purpose);
}

static kvk_status reattach(env *shared, patience *wait, const char *purpose)
{
    TRY(drain(shared, wait, purpose));
    detach(shared);
    return attach(shared, wait);
}

static kvk_status keep_writers_out(const env *shared, patience *wait)
{
    TRY(lock_take(shared->file, LOCK_WRITING, true, wait, "writing to it", shared->path));
    lock_sign(shared->file, LOCK_WRITING, shared->id);
    return KVK_OK;
}

static kvk_status prepare(env *shared, patience *wait)
{
    if (shared->broken)
        TRY(reattach(shared, wait, "opened again after a failure"));
    if (!shared->registered && (options_write(wait->options) ||
                                (shared->transactions == 0 && attach_could_register(shared))))
        TRY(reattach(shared, wait, "opened again for writing"));
    if (shared->transactions > 0)
        return KVK_OK;
    if (!shared->registered)
        return keep_writers_out(shared, wait);
    /* Growing early spares a later wait for snapshots. If it fails, there is still room. */
    if (attach_used_bytes(shared) > shared->map_size / 10 * 9 && attach_grow(shared) != KVK_OK &&
        shared->broken)
        return reattach(shared, wait, "opened again after a failure");
    return KVK_OK;
}

static kvk_status try_to_enter(env *shared, patience *wait)
{
    TRY(env_check_owner(shared));
    lock_when_calm(shared);
    kvk_status status = prepare(shared, wait);
    shared->transactions += status == KVK_OK;
    return unlock_with(shared, status);
}

kvk_status admission_enter(const kvk_store *store)
{
    patience wait = {.options = &store->options};
    kvk_status status = KVK_OK;
    do
        status = try_to_enter(store->env, &wait);
    while (patience_again(&wait, &status));
    return status;
}

void admission_leave(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    if (--shared->transactions == 0) {
        if (!shared->registered)
            lock_release_signed(shared->file, LOCK_WRITING, shared->id);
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

static bool has_turn(const env *shared, const patience *wait)
{
    for (const patience *other = shared->waiting_writers; other; other = other->next)
        if (other->arrival < wait->arrival)
            return false;
    return !shared->writing;
}

static bool await_turn(env *shared, patience *wait)
{
    patience_begin(wait);
    wait->next = shared->waiting_writers;
    shared->waiting_writers = wait;
    while (!has_turn(shared, wait) && !patience_ran_out(wait))
        platform_wait(&shared->changed, &shared->mutex, wait->until);
    for (patience **link = &shared->waiting_writers; *link; link = &(*link)->next)
        if (*link == wait) {
            *link = wait->next;
            break;
        }
    return !wait->ran_out;
}

static kvk_status take_turn(env *shared, patience *wait)
{
    pthread_mutex_lock(&shared->mutex);
    if ((!shared->writing && !shared->waiting_writers) || await_turn(shared, wait)) {
        shared->writing = true;
        return unlock_with(shared, KVK_OK);
    }
    /* One that came later may be the first now. */
    if (!shared->writing)
        pthread_cond_broadcast(&shared->changed);
    if (shared->file >= 0 && lock_is_held(shared->file, LOCK_WRITING))
        return unlock_with(
            shared, lock_fail_busy(shared->file, LOCK_WRITING, "writing to it", shared->path));
    return unlock_with(shared, FAIL(KVK_BUSY,
                                    "%s is busy: another thread of process %ld is writing to it, "
                                    "or waits to; try again, or wait longer",
                                    shared->path, (long)shared->pid));
}

static void end_turn(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    shared->writing = false;
    if (shared->waiting_writers)
        pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->mutex);
}

static kvk_status try_to_enter_writer(env *shared, patience *wait)
{
    TRY(env_check_owner(shared));
    TRY(take_turn(shared, wait));
    kvk_status status = try_to_enter(shared, wait);
    if (status == KVK_OK) {
        status = lock_take_writing(shared->file, shared->id, &shared->writer, wait, shared->path);
        if (status != KVK_OK)
            admission_leave(shared);
    }
    if (status != KVK_OK)
        end_turn(shared);
    return status;
}

kvk_status admission_enter_writer(const kvk_store *store)
{
    TRY(store_check_writable(store));
    patience wait = {.options = &store->options};
    kvk_status status = KVK_OK;
    do
        status = try_to_enter_writer(store->env, &wait);
    while (patience_again(&wait, &status));
    TRY(status);
    status = attach_check_place(store->env);
    if (status != KVK_OK)
        admission_leave_writer(store->env);
    return status;
}

void admission_leave_writer(env *shared)
{
    lock_release_writing(shared->file, shared->id, &shared->writer);
    admission_leave(shared);
    end_turn(shared);
}

static bool writers_wait(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    bool waiting = shared->waiting_writers || lock_is_held(shared->file, LOCK_WAITING);
    pthread_mutex_unlock(&shared->mutex);
    return waiting;
}

void admission_yield(env *shared)
{
    int64_t deadline = platform_deadline(YIELD_WAIT_MS);
    while (writers_wait(shared) && platform_now() < deadline)
        platform_sleep(100);
}

static kvk_status try_to_grow(env *shared, size_t map_size, patience *wait)
{
    TRY(env_check_owner(shared));
    lock_when_calm(shared);
    if (shared->broken || shared->map_size > map_size)
        return unlock_with(shared, KVK_OK);
    kvk_status status = drain(shared, wait, "mapped anew to grow");
    if (status == KVK_OK && !shared->broken)
        status = attach_grow(shared);
    return unlock_with(shared, status);
}

kvk_status admission_grow(const kvk_store *store, size_t map_size)
{
    patience wait = {.options = &store->options};
    kvk_status status = KVK_OK;
    do
        status = try_to_grow(store->env, map_size, &wait);
    while (patience_again(&wait, &status));
    return status;
}

void admission_mark_broken(env *shared)
{
    pthread_mutex_lock(&shared->mutex);
    shared->broken = true;
    pthread_mutex_unlock(&shared->mutex);
}
