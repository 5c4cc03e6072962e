/* Walks the members of JSON objects in a file. Jansson parses each key and value,
 * but never the whole, whose tree would take many times the size of the text. */
#ifndef KVF_JSON_STREAM_H
#define KVF_JSON_STREAM_H

#include "base/input.h"
#include "formats/json.h"
#include "kvkeep_formats.h"

typedef struct kvf_json_stream {
    const kvf_input *input;
    uint64_t offset, end; /* in the file: what is not yet in the buffer */
    char *buffer;
    size_t capacity, at, filled;
} kvf_json_stream;

/* Close it after a failure too. */
kvk_status kvf_json_open(kvf_json_stream *stream, const kvf_input *input, uint64_t offset,
                         uint64_t size);
void kvf_json_close(kvf_json_stream *stream);

/* Skips white space and shows the next byte, or -1 at the end. */
kvk_status kvf_json_peek(kvf_json_stream *stream, int *next);

/* Parses a small value, for the caller to json_decref(). */
kvk_status kvf_json_value(kvf_json_stream *stream, json_t **value);

typedef struct kvf_text {
    char *data; /* for the caller to free, after a failure too */
    size_t size, capacity;
    bool had_zero, too_long;
} kvf_text;

/* Reads a string of any length into a zeroed `text`, which is left empty if it would pass `limit`
 * bytes. U+0000, which C's strings cannot hold, becomes its symbol, U+2400. */
kvk_status kvf_json_text(kvf_json_stream *stream, size_t limit, kvf_text *text);

/* Reads an object. `member` is called for each key, and reads its value. */
typedef kvk_status kvf_json_member(void *context, kvf_json_stream *stream, const char *key);
kvk_status kvf_json_object(kvf_json_stream *stream, kvf_json_member *member, void *context);

#endif
