/* What resumes have to tell the store. They never write, so it waits here for a later commit. */
#ifndef KVK_STORAGE_ENV_PENDING_H
#define KVK_STORAGE_ENV_PENDING_H

#include <pthread.h>

typedef struct pending {
    pthread_mutex_t mutex;
} pending;

void pending_committed(pending *waiting);
void pending_free(pending *waiting);

#endif
