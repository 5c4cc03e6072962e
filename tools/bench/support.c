#include "support.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static path scratch;
static uint64_t counted_bytes;

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("kvkeep-bench: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void must(kvk_status status)
{
    if (status != KVK_OK)
        die("%s", kvk_error());
}

void *allocate(size_t size)
{
    void *memory = NULL;
    if (posix_memalign(&memory, 4096, size) != 0)
        die("out of memory");
    return memset(memory, 0, size);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

uint64_t random_next(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ *state >> 32U;
}

path path_join(const path *directory, const char *name)
{
    path joined;
    if (snprintf(joined.text, sizeof joined.text, "%s/%s", directory->text, name) >=
        (int)sizeof joined.text)
        die("the path %s is too long", directory->text);
    return joined;
}

static path new_directory(const path *parent)
{
    path made = path_join(parent, "kvkeep-bench-XXXXXX");
    if (!mkdtemp(made.text))
        die("cannot make a directory in %s: %s", parent->text, strerror(errno));
    return made;
}

static int remove_one(const char *name, const struct stat *file, int kind, struct FTW *place)
{
    (void)file;
    (void)kind;
    (void)place;
    return remove(name);
}

void remove_tree(const path *directory)
{
    nftw(directory->text, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void scratch_end(void)
{
    remove_tree(&scratch);
}

void scratch_begin(const char *parent)
{
    path given;
    (void)snprintf(given.text, sizeof given.text, "%s", parent);
    scratch = new_directory(&given);
    (void)atexit(scratch_end);
}

path scratch_directory(void)
{
    return new_directory(&scratch);
}

static int count_one(const char *name, const struct stat *file, int kind, struct FTW *place)
{
    (void)name;
    (void)place;
    counted_bytes += kind == FTW_F ? (uint64_t)file->st_size : 0;
    return 0;
}

uint64_t tree_bytes(const path *directory)
{
    counted_bytes = 0;
    nftw(directory->text, count_one, 16, FTW_PHYS);
    return counted_bytes;
}
