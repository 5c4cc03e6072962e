/* What every part of the benchmark needs. Any failure ends it. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <kvkeep.h>

#define KIB ((size_t)1 << 10U)
#define MIB ((size_t)1 << 20U)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void must(kvk_status status);

/* Ends the program, with errno's message, if a system call failed. */
void insist(bool succeeded, const char *action);

/* Page-aligned and already touched, since the first touch of fresh memory is slow. */
void *allocate(size_t size);

double seconds_now(void);

uint64_t random_next(uint64_t *state);

/* Makes the scratch directory, inside `parent`. It is removed however the program ends. */
void scratch_begin(const char *parent);

typedef struct path {
    char text[4096];
} path;

/* A new, empty directory inside the scratch directory. */
path scratch_directory(void);
path path_join(const path *directory, const char *name);
void remove_tree(const path *directory);

/* The bytes of all files under a directory. */
uint64_t tree_bytes(const path *directory);

/* What they take of the disk, which is less if they have holes. */
uint64_t tree_disk_bytes(const path *directory);

#endif
