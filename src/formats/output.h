/* A file that appears whole or not at all. */
#ifndef KVF_OUTPUT_H
#define KVF_OUTPUT_H

#include "base/arguments.h"
#include "kvkeep_formats.h"

#include <limits.h>

typedef struct kvf_output {
    int fd, directory_fd;
    uint64_t size_limit;
    char target[PATH_MAX];
    char temporary[PATH_MAX + 32]; /* "" unless a file has this name */
} kvf_output;

/* Starts a temporary file beside `path`. Close it after a failure too. */
kvk_status kvf_output_open(kvf_output *output, const char *path, uint32_t mode);

/* Writes straight into a caller's file, which is neither committed nor closed. */
void kvf_output_wrap(kvf_output *output, int fd);

kvk_status kvf_output_write(const kvf_output *output, uint64_t offset, const void *data,
                            size_t size);

/* Makes the file durable under its name. */
kvk_status kvf_output_commit(kvf_output *output);

/* Removes a file that was not committed. */
void kvf_output_close(kvf_output *output);

#endif
