/* The safetensors container, whatever its tensors are called: eight bytes of
 * length, a JSON header, and data that the tensors cover without a gap. */
#ifndef KVF_FORMATS_SAFETENSORS_SAFETENSORS_H
#define KVF_FORMATS_SAFETENSORS_SAFETENSORS_H

#include "base/arena.h"
#include "base/input.h"
#include "formats/output.h"
#include "formats/safetensors/checksums.h"
#include "kvkeep_formats.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors files are little-endian, and this library does not swap bytes"
#endif

#define KVF_ST_LENGTH_BYTES 8
#define KVF_ST_MAX_RANK KVK_MAX_RANK

typedef struct kvf_st_shape {
    kvk_dtype dtype;
    uint32_t rank;
    uint64_t sizes[KVF_ST_MAX_RANK];
} kvf_st_shape;

/* "F16" and so on; NULL for a dtype that safetensors lacks. */
const char *kvf_st_dtype_name(kvk_dtype dtype);

/* 0 for a dtype that kvkeep lacks. */
kvk_dtype kvf_st_dtype(const char *name);

/* False if the size overflows. */
bool kvf_st_bytes(const kvf_st_shape *shape, uint64_t *bytes);

/* Of rows. Engines keep such values where attention needs only keys. */
static inline bool has_no_width(const kvf_st_shape *shape)
{
    return shape->rank >= 3 && shape->sizes[shape->rank - 1] == 0;
}

/* "F16 [2, 5, 64]", for messages. */
typedef struct kvf_st_text {
    char text[32 + 24 * KVF_ST_MAX_RANK];
} kvf_st_text;
kvf_st_text kvf_st_describe(const kvf_st_shape *shape);

/* ---- Reading ------------------------------------------------------------ */

/* `taken` lets a reader find what it has not understood. */
typedef struct kvf_st_tensor {
    const char *name;
    kvf_st_shape shape;
    uint64_t offset, bytes; /* in the file */
    bool taken;
    bool boolean; /* it is listed as U8, so that a reader may first say more */
} kvf_st_tensor;

typedef struct kvf_st_entry {
    const char *key, *value;
    bool taken;
    bool had_zero; /* see kvf_json_text() */
    bool too_long; /* the value is left empty */
} kvf_st_entry;

typedef struct kvf_st_header {
    kvf_st_tensor *tensors; /* by name */
    size_t tensor_count;
    kvf_st_entry *entries; /* of __metadata__, by key */
    size_t entry_count;
    arena text;
    size_t text_bytes;
} kvf_st_header;

/* Whether a file that starts with these bytes is meant as safetensors. */
bool kvf_st_recognise(const uint8_t *start, size_t size);

/* Reads the header and checks it against the file. Free it after a failure too. */
kvk_status kvf_st_read(kvf_st_header *header, const kvf_input *input);
void kvf_st_free(kvf_st_header *header);

/* kvkeep stores no BOOL tensor. */
kvk_status kvf_st_refuse_boolean(const kvf_st_header *header);

/* Checks the tensors' names and shapes, and the entries that `covers` chooses, against the
 * checksums in `entry`. Then `sums` can check the data. */
kvk_status kvf_st_check(const kvf_st_header *header, const kvf_st_entry *entry,
                        bool (*covers)(const char *key), kvf_checksums *sums);

/* NULL if it is missing. */
kvf_st_entry *kvf_st_find_entry(const kvf_st_header *header, const char *key);

/* These mark what they find as taken, and return NULL if it is missing. */
kvf_st_tensor *kvf_st_take_tensor(kvf_st_header *header, const char *name);
const char *kvf_st_take_entry(kvf_st_header *header, const char *key);

/* ---- Writing ------------------------------------------------------------ */

/* Streams a header: begin, any tensors, any entries, end; and after the data, finish. */
typedef struct kvf_st_writer {
    const kvf_output *output;
    kvf_checksums *sums;
    kvk_status status;
    bool has_entries;
    uint64_t offset;      /* of the buffer, in the file */
    uint64_t data_bytes;  /* of the tensors so far */
    uint64_t sums_offset; /* of the place that is kept for them */
    size_t filled;
    char buffer[16 << 10];
} kvf_st_writer;

void kvf_st_begin(kvf_st_writer *writer, const kvf_output *output, kvf_checksums *sums);

/* Places a tensor after those before it. *offset counts from the start of the data. */
kvk_status kvf_st_add_tensor(kvf_st_writer *writer, const char *name, const kvf_st_shape *shape,
                             uint64_t *offset);

kvk_status kvf_st_add_entry(kvf_st_writer *writer, const char *key, const char *value);

/* `key` is that of the checksums. The data starts at *data_offset, a multiple of 8. */
kvk_status kvf_st_end(kvf_st_writer *writer, const char *key, uint64_t *data_offset);
kvk_status kvf_st_finish(kvf_st_writer *writer, const char *key);

#endif
