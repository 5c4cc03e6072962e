/* Plain file operations. Those that return no result fail the test on an error. */
#ifndef TESTS_FILES_H
#define TESTS_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool exists(const char *path);
int64_t file_size(const char *path);
unsigned file_mode(const char *path);
size_t entry_count(const char *directory);

/* The caller frees the result, which has a zero byte after the contents. */
void *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *data, size_t size);

/* Inverts the lowest bit of one byte. */
void flip_bit(const char *path, int64_t offset);

bool remove_tree(const char *path);

/* How many file descriptors the process has open. */
int descriptor_count(void);

#endif
