#include "formats/json_stream.h"

#include <stdlib.h>
#include <strings.h>

#define ZERO_SYMBOL "\xe2\x90\x80"

enum {
    BUFFER_BYTES = 64 << 10,
    PIECE = 4096,           /* of a string, that Jansson gets at once */
    PIECE_ROOM = PIECE + 16 /* with the rest of a character */
};

kvk_status kvf_json_open(kvf_json_stream *stream, const kvf_input *input, uint64_t offset,
                         uint64_t size)
{
    *stream = (kvf_json_stream){.input = input, .offset = offset, .end = offset + size};
    stream->capacity = (size_t)min64((int64_t)size + 1, BUFFER_BYTES);
    stream->buffer = malloc(stream->capacity);
    return stream->buffer ? KVK_OK : FAIL_MEMORY();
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
        (size_t)min64((int64_t)(stream->capacity - kept), (int64_t)(stream->end - stream->offset));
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

static kvk_status not_json(const kvf_json_stream *stream, size_t ahead)
{
    return FAIL(KVK_INVALID, "the header is not valid JSON at byte %" PRIu64 ": %s",
                place_of(stream) + ahead, kvk_error());
}

kvk_status kvf_json_value(kvf_json_stream *stream, json_t **value)
{
    const size_t limit = KVF_JSON_MAX_SMALL;
    int next = 0;
    TRY(kvf_json_peek(stream, &next));
    TRY(fill(stream, limit + 1));
    bool cut = available(stream) > limit;
    size_t used = 0;
    kvk_status status = kvf_json_parse(stream->buffer + stream->at, cut ? limit : available(stream),
                                       0, value, &used);
    if (status == KVK_INVALID && cut && used >= limit)
        return FAIL(KVK_LIMIT, "the header's entry at byte %" PRIu64 " is longer than %zu bytes",
                    place_of(stream), limit);
    if (status == KVK_INVALID)
        return not_json(stream, used);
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

/* Not within UTF-8's bytes, nor before the second half of a surrogate pair. */
static bool begins_character(const char *text, size_t size)
{
    bool second_half =
        size > 3 && strncasecmp(text, "\\ud", 3) == 0 && text[3] && strchr("cdefCDEF", text[3]);
    return ((unsigned char)*text & 0xc0) != 0x80 && !second_half;
}

/* How much of the inside of a string can be parsed by itself. */
static size_t piece_of(const char *text, size_t size)
{
    size_t at = 0;
    while (at < size && text[at] != '"' &&
           (at < PIECE || !begins_character(text + at, size - at))) {
        bool escape = text[at] == '\\' && at + 1 < size;
        at += escape ? (text[at + 1] == 'u' ? sizeof "\\u0000" - 1 : 2) : 1;
    }
    return at < size ? at : size;
}

static kvk_status append(kvf_text *text, const json_t *piece, size_t limit)
{
    const char *from = json_string_value(piece);
    size_t size = text->too_long ? 0 : json_string_length(piece);
    size_t needed = text->size + size * strlen(ZERO_SYMBOL) + 1;
    if (!text->data || needed > text->capacity) {
        size_t capacity = needed + text->size / 4;
        char *larger = realloc(text->data, capacity);
        if (!larger)
            return FAIL_MEMORY();
        text->data = larger;
        text->capacity = capacity;
    }
    for (size_t i = 0; i < size; i++) {
        text->had_zero |= !from[i];
        if (from[i])
            text->data[text->size++] = from[i];
        else
            text->size = (size_t)(stpcpy(text->data + text->size, ZERO_SYMBOL) - text->data);
    }
    text->too_long |= text->size > limit;
    text->size = text->too_long ? 0 : text->size;
    text->data[text->size] = '\0';
    return KVK_OK;
}

static kvk_status read_piece(kvf_json_stream *stream, size_t limit, kvf_text *text)
{
    const char *start = stream->buffer + stream->at;
    size_t size = piece_of(start, (size_t)min64((int64_t)available(stream), PIECE_ROOM)), used = 0;
    char quoted[PIECE_ROOM + 2];
    memcpy(quoted + 1, start, size);
    quoted[0] = quoted[1 + size] = '"';
    json_t *piece = NULL;
    kvk_status status = kvf_json_parse(quoted, size + 2, JSON_ALLOW_NUL, &piece, &used);
    if (status != KVK_OK)
        return status == KVK_INVALID ? not_json(stream, used - 1) : status;
    stream->at += size;
    status = append(text, piece, limit);
    json_decref(piece);
    return status;
}

kvk_status kvf_json_text(kvf_json_stream *stream, size_t limit, kvf_text *text)
{
    TRY(skip(stream, '"'));
    do {
        TRY(fill(stream, PIECE_ROOM));
        TRY(read_piece(stream, limit, text));
    } while (available(stream) > 0 && stream->buffer[stream->at] != '"');
    return skip(stream, '"');
}

static kvk_status read_member(kvf_json_stream *stream, kvf_json_member *member, void *context)
{
    kvf_text key = {0};
    uint64_t place = place_of(stream);
    kvk_status status = kvf_json_text(stream, KVF_JSON_MAX_SMALL, &key);
    if (status == KVK_OK && key.too_long)
        status = FAIL(KVK_LIMIT, "the header's name at byte %" PRIu64 " is longer than %d bytes",
                      place, KVF_JSON_MAX_SMALL);
    if (status == KVK_OK)
        status = skip(stream, ':');
    if (status == KVK_OK)
        status = member(context, stream, key.data);
    free(key.data);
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
