/* Writing and reading the fields of variable-length records, in host byte order. */
#ifndef KVK_CORE_BYTES_H
#define KVK_CORE_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct slice {
    const uint8_t *data;
    size_t size;
} slice;

static inline uint64_t load_u64(const uint8_t *at)
{
    uint64_t number = 0;
    memcpy(&number, at, sizeof number);
    return number;
}

static inline void store_u64(uint8_t *at, uint64_t number)
{
    memcpy(at, &number, sizeof number);
}

/* With no `data` it only counts, so one function can both size and fill a record. */
typedef struct byte_writer {
    uint8_t *data;
    size_t size;
} byte_writer;

static inline void write_bytes(byte_writer *out, const void *bytes, size_t size)
{
    if (out->data)
        memcpy(out->data + out->size, bytes, size);
    out->size += size;
}

static inline void write_u32(byte_writer *out, uint32_t number)
{
    write_bytes(out, &number, sizeof number);
}

static inline void write_u64(byte_writer *out, uint64_t number)
{
    write_bytes(out, &number, sizeof number);
}

static inline void write_text(byte_writer *out, const char *text)
{
    write_bytes(out, text, strlen(text) + 1);
}

/* Past the end it gives zeros and empty text, and sets `failed`. */
typedef struct byte_reader {
    slice rest;
    bool failed;
} byte_reader;

static inline void read_bytes(byte_reader *in, void *bytes, size_t size)
{
    if (in->rest.size < size) {
        in->failed = true;
        return;
    }
    memcpy(bytes, in->rest.data, size);
    in->rest = (slice){in->rest.data + size, in->rest.size - size};
}

static inline uint32_t read_u32(byte_reader *in)
{
    uint32_t number = 0;
    read_bytes(in, &number, sizeof number);
    return number;
}

static inline uint64_t read_u64(byte_reader *in)
{
    uint64_t number = 0;
    read_bytes(in, &number, sizeof number);
    return number;
}

/* A count of at most `limit`. */
static inline size_t read_count(byte_reader *in, size_t limit)
{
    size_t count = read_u32(in);
    in->failed |= count > limit;
    return in->failed ? 0 : count;
}

static inline const char *read_text(byte_reader *in)
{
    const char *text = (const char *)in->rest.data;
    size_t size = strnlen(text, in->rest.size) + 1;
    if (size > in->rest.size) {
        in->failed = true;
        return "";
    }
    in->rest = (slice){in->rest.data + size, in->rest.size - size};
    return text;
}

#endif
