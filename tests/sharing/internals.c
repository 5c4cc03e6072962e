#include "internals.h"

#include "storage/env/admission.h"
#include "storage/env/env.h"
#include "storage/env/lock.h"
#include "support/expect.h"

#include <lmdb.h>
#include <stdlib.h>
#include <unistd.h>

int64_t map_bytes(const kvk_store *handle)
{
    pthread_mutex_lock(&handle->env->mutex);
    size_t bytes = handle->env->map_size;
    pthread_mutex_unlock(&handle->env->mutex);
    return (int64_t)bytes;
}

unsigned waiting_threads(const kvk_store *handle)
{
    pthread_mutex_lock(&handle->env->mutex);
    unsigned count = 0;
    for (const patience *wait = handle->env->waiting_writers; wait; wait = wait->next)
        count++;
    pthread_mutex_unlock(&handle->env->mutex);
    return count;
}

void await_waiting_process(const kvk_store *handle)
{
    while (!lock_is_held(handle->env->file, LOCK_WAITING))
        usleep(1000);
}

static int count_slot(const char *line, void *count)
{
    *(int *)count += strtol(line, NULL, 10) > 0;
    return 0;
}

int reader_slots(const kvk_store *handle)
{
    int count = 0;
    mdb_reader_list(handle->env->lmdb, count_slot, &count);
    return count;
}

int64_t commit_count(const kvk_store *handle)
{
    MDB_envinfo info;
    assert_equal(mdb_env_info(handle->env->lmdb, &info), 0);
    return (int64_t)info.me_last_txnid;
}

void keep_writers_out(const kvk_store *handle, void (*body)(void *context), void *context)
{
    assert_ok(admission_enter_writer(handle));
    body(context);
    admission_leave_writer(handle->env);
}
