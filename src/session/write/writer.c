/* The background writer: callers fill a queue, and a thread commits what has gathered there. */
#include "base/arguments.h"
#include "session/write/append.h"
#include "session/write/queue.h"
#include "storage/blocks/stage.h"
#include "storage/index/lookup.h"
#include "storage/platform.h"

#include <stdlib.h>

#define LEAST_MEMORY ((uint64_t)64 << 10U)
#define MOST_DELAY_MS 60000
#define GROUP_UPDATES 1024
/* Waking a thread costs a caller more than copying a token, so the thread looks by itself until
 * nothing has come for this long. */
#define WATCH_MS 1000

struct kvk_writer {
    kvk_store store; /* holds a reference to its env */
    kvk_writer_options options;
    pthread_t thread;
    void *ring_memory;
    const kvk_update *group[GROUP_UPDATES]; /* the thread's */

    pthread_mutex_t mutex; /* for all below */
    pthread_cond_t work, done;
    queue queue;
    uint64_t offered, accepted, settled; /* counts of updates */
    unsigned waiting;                    /* callers, for room or for a flush */
    bool asleep;                         /* the thread has stopped looking */
    bool closing;
    kvk_status status; /* of the first update that failed */
    error_message failure;
};

static bool is_urgent(const kvk_writer *writer)
{
    const queue *waits = &writer->queue;
    return waits->oldest && waits->oldest->ready &&
           (writer->waiting > 0 || writer->options.delay_ms == 0 ||
            waits->used >= waits->capacity / 2 || waits->used >= TRANSACTION_BUDGET);
}

/* As many of the oldest updates as one transaction should take. */
static size_t gather(kvk_writer *writer)
{
    size_t count = 0, bytes = 0;
    for (queued *at = writer->queue.oldest; at && at->ready && count < GROUP_UPDATES;
         at = at->next) {
        bytes += at->size;
        if (count > 0 && bytes > TRANSACTION_BUDGET)
            break;
        writer->group[count++] = queued_update(at);
    }
    return count;
}

static kvk_status append_alone(kvk_writer *writer, kvk_update update)
{
    update.drops = writer->options.drops;
    return append_run(&writer->store, &update, 1, (operation){.start = start_named}, NULL, NULL);
}

/* A group that fails is taken again one by one, so that all before the faulty update is kept. */
static kvk_status commit_group(kvk_writer *writer, size_t count)
{
    if (count > 1) {
        kvk_status status =
            append_in_order(&writer->store, writer->group, count, &writer->options.drops);
        if (status == KVK_OK || status == KVK_UNKNOWN_OUTCOME)
            return status;
    }
    for (size_t i = 0; i < count; i++)
        TRY(append_alone(writer, *writer->group[i]));
    return KVK_OK;
}

static void keep_failure(kvk_writer *writer, kvk_status status)
{
    if (status != KVK_OK && writer->status == KVK_OK) {
        writer->status = status;
        error_save(&writer->failure);
    }
}

static void settle(kvk_writer *writer, size_t count)
{
    if (writer->status == KVK_OK) {
        pthread_mutex_unlock(&writer->mutex);
        kvk_status status = commit_group(writer, count);
        pthread_mutex_lock(&writer->mutex);
        keep_failure(writer, status);
    }
    for (size_t i = 0; i < count; i++)
        queue_pop(&writer->queue);
    writer->settled += count;
    pthread_cond_broadcast(&writer->done);
}

static void *write_queued(void *context)
{
    kvk_writer *writer = context;
    int64_t delay = writer->options.delay_ms, busy_at = platform_now(), looked_at = busy_at;
    pthread_mutex_lock(&writer->mutex);
    while (!writer->closing) {
        writer->asleep = delay == 0 || (!writer->queue.oldest && looked_at - busy_at >= WATCH_MS);
        if (!is_urgent(writer))
            platform_wait(&writer->work, &writer->mutex,
                          writer->asleep ? NO_DEADLINE : looked_at + delay);
        writer->asleep = false;
        looked_at = platform_now();
        size_t count = gather(writer);
        if (count > 0) {
            settle(writer, count);
            busy_at = looked_at;
        }
    }
    pthread_mutex_unlock(&writer->mutex);
    return NULL;
}

static void await_progress(kvk_writer *writer)
{
    int cancelling = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    writer->waiting++;
    pthread_cond_signal(&writer->work);
    pthread_cond_wait(&writer->done, &writer->mutex);
    writer->waiting--;
    pthread_setcancelstate(cancelling, &cancelling);
}

/* It lasts, or a thread that has not heard of it would go on behind a hole. */
static kvk_status earlier_failure(const kvk_writer *writer)
{
    if (writer->status == KVK_OK)
        return KVK_OK;
    return FAIL(writer->status, "the writer has stopped at an update, and must be opened anew: %s",
                writer->failure.text);
}

/* Callers get room in turn, or small updates could keep a large one out for ever. */
static queued *await_room(kvk_writer *writer, size_t size)
{
    for (uint64_t turn = writer->offered++; writer->status == KVK_OK; await_progress(writer)) {
        queued *item = turn == writer->accepted ? queue_push(&writer->queue, size) : NULL;
        if (!item)
            continue;
        if (++writer->accepted < writer->offered)
            pthread_cond_broadcast(&writer->done);
        return item;
    }
    return NULL;
}

