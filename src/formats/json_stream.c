#include "json_stream.h"

#include <stdlib.h>

kvk_status kvf_json_open(kvf_json_stream *stream, const kvf_input *input, uint64_t offset,
                         uint64_t size)
{
    *stream = (kvf_json_stream){.input = input, .offset = offset, .end = offset + size};
    stream->capacity = (size_t)least((int64_t)size + 1, INT64_C(2) * KVF_JSON_MAX_VALUE);
    stream->buffer = malloc(stream->capacity);
    return stream->buffer ? KVK_OK : FAIL_NO_MEMORY();
}

void kvf_json_close(kvf_json_stream *stream)
{
    free(stream->buffer);
}

static size_t available(const kvf_json_stream *stream)
{
    return stream->filled - stream->at;
}

static uint64_t place_of(const kvf_json_stream *stream)
{
    return stream->offset - available(stream);
}

/* Has `wanted` bytes at hand, or all that are left. */
static kvk_status fill(kvf_json_stream *stream, size_t wanted)
{
    size_t kept = available(stream);
    if (kept >= wanted || stream->offset == stream->end)
        return KVK_OK;
    memmove(stream->buffer, stream->buffer + stream->at, kept);
    size_t size =
        (size_t)least((int64_t)(stream->capacity - kept), (int64_t)(stream->end - stream->offset));
    TRY(kvf_input_read(stream->input, stream->offset, stream->buffer + kept, size));
    stream->offset += size;
    stream->at = 0;
    stream->filled = kept + size;
    return KVK_OK;
}

kvk_status kvf_json_peek(kvf_json_stream *stream, int *next)
{
    for (;; stream->at++) {
        TRY(fill(stream, 1));
        *next = available(stream) ? (unsigned char)stream->buffer[stream->at] : -1;
        if (*next != ' ' && *next != '\t' && *next != '\n' && *next != '\r')
            return KVK_OK;
    }
}

kvk_status kvf_json_value(kvf_json_stream *stream, size_t limit, json_t **value)
{
    int next = 0;
    TRY(kvf_json_peek(stream, &next));
    TRY(fill(stream, limit + 1));
    bool cut = available(stream) > limit;
    size_t used = 0;
    kvk_status status =
        kvf_json_parse(stream->buffer + stream->at, cut ? limit : available(stream), value, &used);
    if (status == KVK_INVALID && cut && used >= limit)
        return FAIL(KVK_LIMIT, "the header's entry at byte %" PRIu64 " is longer than %zu bytes",
                    place_of(stream), limit);
    if (status == KVK_INVALID)
        return FAIL(status, "the header is not valid JSON at byte %" PRIu64 ": %s",
                    place_of(stream) + used, kvk_error());
    stream->at += status == KVK_OK ? used : 0;
    return status;
}

static kvk_status require(kvf_json_stream *stream, char wanted)
{
    int next = 0;
    TRY(kvf_json_peek(stream, &next));
    if (next != wanted)
        return FAIL(KVK_INVALID, "the header is not valid JSON at byte %" PRIu64 ": '%c' expected",
                    place_of(stream), wanted);
    return KVK_OK;
}

static kvk_status skip(kvf_json_stream *stream, char wanted)
{
    TRY(require(stream, wanted));
    stream->at++;
    return KVK_OK;
}

static kvk_status read_member(kvf_json_stream *stream, kvf_json_member *member, void *context)
{
    json_t *key = NULL;
    TRY(require(stream, '"'));
    TRY(kvf_json_value(stream, KVF_JSON_MAX_SMALL, &key));
    kvk_status status = skip(stream, ':');
    if (status == KVK_OK)
        status = member(context, stream, json_string_value(key));
    json_decref(key);
    return status;
}

kvk_status kvf_json_object(kvf_json_stream *stream, kvf_json_member *member, void *context)
{
    TRY(skip(stream, '{'));
    for (bool first = true;; first = false) {
        int next = 0;
        TRY(kvf_json_peek(stream, &next));
        if (next == '}' || next < 0)
            return skip(stream, '}');
        if (!first)
            TRY(skip(stream, ','));
        TRY(read_member(stream, member, context));
    }
}
