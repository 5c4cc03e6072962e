/* Lays a session's tensors out in a file, and writes them. */
#include "native.h"

#include <stdlib.h>

/* The places in `offsets`. The per-token tensors follow, then the state tensors. */
enum {
    AT_IDS,
    AT_COORDS,
    AT_SPANS,
    AT_SPAN_DIGESTS,
    AT_METADATA,
    AT_ROWS
};

typedef struct writing {
    kvf_export *job;
    const kvk_session *session;
    const kvk_span *spans;
    const kvk_field *metadata;
    size_t span_count, metadata_count;
    uint64_t *offsets;
    uint64_t element_bytes; /* of the tensors that are being placed */
    kvf_st_writer writer;
} writing;

static kvk_status place(writing *w, size_t at, const char *name, kvf_st_shape shape)
{
    if (kvk_dtype_bytes(shape.dtype, 1) != w->element_bytes)
        return KVK_OK;
    return kvf_st_add_tensor(&w->writer, name, &shape, &w->offsets[at]);
}

static kvk_status place_layers(writing *w)
{
    const kvk_session *session = w->session;
    size_t rows_at = AT_ROWS, state_at = AT_ROWS + session->tensor_count;
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        kvk_ranges held = kvk_layer_holds(layer, &session->history.kept, session->position);
        for (size_t t = 0; t < layer->tensor_count; t++)
            TRY(place(w, rows_at++,
                      kvf_native_rows_name(layer->number, layer->tensors[t].name).text,
                      kvf_native_rows_shape(&layer->tensors[t], kvk_ranges_size(&held))));
        for (size_t s = 0; session->state_position > 0 && s < layer->state_count; s++)
            TRY(place(w, state_at++,
                      kvf_native_state_name(layer->number, layer->states[s].name).text,
                      kvf_native_state_shape(&layer->states[s])));
    }
    return KVK_OK;
}

static kvk_status place_others(writing *w)
{
    const kvk_session *session = w->session;
    uint64_t kept = (uint64_t)kvk_ranges_size(&session->history.kept), text = 0;
    if (session->has_ids)
        TRY(place(w, AT_IDS, TENSOR_IDS, (kvf_st_shape){KVK_I32, 1, {kept}}));
    if (session->layout.coords > 0)
        TRY(place(w, AT_COORDS, TENSOR_COORDS,
                  (kvf_st_shape){KVK_I32, 2, {kept, session->layout.coords}}));
    if (w->span_count > 0) {
        TRY(place(w, AT_SPANS, TENSOR_SPANS, (kvf_st_shape){KVK_I64, 2, {w->span_count, 2}}));
        TRY(place(w, AT_SPAN_DIGESTS, TENSOR_SPAN_DIGESTS,
                  (kvf_st_shape){KVK_U8, 2, {w->span_count, KVK_DIGEST_BYTES}}));
    }
    for (size_t i = 0; i < w->metadata_count; i++)
        text += strlen(w->metadata[i].key) + strlen(w->metadata[i].value) + 2;
    if (text > 0)
        TRY(place(w, AT_METADATA, TENSOR_METADATA, (kvf_st_shape){KVK_U8, 1, {text}}));
    return KVK_OK;
}

/* The widest elements go first, which aligns every tensor with no padding. */
static kvk_status write_header(writing *w, size_t places)
{
    kvf_st_begin(&w->writer, &w->job->output);
    TRY(kvf_native_write_entries(&w->writer, w->session));
    for (w->element_bytes = 8; w->element_bytes > 0; w->element_bytes /= 2) {
        TRY(place_others(w));
        TRY(place_layers(w));
    }
    uint64_t data_offset = 0;
    TRY(kvf_st_end(&w->writer, &data_offset));
    for (size_t i = 0; i < places; i++)
        w->offsets[i] += data_offset;
    w->job->meter.total = w->writer.data_bytes;
    return KVK_OK;
}

static kvk_status write_layers(const writing *w)
{
    const kvk_session *session = w->session;
    const uint64_t *rows = w->offsets + AT_ROWS, *states = rows + session->tensor_count;
    for (size_t i = 0, index = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        TRY(kvf_export_layer(w->job, layer, rows));
        rows += layer->tensor_count;
        for (size_t s = 0; session->state_position > 0 && s < layer->state_count; s++, index++)
            TRY(kvf_export_state(w->job, index, kvk_state_bytes(&layer->states[s]), states[index]));
    }
    return KVK_OK;
}

/* Gathers small pieces in the job's buffer, to write them together. */
typedef struct batch {
    kvf_export *job;
    uint64_t offset;
    size_t filled;
} batch;

static kvk_status flush(batch *b)
{
    TRY(kvf_export_bytes(b->job, b->offset, b->job->buffer, b->filled));
    b->offset += b->filled;
    b->filled = 0;
    return KVK_OK;
}

static kvk_status add(batch *b, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (b->filled == b->job->room)
            TRY(flush(b));
        size_t part = (size_t)least((int64_t)(size - done), (int64_t)(b->job->room - b->filled));
        memcpy(b->job->buffer + b->filled, (const uint8_t *)data + done, part);
        b->filled += part;
        done += part;
    }
    return KVK_OK;
}

static kvk_status write_spans(const writing *w)
{
    batch b = {w->job, w->offsets[AT_SPANS], 0};
    for (size_t i = 0; i < w->span_count; i++)
        TRY(add(&b, &w->spans[i].positions, sizeof(kvk_range)));
    TRY(flush(&b));
    b.offset = w->offsets[AT_SPAN_DIGESTS];
    for (size_t i = 0; i < w->span_count; i++)
        TRY(add(&b, w->spans[i].digest, KVK_DIGEST_BYTES));
    return flush(&b);
}

static kvk_status write_metadata(const writing *w)
{
    batch b = {w->job, w->offsets[AT_METADATA], 0};
    for (size_t i = 0; i < w->metadata_count; i++) {
        TRY(add(&b, w->metadata[i].key, strlen(w->metadata[i].key) + 1));
        TRY(add(&b, w->metadata[i].value, strlen(w->metadata[i].value) + 1));
    }
    return flush(&b);
}

static kvk_status write_all(writing *w, size_t places)
{
    TRY(kvk_read_spans(w->session, &w->spans, &w->span_count));
    TRY(kvk_read_metadata(w->session, &w->metadata, &w->metadata_count));
    TRY(write_header(w, places));
    if (w->session->has_ids)
        TRY(kvf_export_integers(w->job, KVK_PART_IDS, w->offsets[AT_IDS]));
    if (w->session->layout.coords > 0)
        TRY(kvf_export_integers(w->job, KVK_PART_COORDS, w->offsets[AT_COORDS]));
    TRY(write_spans(w));
    TRY(write_metadata(w));
    return write_layers(w);
}

kvk_status kvf_native_write(kvf_export *job)
{
    size_t places = AT_ROWS + job->session->tensor_count + job->session->state_count;
    uint64_t *offsets = calloc(places, sizeof *offsets);
    writing w = {.job = job, .session = job->session, .offsets = offsets};
    kvk_status status = offsets ? write_all(&w, places) : FAIL_NO_MEMORY();
    free(offsets);
    return status;
}
