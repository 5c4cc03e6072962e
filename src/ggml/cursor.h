/* The values of a GGUF header, read in order through a buffer. */
#ifndef KVG_CURSOR_H
#define KVG_CURSOR_H

#include "base/input.h"

enum {
    KVG_STRING = 8,
    KVG_ARRAY = 9
};

typedef struct kvg_cursor {
    kvf_input input;
    uint64_t at;
    uint64_t buffered_at, buffered;
    uint8_t buffer[16 << 10];
} kvg_cursor;

/* A number, or one for each layer. */
typedef struct kvg_numbers {
    uint32_t count; /* 0 if the file has none */
    bool listed;
    uint32_t *at;
} kvg_numbers;

/* No more than the buffer holds. */
kvk_status kvg_take(kvg_cursor *cursor, void *out, size_t size);

/* Reads from the start of the file up to its first key. */
kvk_status kvg_take_start(kvg_cursor *cursor, uint64_t *tensor_count, uint64_t *key_count);

/* Cuts the text to fit `room`, with its terminator. */
kvk_status kvg_take_text(kvg_cursor *cursor, char *text, size_t room);

/* An integer or a boolean of this GGUF type, from 0 to UINT32_MAX. */
kvk_status kvg_take_number(kvg_cursor *cursor, uint32_t type, uint32_t *number);

kvk_status kvg_skip_value(kvg_cursor *cursor, uint32_t type);

#endif
