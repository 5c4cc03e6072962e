/* Stands between the whole process, LMDB included, and the system calls that change files. The
 * test program defines libc's functions itself, which does what a preloaded library would. */
#ifndef TESTS_CRASH_CALLS_H
#define TESTS_CRASH_CALLS_H

#include <sys/types.h>
#include <sys/uio.h>

/* Any of these may be NULL. The calls that they make themselves are not reported. */
typedef struct call_watcher {
    void (*boundary)(void); /* just before and just after each call */
    void (*wrote)(int fd, off_t offset, const struct iovec *parts, size_t bytes);
    void (*synced)(int fd);
    void (*punched)(int fd, off_t offset, off_t bytes);
} call_watcher;

/* NULL stops watching. Only one thread at a time may make calls meanwhile. */
void calls_watch(const call_watcher *watcher);

#endif
