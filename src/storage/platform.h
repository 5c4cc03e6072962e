/* What differs between operating systems. */
#ifndef KVK_STORAGE_PLATFORM_H
#define KVK_STORAGE_PLATFORM_H

#include "base/system.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NO_DEADLINE INT64_MAX

/* Milliseconds on a clock that never goes back, and since 1970. */
int64_t platform_now(void);
int64_t platform_date(void);

/* A negative time-out has no deadline. */
int64_t platform_deadline(int64_t timeout_ms);

void platform_sleep(int64_t microseconds);

/* Returns false once the deadline has passed. */
bool platform_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

/* These three take addresses in a shared map of a file, and touch none of them. */
bool platform_in_memory(const void *address);
void platform_will_read(const void *address, size_t size);

/* Reads what it can of a long run in huge pages, which costs far less than asking for it. That may
 * be nothing, so ask for it afterwards. */
void platform_read_run(const void *address, size_t size);

/* Has the disk start on what has been written to a file, and does not wait. False if it cannot. */
bool platform_start_writing(int fd);

/* The limit on this process's address space, or SIZE_MAX. */
size_t platform_address_limit(void);

/* Whether this much more can be mapped. */
bool platform_can_map(size_t bytes);

/* The kind of network file system that `fd` is on, such as "NFS"; NULL for a local one. */
const char *platform_network_kind(int fd);

/* Gives a file real blocks, so that a mapping of it cannot fault on a full disk. Returns 0 or
 * an errno value. */
int platform_reserve(int fd, size_t bytes);

/* The size of the disk that `fd` is on, and how much of it anybody may still use. False if the
 * system does not tell. */
bool platform_disk(int fd, uint64_t *size, uint64_t *available);

/* The first offset, from this one on, that may not be in a hole; UINT64_MAX if there is none. It
 * moves the descriptor's position. */
uint64_t platform_next_data(int fd, uint64_t offset);

/* These two leave a file's size alone, and return 0, ENOTSUP or another errno value. The first
 * makes a hole. The second gives blocks to a range past the end, until the file is truncated. */
int platform_punch(int fd, uint64_t offset, uint64_t bytes);
int platform_set_aside(int fd, uint64_t offset, uint64_t bytes);

/* ENOSPC or EFBIG if that explains why a write to `fd` fell short; otherwise EIO. */
int platform_short_write_cause(int fd);

/* A write past the limit on file size raises SIGXFSZ, which would end the process. Between
 * these two calls it only fails. */
typedef struct size_signal {
    bool blocked;
    sigset_t before;
} size_signal;

void platform_hold_size_signal(size_signal *held);
void platform_drop_size_signal(const size_signal *held);

#endif
