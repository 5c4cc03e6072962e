#include "base/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SCRATCH_BYTES = 256 << 10,
    CHEAP_GAP = 4096 /* reading this much in vain costs less than another call */
};

kvk_status kvf_input_open(kvf_input *input, const char *path)
{
    *input = (kvf_input){.fd = -1};
    char resolved[PATH_MAX];
    /* Closing a descriptor of an open store's file would drop this process's locks. */
    if (realpath(path, resolved) && is_store_file(resolved))
        return FAIL(KVK_INVALID, "it belongs to a store; export a session from there first");

    /* Without O_NONBLOCK, opening a FIFO waits for a writer. */
    input->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (input->fd < 0 || fstat(input->fd, &status) != 0)
        return fail_errno("it cannot be opened");
    if (S_ISDIR(status.st_mode))
        return FAIL(KVK_INVALID, "it is a directory; name a cache file");
    if (!S_ISREG(status.st_mode))
        return FAIL(KVK_INVALID, "it is not a regular file; save its contents to one first");
    input->size = (uint64_t)status.st_size;
    return KVK_OK;
}

void kvf_input_close(kvf_input *input)
{
    if (input->fd >= 0)
        close(input->fd);
    free(input->scratch);
    *input = (kvf_input){.fd = -1};
}

kvk_status kvf_input_read(const kvf_input *input, uint64_t offset, void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(input->fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return FAIL(KVK_INVALID, "the file was truncated while it was being read; try again "
                                     "when nothing is writing to it");
        if (got < 0 && errno != EINTR)
            return fail_errno("reading the file failed");
        done += got > 0 ? (size_t)got : 0;
    }
    return KVK_OK;
}

static kvk_status read_in_place(const kvf_input *input, const kvf_array *array, uint64_t row,
                                uint64_t rows, uint8_t *out)
{
    for (uint64_t head = 0; head < array->heads; head++)
        TRY(kvf_input_read(input, offset_of(array, head, row), out + head * array->head_bytes,
                           rows * array->head_bytes));
    return KVK_OK;
}

/* One head's part of `rows` fits the scratch. */
static kvk_status read_transposed(const kvf_input *input, const kvf_array *array, uint64_t row,
                                  uint64_t rows, uint8_t *out)
{
    uint64_t size = array->head_bytes, run = rows * size, stride = array->rows * size;
    uint64_t together = stride - run <= CHEAP_GAP ? 1 + (SCRATCH_BYTES - run) / stride : 1;
    for (uint64_t first = 0; first < array->heads; first += together) {
        uint64_t heads = array->heads - first < together ? array->heads - first : together;
        TRY(kvf_input_read(input, offset_of(array, first, row), input->scratch,
                           (heads - 1) * stride + run));
        for (uint64_t h = 0; h < heads; h++)
            for (uint64_t r = 0; r < rows; r++)
                memcpy(out + (r * array->heads + first + h) * size,
                       input->scratch + h * stride + r * size, size);
    }
    return KVK_OK;
}

kvk_status kvf_input_rows(kvf_input *input, const kvf_array *array, kvk_range rows, void *out)
{
    if (array->heads == 1)
        return read_in_place(input, array, (uint64_t)rows.begin, (uint64_t)range_size(rows), out);
    if (!input->scratch && !(input->scratch = malloc(SCRATCH_BYTES)))
        return FAIL_MEMORY();
    int64_t fitting = (int64_t)(SCRATCH_BYTES / array->head_bytes);
    uint8_t *to = out;
    for (int64_t row = rows.begin; row < rows.end;) {
        uint64_t count = (uint64_t)min64(rows.end - row, max64(fitting, 1));
        TRY(fitting > 0 ? read_transposed(input, array, (uint64_t)row, count, to)
                        : read_in_place(input, array, (uint64_t)row, 1, to));
        to += count * array->heads * array->head_bytes;
        row += (int64_t)count;
    }
    return KVK_OK;
}
