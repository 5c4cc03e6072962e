#include "support/files.h"

#include "support/expect.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define assert_system(condition, path) assert_that(condition, "%s: %s", path, strerror(errno))

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_system(stat(path, &status) == 0, path);
    return status;
}

bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

int64_t file_size(const char *path)
{
    return status_of(path).st_size;
}

unsigned file_mode(const char *path)
{
    return status_of(path).st_mode & 0777;
}

size_t entry_count(const char *directory)
{
    DIR *entries = opendir(directory);
    assert_system(entries, directory);
    size_t count = 0;
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(entries);
    return count;
}

void *read_file(const char *path, size_t *size)
{
    *size = (size_t)file_size(path);
    void *data = allocate(*size + 1);
    FILE *file = fopen(path, "rb");
    assert_system(file, path);
    assert_system(fread(data, 1, *size, file) == *size, path);
    assert_system(fclose(file) == 0, path);
    return data;
}

void write_file(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    assert_system(file, path);
    assert_system(fwrite(data, 1, size, file) == size, path);
    assert_system(fclose(file) == 0, path);
}

void flip_bit(const char *path, int64_t offset)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    assert_system(file >= 0, path);
    uint8_t byte = 0;
    assert_system(pread(file, &byte, 1, offset) == 1, path);
    byte ^= 1;
    assert_system(pwrite(file, &byte, 1, offset) == 1, path);
    assert_system(close(file) == 0, path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

bool remove_tree(const char *path)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0;
}

int descriptor_count(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++)
        count += fcntl(descriptor, F_GETFD) != -1;
    return count;
}
