/* Threads and syncs, done the same way in every library. */
#ifndef KVK_BASE_SYSTEM_H
#define KVK_BASE_SYSTEM_H

#include <pthread.h>

/* Starts a thread that takes none of the program's signals. Returns 0 or an errno value. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *context);

/* Syncs a file or a directory all the way to the disk. Returns 0 or an errno value. */
int file_sync(int fd);

#endif
