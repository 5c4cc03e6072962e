/* Stands between the program, LMDB included, and a few system calls. Each setting is the calling
 * thread's own. */
#ifndef TESTS_INTERCEPT_H
#define TESTS_INTERCEPT_H

#include <stdbool.h>
#include <stdint.h>

typedef enum system_call {
    CALL_READ,       /* pread */
    CALL_PAGE_WRITE, /* pwrite or writev of whole pages */
    CALL_META_WRITE, /* pwrite of the record that decides a commit */
    CALL_SYNC,       /* fdatasync or fsync */
    CALL_SLEEP,      /* nanosleep */
    CALL_PUNCH,      /* fallocate that makes a hole */
    CALL_DISK_SIZE   /* fstatvfs */
} system_call;

/* Zeros let the call through. */
typedef struct verdict {
    int error;
    bool after_effect; /* the call has its effect, and then reports `error` */
    bool cut_short;    /* only half of a write's first buffer is written */
} verdict;

/* The hook runs before each call, except those that it makes itself. NULL removes it. */
typedef verdict call_hook(system_call call);
void intercept(call_hook *hook);

/* While the monotonic clock stands still, no wait times out. */
void freeze_clock(bool frozen);

/* Makes fstatfs() report this type; 0 for the true one. */
void pretend_file_system(uint32_t magic);

#endif