static kvk_status append_queued(kvk_writer *writer, const kvk_update *update, size_t size)
{
    pthread_mutex_lock(&writer->mutex);
    queued *item = await_room(writer, size);
    kvk_status status = earlier_failure(writer);
    pthread_mutex_unlock(&writer->mutex);
    if (!item)
        return status;

    capture_copy(update, queued_update(item));
    pthread_mutex_lock(&writer->mutex);
    item->ready = true;
    if (writer->asleep || is_urgent(writer))
        pthread_cond_signal(&writer->work);
    pthread_mutex_unlock(&writer->mutex);
    return KVK_OK;
}

static kvk_status append_directly(kvk_writer *writer, const kvk_update *update)
{
    TRY(kvk_writer_flush(writer));
    kvk_status status = append_alone(writer, *update);
    pthread_mutex_lock(&writer->mutex);
    keep_failure(writer, status);
    pthread_cond_broadcast(&writer->done);
    pthread_mutex_unlock(&writer->mutex);
    return status;
}

kvk_status kvk_writer_append(kvk_writer *writer, const kvk_update *update)
{
    REQUIRE(writer);
    REQUIRE(update);
    TRY(env_check_owner(writer->store.env));
    kvk_update taken = kvk_update_init(NULL);
    TRY(options_take(&taken, update, "kvk_update"));
    TRY(session_name_check(taken.session));
    if (!taken.layout)
        return FAIL(KVK_INVALID, "a queued update needs its layout, to know what to copy");
    if (taken.source || taken.history || taken.checkpoints || taken.progress.report ||
        taken.drops.report || (taken.flags & KVK_DRY_RUN))
        return FAIL(KVK_INVALID, "a queued update takes no source, history, copied checkpoints, "
                                 "callbacks or dry run; use kvk_append()");
    TRY(update_check(&taken));
    size_t size = 0;
    TRY(error_in_session(capture_measure(&taken, &size), taken.session));
    return queue_can_hold(&writer->queue, size) ? append_queued(writer, &taken, size)
                                                : append_directly(writer, &taken);
}

kvk_status kvk_writer_flush(kvk_writer *writer)
{
    REQUIRE(writer);
    TRY(env_check_owner(writer->store.env));
    pthread_mutex_lock(&writer->mutex);
    for (uint64_t wanted = writer->accepted; writer->settled < wanted;)
        await_progress(writer);
    kvk_status status = earlier_failure(writer);
    pthread_mutex_unlock(&writer->mutex);
    return status;
}

static void writer_free(kvk_writer *writer)
{
    free(writer->ring_memory);
    free(writer);
}

static kvk_status writer_start(kvk_writer *writer)
{
    size_t capacity = (size_t)writer->options.memory & ~(size_t)(CAPTURE_ALIGNMENT - 1);
    uint8_t *memory = writer->ring_memory = malloc(capacity + CAPTURE_ALIGNMENT);
    if (!memory)
        return FAIL_MEMORY();
    writer->queue =
        (queue){memory + (-(uintptr_t)memory % CAPTURE_ALIGNMENT), .capacity = capacity};
    /* Otherwise the first appends would pay for the pages. */
    memset(writer->queue.ring, 1, capacity);
    int error = thread_start(&writer->thread, write_queued, writer);
    if (error != 0)
        return FAIL(KVK_NO_MEMORY, "cannot start the writer's thread: %s", strerror(error));
    env_retain(writer->store.env);
    return KVK_OK;
}

kvk_status kvk_writer_open(kvk_store *store, const kvk_writer_options *options, kvk_writer **writer)
{
    REQUIRE(writer);
    *writer = NULL;
    REQUIRE(store);
    kvk_writer_options taken = kvk_writer_options_init();
    TRY(options_take(&taken, options, "kvk_writer_options"));
    TRY(store_check_writable(store));
    if (taken.memory < LEAST_MEMORY || taken.memory > SIZE_MAX / 8 || taken.delay_ms < 0 ||
        taken.delay_ms > MOST_DELAY_MS)
        return FAIL(KVK_INVALID,
                    "a writer needs at least 64 KiB of memory, and a delay of 0 to %d ms",
                    MOST_DELAY_MS);
    kvk_writer *opened = malloc(sizeof *opened);
    if (!opened)
        return FAIL_MEMORY();
    *opened = (kvk_writer){*store, taken, .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .work = PTHREAD_COND_INITIALIZER, .done = PTHREAD_COND_INITIALIZER};
    kvk_status status = writer_start(opened);
    if (status == KVK_OK)
        *writer = opened;
    else
        writer_free(opened);
    return status;
}

kvk_status kvk_writer_close(kvk_writer *writer)
{
    if (!writer)
        return KVK_OK;
    kvk_status status = kvk_writer_flush(writer);
    /* A child has no such thread, and its copy of the mutex may be held. */
    if (!writer->store.env->forked) {
        pthread_mutex_lock(&writer->mutex);
        writer->closing = true;
        pthread_cond_signal(&writer->work);
        pthread_mutex_unlock(&writer->mutex);
        pthread_join(writer->thread, NULL);
        pthread_cond_destroy(&writer->work);
        pthread_cond_destroy(&writer->done);
        pthread_mutex_destroy(&writer->mutex);
        env_release(writer->store.env);
    }
    writer_free(writer);
    return status;
}
