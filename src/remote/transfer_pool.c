#include "remote/transfer_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    /* On a slow link, many transfers at once might all be unfinished at a deadline, and be lost. So
     * a few begin, and each that ends lets several more begin. */
    FIRST_TASKS = 8,
    GROWTH = 4,
    REPORT_NS = 50 * 1000 * 1000,
    SECOND_NS = 1000 * 1000 * 1000
};

static void finish(kvr_transfer_pool *pool, size_t index, kvk_status status)
{
    pool->done[index] = status == KVK_OK;
    if (status != KVK_OK && pool->status == KVK_OK) {
        pool->status = status;
        (void)snprintf(pool->message, sizeof pool->message, "%s", kvk_error());
        pool->stop = true;
    }
    if (pool->finished++ * (GROWTH - 1) < pool->thread_count)
        pthread_cond_broadcast(&pool->room);
    pthread_cond_signal(&pool->changed);
}

static void *work(void *context)
{
    kvr_transfer_pool *pool = context;
    kvr_call call = *pool->caller;
    call.limits = (kvr_limits){.deadline_ms = call.limits.deadline_ms, .stop = &pool->stop};
    uint8_t *buffer = malloc(KVR_MAX_OBJECT);
    pthread_mutex_lock(&pool->mutex);
    while (pool->next < pool->count && !pool->stop) {
        if (pool->next == pool->reach || pool->next == FIRST_TASKS + GROWTH * pool->finished) {
            pthread_cond_wait(&pool->room, &pool->mutex);
            continue;
        }
        size_t index = pool->next++;
        pthread_mutex_unlock(&pool->mutex);
        kvk_status status =
            buffer ? pool->task(pool->context, index, &call, buffer) : FAIL_MEMORY();
        pthread_mutex_lock(&pool->mutex);
        finish(pool, index, status);
    }
    pthread_mutex_unlock(&pool->mutex);
    free(buffer);
    return NULL;
}

kvk_status kvr_pool_start(kvr_transfer_pool *pool, const kvr_call *call, size_t count, size_t lead,
                          kvr_task *task, void *context)
{
    *pool = (kvr_transfer_pool){.caller = call,
                                .task = task,
                                .context = context,
                                .count = count,
                                .lead = lead,
                                .reach = lead,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .room = PTHREAD_COND_INITIALIZER,
                                .done = calloc(count + 1, sizeof(bool))};
    if (!pool->done)
        return FAIL_MEMORY();
    while (pool->thread_count < count && pool->thread_count < call->remote->connections &&
           thread_start(&pool->threads[pool->thread_count], work, pool) == 0)
        pool->thread_count++;
    if (count > 0 && pool->thread_count == 0)
        return FAIL(KVK_NO_MEMORY, "cannot start a thread; raise the limit on threads or memory");
    return KVK_OK;
}

/* Returns after a short while even if the task is not done. */
static kvk_status look(kvr_transfer_pool *pool, size_t index, bool *done)
{
    pthread_mutex_lock(&pool->mutex);
    for (; pool->reach <= index + pool->lead; pool->reach++)
        pthread_cond_signal(&pool->room);
    if (!pool->done[index] && pool->status == KVK_OK) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + REPORT_NS) / SECOND_NS;
        until.tv_nsec = (until.tv_nsec + REPORT_NS) % SECOND_NS;
        pthread_cond_timedwait(&pool->changed, &pool->mutex, &until);
    }
    *done = pool->done[index];
    kvk_status status = pool->status;
    pthread_mutex_unlock(&pool->mutex);
    return status == KVK_OK ? KVK_OK : FAIL(status, "%s", pool->message);
}

kvk_status kvr_pool_await(kvr_transfer_pool *pool, size_t index)
{
    for (;;) {
        bool done = false;
        TRY(look(pool, index, &done));
        if (done)
            return KVK_OK;
        TRY(kvr_report(pool->caller));
    }
}

void kvr_pool_end(kvr_transfer_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->stop = true;
    pthread_cond_broadcast(&pool->room);
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_cond_destroy(&pool->room);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->done);
}

kvk_status kvr_pool_run(const kvr_call *call, size_t count, kvr_task *task, void *context)
{
    kvr_transfer_pool pool;
    kvk_status status = kvr_pool_start(&pool, call, count, count, task, context);
    for (size_t i = 0; status == KVK_OK && i < count; i++) {
        status = kvr_pool_await(&pool, i);
        status = status == KVK_OK ? kvr_report(call) : status;
    }
    kvr_pool_end(&pool);
    return status;
}
