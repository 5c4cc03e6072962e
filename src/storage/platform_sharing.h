/* What differs between operating systems in how processes share a file. */
#ifndef KVK_STORAGE_PLATFORM_SHARING_H
#define KVK_STORAGE_PLATFORM_SHARING_H

#include <fcntl.h>
#include <stdint.h>
#include <sys/types.h>

/* Commands for locks that belong to an open file, and so outlast the closing of its other
 * descriptors. They conflict with POSIX locks, which stand in where the system has only those. */
#ifdef F_OFD_SETLK
#define PLATFORM_SET_LOCK F_OFD_SETLK
#define PLATFORM_GET_LOCK F_OFD_GETLK
#else
#define PLATFORM_SET_LOCK F_SETLK
#define PLATFORM_GET_LOCK F_GETLK
#endif

/* Every process id is below this. */
#define PLATFORM_PIDS (INT64_C(1) << 22U)

/* A number for this process's PID namespace, or 0 if that cannot be told. */
uint64_t platform_pid_namespace(void);

/* The file that a path leads to. Returns 0 or an errno value. */
int platform_identify(int directory, const char *path, dev_t *device, ino_t *inode);

#endif
