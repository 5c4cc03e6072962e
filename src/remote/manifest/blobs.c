#include "remote/manifest/blobs.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(kvk_span) == KVR_SPAN_BYTES,
               "spans, ids and coordinates travel as they are in memory");

enum {
    MIN_PIECE = 16 << 10,
    MAX_PIECE = 256 << 10,
    CUT_BITS = 15
};

kvk_status kvr_encode_metadata(const kvk_field *fields, size_t count, arena *memory, kvr_blob *blob)
{
    blob->size = 0;
    for (size_t i = 0; i < count; i++)
        blob->size += strlen(fields[i].key) + strlen(fields[i].value) + 2;
    ALLOC(memory, blob->bytes, blob->size);
    char *next = (char *)blob->bytes;
    for (size_t i = 0; i < count; i++)
        next = stpcpy(stpcpy(next, fields[i].key) + 1, fields[i].value) + 1;
    return KVK_OK;
}

kvk_status kvr_encode_spans(const kvk_span *spans, size_t count, arena *memory, kvr_blob *blob)
{
    blob->size = count * sizeof *spans;
    ALLOC(memory, blob->bytes, blob->size);
    if (count > 0)
        memcpy(blob->bytes, spans, blob->size);
    return KVK_OK;
}

kvk_status kvr_decode_metadata(kvr_blob blob, arena *memory, kvk_field **fields, size_t *count)
{
    size_t texts = 0;
    for (size_t i = 0; i < blob.size; i++)
        texts += blob.bytes[i] == '\0';
    *count = texts / 2;
    if (texts % 2 != 0 || *count > KVK_MAX_METADATA_KEYS ||
        (blob.size > 0 && blob.bytes[blob.size - 1] != '\0'))
        return FAIL(KVK_DAMAGED, "the remote's metadata is not a list of keys and values");
    ALLOC(memory, *fields, *count);
    const char *next = (const char *)blob.bytes;
    for (kvk_field *field = *fields; field < *fields + *count; field++) {
        *field = (kvk_field){next, next + strlen(next) + 1};
        next = field->value + strlen(field->value) + 1;
        if (field > *fields && strcmp(field[-1].key, field->key) >= 0)
            return FAIL(KVK_DAMAGED, "the remote's metadata is out of order");
    }
    return KVK_OK;
}

kvk_status kvr_decode_spans(kvr_blob blob, arena *memory, kvk_span **spans, size_t *count)
{
    *count = blob.size / sizeof **spans;
    ALLOC(memory, *spans, *count);
    memcpy(*spans, blob.bytes, blob.size);
    for (size_t i = 0; i < *count; i++) {
        kvk_range at = (*spans)[i].positions;
        if (at.begin < (i > 0 ? (*spans)[i - 1].positions.end : 0) || at.end <= at.begin)
            return FAIL(KVK_DAMAGED, "the remote's spans are out of order");
    }
    return KVK_OK;
}

/* The hash rolls: each byte is shifted out after 64 more. */
static size_t cut_after(const uint8_t *bytes, size_t begin, size_t end)
{
    uint64_t hash = 0;
    for (size_t i = begin + MIN_PIECE; i < end; i++) {
        uint64_t mixed = (bytes[i] + UINT64_C(1)) * UINT64_C(0x9e3779b97f4a7c15);
        hash = (hash << 1U) + mixed * (mixed >> 32U);
        if (hash >> (64U - CUT_BITS) == 0)
            return i + 1;
    }
    return end;
}

kvk_status kvr_cut_blob(kvr_blob blob, arena *memory, kvr_stream *stream)
{
    int64_t size = (int64_t)blob.size;
    ALLOC(memory, stream->pieces, (size_t)(size / MIN_PIECE + size / stream->chunk + 1));
    for (int64_t begin = 0, end = 0; begin < size; begin = end) {
        end = min64(min64(begin + MAX_PIECE, size), (begin / stream->chunk + 1) * stream->chunk);
        end = (int64_t)cut_after(blob.bytes, (size_t)begin, (size_t)end);
        kvr_piece *piece = &stream->pieces[stream->piece_count++];
        *piece = (kvr_piece){.range = {begin, end}, .stream = stream, .likeness = KVR_SAME};
        TRY(kvr_object_name(stream, blob.bytes + begin, size_of(piece), &piece->hash));
    }
    return KVK_OK;
}
