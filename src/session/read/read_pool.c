#include "session/read/read_pool.h"

#include "base/arguments.h"
#include "session/read/fetch.h"
#include "session/read/unpack.h"
#include "storage/platform.h"

/* A thread is not worth starting for less. */
#define BYTES_PER_THREAD ((uint64_t)4 << 20U)
#define AHEAD_BYTES ((uint64_t)32 << 20U)
/* While one waits for the disk, the other's request is already in its queue. */
#define AHEAD_THREADS 2
#define NO_PASS SIZE_MAX

typedef struct read_pool {
    const copy_out *job;
    pthread_mutex_t mutex; /* for the transaction, and for all below */
    pthread_cond_t changed;
    walk records;
    walk read_ahead; /* ahead of that; it has no job until a page was found missing */
    pthread_t ahead_threads[AHEAD_THREADS];
    size_t ahead_started;
    bool reading_ahead;
    pthread_cond_t caught_up, arrived;
    uint64_t taken, asked; /* bytes of records that each walk has passed */
    uint64_t fetched;      /* of those asked for, with none left out */
    uint64_t copied;
    size_t busy_with[KVK_MAX_THREADS]; /* each member's pass */
    size_t members;
    kvk_status status;
    error_message failure;
} read_pool;

static void keep_failure(read_pool *all, kvk_status status)
{
    if (all->status == KVK_OK && status != KVK_OK) {
        all->status = status;
        error_save(&all->failure);
    }
}

/* Taking pages from the disk costs the system as much time as copying them costs us, so other
 * threads ask for them. What they cannot find, the walk behind them will report. */
static void *read_ahead(void *context)
{
    read_pool *all = context;
    read_batch ahead;
    pthread_mutex_lock(&all->mutex);
    while (all->reading_ahead) {
        if (all->asked >= all->taken + AHEAD_BYTES) {
            pthread_cond_wait(&all->caught_up, &all->mutex);
            continue;
        }
        bool found = walk_next(&all->read_ahead, &ahead) == KVK_OK && ahead.count > 0;
        uint64_t begin = all->asked;
        if (found) {
            all->asked += ahead.bytes;
            pthread_mutex_unlock(&all->mutex);
            if (fetch_needed(&ahead))
                fetch_batch(&ahead);
            pthread_mutex_lock(&all->mutex);
        }
        while (all->fetched < begin)
            pthread_cond_wait(&all->arrived, &all->mutex);
        if (found)
            all->fetched += ahead.bytes;
        else
            all->reading_ahead = false;
        pthread_cond_broadcast(&all->arrived);
    }
    pthread_mutex_unlock(&all->mutex);
    return NULL;
}

static void start_read_ahead(read_pool *all)
{
    if (all->read_ahead.job || all->records.pass == all->job->pass_count)
        return;
    all->read_ahead = all->records;
    all->fetched = all->asked = all->taken;
    while (all->ahead_started < AHEAD_THREADS &&
           thread_start(&all->ahead_threads[all->ahead_started], read_ahead, all) == 0)
        all->ahead_started++;
    all->reading_ahead = all->ahead_started > 0;
}

static void end_read_ahead(read_pool *all)
{
    pthread_mutex_lock(&all->mutex);
    all->reading_ahead = false;
    pthread_cond_broadcast(&all->caught_up);
    pthread_mutex_unlock(&all->mutex);
    while (all->ahead_started > 0)
        pthread_join(all->ahead_threads[--all->ahead_started], NULL);
}

