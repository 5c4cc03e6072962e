/* A remote's manifest. The input is its content, which gets the right checksum. It also stands for
 * the objects of metadata and of spans. */
#include "sample.h"

#include "remote/sync.h"

#include <stdio.h>
#include <stdlib.h>

#define ENVELOPE "{\"sha256\":\"%s\",\"content\":"

static kvk_status read_content(input content, kvr_manifest *read)
{
    kvr_hash hash;
    require_ok(kvr_hash_of(content.data, content.size, &hash));
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    require(out);
    fprintf(out, ENVELOPE, kvr_hex_of(&hash).text);
    fwrite(content.data, 1, content.size, out);
    fputs("}\n", out);
    require(fclose(out) == 0);
    kvk_status status = kvr_manifest_read(text, size, read);
    free(text);
    return status;
}

static void check_pieces(kvr_manifest *read)
{
    kvr_piece **pieces = NULL;
    size_t count = 0;
    require_ok(kvr_all_pieces(read, &pieces, &count));
    for (size_t i = 0; i < count; i++) {
        const kvr_piece *piece = pieces[i];
        const kvr_stream *stream = piece->stream;
        const kvr_column *last = &stream->columns[stream->column_count - 1];
        require(size_of(piece) > 0 && size_of(piece) <= KVR_MAX_OBJECT);
        require(offset_in(piece, last, piece->range.end) == size_of(piece));
        bool blob = stream->kind == KVR_METADATA || stream->kind == KVR_SPANS;
        require(!blob || (size_t)piece->range.end <= blob_size(stream));
    }
}

static void check_round_trip(const kvr_manifest *read)
{
    kvr_manifest again;
    char *first = NULL, *second = NULL;
    size_t first_size = 0, second_size = 0;
    require_ok(kvr_manifest_write(read, &first, &first_size));
    require_ok(kvr_manifest_read(first, first_size, &again));
    require_ok(kvr_manifest_write(&again, &second, &second_size));
    require(first_size == second_size && memcmp(first, second, first_size) == 0);
    kvr_manifest_free(&again);
    free(first);
    free(second);
}

static void decode_blobs(input bytes)
{
    arena memory = {0};
    kvr_blob blob = {(uint8_t *)bytes.data, bytes.size}, again;
    kvk_field *fields = NULL;
    kvk_span *spans = NULL;
    size_t count = 0;
    if (kvr_decode_metadata(blob, &memory, &fields, &count) == KVK_OK) {
        require_ok(kvr_encode_metadata(fields, count, &memory, &again));
        require(again.size == blob.size && memcmp(again.bytes, blob.bytes, blob.size) == 0);
    }
    blob.size -= blob.size % KVR_SPAN_BYTES;
    kvr_decode_spans(blob, &memory, &spans, &count);
    arena_free(&memory);
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    kvr_manifest read;
    decode_blobs((input){data, size});
    kvk_status status = read_content((input){data, size}, &read);
    require(status == KVK_OK || status == KVK_DAMAGED || status == KVK_UNSUPPORTED);
    if (status == KVK_OK) {
        check_pieces(&read);
        check_round_trip(&read);
    }
    kvr_manifest_free(&read);
    return status == KVK_OK;
}

static void seed_session(kvk_store *handle, const char *name)
{
    kvr_sync job = {0};
    char *text = NULL;
    size_t size = 0, opening = strlen(ENVELOPE) - strlen("%s") + sizeof(kvr_hex) - 1;
    require_ok(kvr_local_open(handle, name, &job.local));
    require_ok(kvr_cut(&job));
    require_ok(kvr_manifest_write(&job.local.manifest, &text, &size));
    add_seed(text + opening, size - opening - strlen("}\n"));
    free(text);
    kvr_sync_reset(&job);
}

void fuzz_prepare(void)
{
    kvk_store *handle = NULL;
    sample_make();
    require_ok(sample_open(KVK_INSPECT, &handle));
    seed_session(handle, "rich");
    seed_session(handle, "bulk");
    seed_session(handle, "rewound");
    kvk_close(handle);
}
