#include "remote/crew.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    REPORT_NS = 50 * 1000 * 1000,
    SECOND_NS = 1000 * 1000 * 1000
};

static void finish(kvr_crew *crew, size_t index, kvk_status status)
{
    crew->done[index] = status == KVK_OK;
    if (status != KVK_OK && crew->status == KVK_OK) {
        crew->status = status;
        (void)snprintf(crew->message, sizeof crew->message, "%s", kvk_error());
        crew->stop = true;
    }
    pthread_cond_signal(&crew->changed);
}

static void *work(void *context)
{
    kvr_crew *crew = context;
    kvr_call call = *crew->caller;
    call.limits = (kvr_limits){.deadline_ms = call.limits.deadline_ms, .stop = &crew->stop};
    uint8_t *buffer = malloc(KVR_MAX_OBJECT);
    pthread_mutex_lock(&crew->mutex);
    while (crew->next < crew->count && !crew->stop) {
        if (crew->next == crew->reach) {
            pthread_cond_wait(&crew->room, &crew->mutex);
            continue;
        }
        size_t index = crew->next++;
        pthread_mutex_unlock(&crew->mutex);
        kvk_status status =
            buffer ? crew->task(crew->context, index, &call, buffer) : FAIL_NO_MEMORY();
        pthread_mutex_lock(&crew->mutex);
        finish(crew, index, status);
    }
    pthread_mutex_unlock(&crew->mutex);
    free(buffer);
    return NULL;
}

kvk_status kvr_crew_start(kvr_crew *crew, const kvr_call *call, size_t count, size_t lead,
                          kvr_task *task, void *context)
{
    *crew = (kvr_crew){.caller = call,
                       .task = task,
                       .context = context,
                       .count = count,
                       .lead = lead,
                       .reach = lead,
                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .changed = PTHREAD_COND_INITIALIZER,
                       .room = PTHREAD_COND_INITIALIZER,
                       .done = calloc(count + 1, sizeof(bool))};
    if (!crew->done)
        return FAIL_NO_MEMORY();
    /* Signals are for the program's own threads. But these read the store's map, and a fault with
     * its signal blocked would bypass the program's handler. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    while (crew->thread_count < count && crew->thread_count < call->remote->connections &&
           pthread_create(&crew->threads[crew->thread_count], NULL, work, crew) == 0)
        crew->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (count > 0 && crew->thread_count == 0)
        return FAIL(KVK_NO_MEMORY, "cannot start a thread; raise the limit on threads or memory");
    return KVK_OK;
}

/* Returns after a short while even if the task is not done. */
static kvk_status look(kvr_crew *crew, size_t index, bool *done)
{
    pthread_mutex_lock(&crew->mutex);
    for (; crew->reach <= index + crew->lead; crew->reach++)
        pthread_cond_signal(&crew->room);
    if (!crew->done[index] && crew->status == KVK_OK) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + REPORT_NS) / SECOND_NS;
        until.tv_nsec = (until.tv_nsec + REPORT_NS) % SECOND_NS;
        pthread_cond_timedwait(&crew->changed, &crew->mutex, &until);
    }
    *done = crew->done[index];
    kvk_status status = crew->status;
    pthread_mutex_unlock(&crew->mutex);
    return status == KVK_OK ? KVK_OK : FAIL(status, "%s", crew->message);
}

kvk_status kvr_crew_await(kvr_crew *crew, size_t index)
{
    for (;;) {
        bool done = false;
        TRY(look(crew, index, &done));
        if (done)
            return KVK_OK;
        TRY(kvr_report(crew->caller));
    }
}

void kvr_crew_end(kvr_crew *crew)
{
    pthread_mutex_lock(&crew->mutex);
    crew->stop = true;
    pthread_cond_broadcast(&crew->room);
    pthread_mutex_unlock(&crew->mutex);
    for (size_t i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->changed);
    pthread_cond_destroy(&crew->room);
    pthread_mutex_destroy(&crew->mutex);
    free(crew->done);
}

kvk_status kvr_crew_run(const kvr_call *call, size_t count, kvr_task *task, void *context)
{
    kvr_crew crew;
    kvk_status status = kvr_crew_start(&crew, call, count, count, task, context);
    for (size_t i = 0; status == KVK_OK && i < count; i++) {
        status = kvr_crew_await(&crew, i);
        status = status == KVK_OK ? kvr_report(call) : status;
    }
    kvr_crew_end(&crew);
    return status;
}