/* Called with the mutex held. False when nothing is left to take. */
static bool copy_batch(read_pool *all, size_t member)
{
    read_batch next;
    if (all->status == KVK_OK)
        keep_failure(all, walk_next(&all->records, &next));
    if (all->status != KVK_OK || next.count == 0) {
        pthread_cond_signal(&all->changed);
        return false;
    }
    all->busy_with[member] = (size_t)(next.pass - all->job->passes);
    all->taken += next.bytes;
    pthread_cond_signal(&all->caught_up);
    /* A fault that overtook the read-ahead would have the system read in small pages. */
    uint64_t end = all->taken;
    while (all->reading_ahead && all->fetched < end)
        pthread_cond_wait(&all->arrived, &all->mutex);
    bool prefetched = all->fetched >= end;
    pthread_mutex_unlock(&all->mutex);

    if (!prefetched && fetch_needed(&next)) {
        pthread_mutex_lock(&all->mutex);
        start_read_ahead(all);
        pthread_mutex_unlock(&all->mutex);
        fetch_batch(&next);
    }
    uint64_t copied = 0;
    kvk_status status = unpack(all->job, &next, &copied);

    pthread_mutex_lock(&all->mutex);
    keep_failure(all, status);
    all->copied += copied;
    all->busy_with[member] = NO_PASS;
    pthread_cond_signal(&all->changed);
    return true;
}

static void *work(void *context)
{
    read_pool *all = context;
    pthread_mutex_lock(&all->mutex);
    size_t member = all->members++;
    all->busy_with[member] = NO_PASS;
    while (copy_batch(all, member))
        continue;
    pthread_mutex_unlock(&all->mutex);
    return NULL;
}

static size_t passes_done(const read_pool *all)
{
    size_t done = all->records.pass;
    for (size_t i = 0; i < all->members; i++)
        done = all->busy_with[i] < done ? all->busy_with[i] : done;
    return done;
}

static kvk_status announce(const copy_out *job, const kvk_arrivals *arrivals, size_t from,
                           size_t end)
{
    for (const pass *done = job->passes + from; arrivals && done < job->passes + end; done++)
        if (!arrivals->report(arrivals->context,
                              done->lane->layers[done->layers.begin].layer->number))
            return FAIL(KVK_CANCELLED, "the read was cancelled");
    return KVK_OK;
}

/* The calling thread's part. */
static void lead(read_pool *all, bool copies, const kvk_progress *progress,
                 const kvk_arrivals *arrivals)
{
    size_t announced = 0;
    uint64_t reported = 0;
    while (all->status == KVK_OK && announced < all->job->pass_count) {
        copies = copies && copy_batch(all, 0);
        if (all->status == KVK_OK && passes_done(all) == announced && all->copied == reported)
            pthread_cond_wait(&all->changed, &all->mutex);
        if (all->status != KVK_OK)
            break;
        size_t done = passes_done(all);
        bool advanced = all->copied > reported;
        reported = all->copied;
        pthread_mutex_unlock(&all->mutex);
        kvk_status status =
            advanced ? progress_report(progress, reported, all->job->total) : KVK_OK;
        if (status == KVK_OK)
            status = announce(all->job, arrivals, announced, done);
        announced = done;
        pthread_mutex_lock(&all->mutex);
        keep_failure(all, status);
    }
}

kvk_status read_pool_run(const copy_out *job, const kvk_read_options *options,
                         const kvk_arrivals *arrivals)
{
    read_pool all = {job,
                     PTHREAD_MUTEX_INITIALIZER,
                     PTHREAD_COND_INITIALIZER,
                     .records.job = job,
                     .caught_up = PTHREAD_COND_INITIALIZER,
                     .arrived = PTHREAD_COND_INITIALIZER};
    uint64_t worth = job->total / BYTES_PER_THREAD;
    size_t wanted = options->threads < worth ? options->threads : (size_t)worth;
    wanted -= wanted > 0 && !arrivals;

    /* The others use this thread's stack until they are joined. */
    int cancelling = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_t threads[KVK_MAX_THREADS];
    size_t started = 0;
    pthread_mutex_lock(&all.mutex);
    while (started < wanted && thread_start(&threads[started], work, &all) == 0)
        started++;
    bool copies = !arrivals || started == 0;
    all.members = copies;
    all.busy_with[0] = NO_PASS;
    lead(&all, copies, &options->progress, arrivals);
    pthread_mutex_unlock(&all.mutex);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    end_read_ahead(&all);
    pthread_setcancelstate(cancelling, &cancelling);

    pthread_cond_destroy(&all.arrived);
    pthread_cond_destroy(&all.caught_up);
    pthread_cond_destroy(&all.changed);
    pthread_mutex_destroy(&all.mutex);
    if (all.status != KVK_OK)
        error_restore(&all.failure);
    return all.status;
}
