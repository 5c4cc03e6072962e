/* Stands between the library and both the allocator and LMDB, by the linker's
 * --wrap. tests/CMakeLists.txt finds the functions to wrap in inject.c. */
#ifndef TESTS_INJECT_H
#define TESTS_INJECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum fault {
    FAULT_ALLOCATION, /* malloc, calloc, realloc or strdup gives NULL */
    FAULT_LMDB,       /* any call into LMDB that can fail gives EIO */
    FAULT_MAP_FULL,   /* a put, a delete or a commit gives MDB_MAP_FULL */
    FAULTS
} fault;

/* Counts the calls that this fault applies to, and fails the `nth`: 1 is the
 * first, and 0 none. With `lasting`, all after it fail too. */
void fault_arm(fault kind, int64_t nth, bool lasting);

/* Returns how many such calls there were. */
int64_t fault_disarm(void);

/* The function that was made to fail first. */
const char *fault_site(void);

/* Between these two, tracks what is allocated. The second gives how many
 * allocations, transactions, cursors and environments were not given back. */
void leaks_begin(void);
size_t leaks_end(void);

/* Likewise for the most that the heap grew by, LMDB's dirty pages included. */
void heap_begin(void);
int64_t heap_end(void);

#endif
