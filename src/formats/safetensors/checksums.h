/* The checksums in a safetensors file of kvkeep's. They are one value in __metadata__, and depend
 * on no order and no offset, so they stay true when another program saves the same tensors again.
 * docs/internals/file-format.md defines them. Both directions hash the bytes as they pass. */
#ifndef KVF_FORMATS_SAFETENSORS_CHECKSUMS_H
#define KVF_FORMATS_SAFETENSORS_CHECKSUMS_H

#include "base/arena.h"
#include "base/input.h"
#include "formats/output.h"

#define KVF_CHECKSUMS_TAG "kvkeep-xxh3"

/* Zeroed, it is for a file that has none, and checks nothing. */
typedef struct kvf_checksums {
    struct kvf_checksum *tensors; /* by offset, once they are complete */
    size_t count;
    uint64_t header;
    arena names;
    const char *advice; /* for someone who has changed the file on purpose */
} kvf_checksums;

void kvf_checksums_free(kvf_checksums *sums);

/* First, the header: the entries that are covered, and all tensors. */
void kvf_checksums_add_entry(kvf_checksums *sums, const char *key, const char *value);
kvk_status kvf_checksums_add_tensor(kvf_checksums *sums, const char *name, const char *shape,
                                    uint64_t offset, uint64_t bytes);

/* ---- Writing ------------------------------------------------------------ */

/* The length of the value. */
size_t kvf_checksums_length(const kvf_checksums *sums);

/* Moves the tensors by `data_offset`, once the header has ended. */
void kvf_checksums_place(kvf_checksums *sums, uint64_t data_offset);

/* Takes the next `rows` rows of a tensor, which are packed as [head][row][head_bytes]. */
kvk_status kvf_checksums_write(kvf_checksums *sums, const kvf_array *array, uint64_t rows,
                               const uint8_t *from);

/* Last, writes the value of `key` at `offset`. */
kvk_status kvf_checksums_store(kvf_checksums *sums, const char *key, const kvf_output *output,
                               uint64_t offset);

/* ---- Reading ------------------------------------------------------------ */

/* Checks the header against an entry's value, and keeps what that says of the tensors. */
kvk_status kvf_checksums_load(kvf_checksums *sums, const char *key, const char *value);

/* As kvf_input_rows(), for an array that is one whole tensor. The read that reaches its last row
 * checks all of it, so what was read before is not to be trusted until then. Rows that were
 * skipped are read for this. */
kvk_status kvf_checksums_read(kvf_checksums *sums, kvf_input *input, const kvf_array *array,
                              kvk_range rows, void *out);

/* Checks an array now. NULL stands for each that has been read only in part. */
kvk_status kvf_checksums_finish(kvf_checksums *sums, kvf_input *input, const kvf_array *array);

#endif
