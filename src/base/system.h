/* Threads and files, handled the same way in every library. */
#ifndef KVK_BASE_SYSTEM_H
#define KVK_BASE_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>

/* Starts a thread that takes none of the program's signals. Returns 0 or an errno value. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *context);

/* Syncs a file or a directory all the way to the disk. Returns 0 or an errno value. */
int file_sync(int fd);

/* Lets whoever can use the store's `data` file use `fd`, also if root made it. */
bool file_share_like(int fd, const struct stat *data, mode_t mode);

/* Whether `path` ends in the name of one of a store's files. */
bool is_store_file(const char *path);

#endif
