/* Threads that work through numbered tasks in order, while the calling thread reports progress. */
#ifndef KVR_REMOTE_TRANSFER_POOL_H
#define KVR_REMOTE_TRANSFER_POOL_H

#include "remote/bucket.h"

#include <pthread.h>

/* `buffer` has room for any object. `call` is the caller's, with the limits of a pool's thread. */
typedef kvk_status kvr_task(void *context, size_t index, const kvr_call *call, void *buffer);

typedef struct kvr_transfer_pool {
    const kvr_call *caller;
    kvr_task *task;
    void *context;
    size_t count, lead;
    pthread_t threads[KVK_MAX_CONNECTIONS];
    size_t thread_count;
    atomic_bool stop;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed, room;
    size_t next, reach; /* tasks from `reach` on have to wait */
    size_t finished;
    bool *done;
    kvk_status status; /* of the first failure, which stops the others */
    char message[1024];
} kvr_transfer_pool;

/* It begins at most `lead` tasks past the last that was awaited. End it after a failure too. */
kvk_status kvr_pool_start(kvr_transfer_pool *pool, const kvr_call *call, size_t count, size_t lead,
                          kvr_task *task, void *context);
kvk_status kvr_pool_await(kvr_transfer_pool *pool, size_t index);

/* Abandons the tasks that are not done. */
void kvr_pool_end(kvr_transfer_pool *pool);

/* All three, for all tasks. */
kvk_status kvr_pool_run(const kvr_call *call, size_t count, kvr_task *task, void *context);

#endif
