#include "support.h"

#include <errno.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static path scratch;
static pid_t scratch_owner;
static uint64_t counted_bytes, counted_blocks;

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

void insist(bool succeeded, const char *action)
{
    if (!succeeded)
        die("cannot %s: %s", action, strerror(errno));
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
    if (getpid() == scratch_owner)
        remove_tree(&scratch);
}

/* After a signal or a crash, only another process can clean up safely. It reads the end of the
 * pipe once the program and all its children are gone. */
static void start_cleaner(void)
{
    int ends[2];
    insist(pipe(ends) == 0, "make a pipe");
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t cleaner = fork();
    insist(cleaner >= 0, "start a process");
    if (cleaner == 0) {
        char nothing = 0;
        close(ends[1]);
        if (read(ends[0], &nothing, 1) == 0)
            remove_tree(&scratch);
        _exit(0);
    }
    close(ends[0]);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void scratch_begin(const char *parent)
{
    path given;
    (void)snprintf(given.text, sizeof given.text, "%s", parent);
    scratch = new_directory(&given);
    scratch_owner = getpid();
    (void)atexit(scratch_end);
    start_cleaner();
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
    counted_blocks += kind == FTW_F ? (uint64_t)file->st_blocks : 0;
    return 0;
}

uint64_t tree_bytes(const path *directory)
{
    counted_bytes = counted_blocks = 0;
    nftw(directory->text, count_one, 16, FTW_PHYS);
    return counted_bytes;
}

uint64_t tree_disk_bytes(const path *directory)
{
    tree_bytes(directory);
    return counted_blocks * 512;
}
