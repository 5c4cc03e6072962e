/* Limits, mounts and namespaces for the calling process, which needs no privilege for them. */
#ifndef TESTS_CONFINE_H
#define TESTS_CONFINE_H

#include "support/expect.h"

#include <errno.h>

#define assert_call(condition) assert_that(condition, "%s: %s", #condition, strerror(errno))

/* unshare(), through a user namespace if need be. The process must have one thread. */
void enter_namespaces(int flags);

/* mount(), seen only by this process and its later children. */
void mount_privately(const char *source, const char *target, const char *type, unsigned long flags,
                     const char *options);

/* Mounts a directory on itself, read-only. */
void mount_read_only(const char *path);

void unmount(const char *path);

/* Makes the modes of files bind this process, even if it is root's. */
void drop_capabilities(void);

#define NO_LIMIT INT64_C(-1)

/* The limit on address space is `room` bytes above what is in use. */
void limit_address_space(int64_t room);
void limit_file_size(int64_t bytes);

#endif
