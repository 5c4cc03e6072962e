#include "page_cache.h"

#include "parameters.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define ATTEMPTS 20

static uint64_t counted_bytes, read_before_drop;

/* 0 where the system does not count it. */
static uint64_t read_from_disks(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_inblock * 512 : 0;
}

static size_t resident_bytes(int fd, size_t size)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE), pages = (size - 1) / page_size + 1;
    unsigned char *resident = allocate(pages);
    void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    insist(map != MAP_FAILED && mincore(map, size, resident) == 0, "inspect the page cache");
    size_t found = 0;
    for (size_t i = 0; i < pages; i++)
        found += (resident[i] & 1U) * page_size;
    munmap(map, size);
    free(resident);
    return found;
}

/* Pages that are still being read ahead survive an attempt. */
static int drop_file(const char *name, const struct stat *file, int kind, struct FTW *place)
{
    (void)place;
    if (kind != FTW_F || file->st_size == 0)
        return 0;
    int fd = open(name, O_RDONLY);
    insist(fd >= 0 && fsync(fd) == 0, "sync a file");
    bool resident = true;
    for (unsigned attempt = 0; resident && attempt < ATTEMPTS; attempt++) {
        if (attempt > 0)
            usleep(attempt * 5000);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        resident = resident_bytes(fd, (size_t)file->st_size) > 0;
    }
    close(fd);
    return resident;
}

static bool drop_tree(const path *directory)
{
    return nftw(directory->text, drop_file, 16, FTW_PHYS) == 0;
}

bool page_cache_can_drop(void)
{
    path directory = scratch_directory();
    int fd = creat(path_join(&directory, "probe").text, 0600);
    insist(fd >= 0 && write(fd, "x", 1) == 1 && close(fd) == 0, "write a file");
    bool dropped = drop_tree(&directory);
    remove_tree(&directory);
    if (!dropped)
        (void)fputs("kvkeep-bench: cold restores are left out, and other cold rows, because this "
                    "file system stays in memory; give --dir a directory on a disk\n",
                    stderr);
    return dropped;
}

void page_cache_drop(const path *directory)
{
    if (!drop_tree(directory))
        die("the files in %s stay in the page cache; is another program reading them?",
            directory->text);
    read_before_drop = read_from_disks();
}

static int count_file(const char *name, const struct stat *file, int kind, struct FTW *place)
{
    (void)place;
    if (kind != FTW_F || file->st_size == 0)
        return 0;
    int fd = open(name, O_RDONLY);
    insist(fd >= 0, "open a file");
    counted_bytes += resident_bytes(fd, (size_t)file->st_size);
    close(fd);
    return 0;
}

uint64_t page_cache_bytes(const path *directory)
{
    counted_bytes = 0;
    nftw(directory->text, count_file, 16, FTW_PHYS);
    /* Pages that were read leave the cache again if a hole is punched there. */
    uint64_t fetched = read_from_disks() - read_before_drop;
    return fetched > counted_bytes ? fetched : counted_bytes;
}

void page_cache_flush(const path *directory)
{
    /* Tests would wait for each other's data. */
    if (chosen_scale == TINY)
        return;
    int fd = open(directory->text, O_RDONLY);
    insist(fd >= 0 && syncfs(fd) == 0, "sync the file system");
    close(fd);
}
