/* A regular file that is read at offsets. It is not mapped, because a file that
 * shrinks under a map kills the process. */
#ifndef KVK_BASE_INPUT_H
#define KVK_BASE_INPUT_H

#include "base/sizes.h"

typedef struct kvf_input {
    int fd; /* -1 if not open */
    uint64_t size;
    uint8_t *scratch; /* allocated on first use */
} kvf_input;

/* Close it after a failure too. */
kvk_status kvf_input_open(kvf_input *input, const char *path);
void kvf_input_close(kvf_input *input);

/* Reads all `size` bytes or fails. */
kvk_status kvf_input_read(const kvf_input *input, uint64_t offset, void *out, size_t size);

/* Reads some of an array's rows into `out`, packed as [row][head][head_bytes]. */
kvk_status kvf_input_rows(kvf_input *input, const kvf_array *array, kvk_range rows, void *out);

#endif
