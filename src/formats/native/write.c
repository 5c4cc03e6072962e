/* Lays a session's tensors out in a file, and writes them. */
#include "formats/native/native.h"

#include <stdlib.h>

/* The places in `offsets`. The layers' tensors follow, moment by moment and layer by layer. */
enum {
    AT_IDS,
    AT_COORDS,
    AT_SPANS,
    AT_SPAN_DIGESTS,
    AT_METADATA,
    AT_LAYERS
};

/* The session as it is now, or at a checkpoint. */
typedef struct moment {
    const kvk_checkpoint *at;
    const kvk_session *session;
} moment;

typedef struct writing {
    kvf_export *job;
    const kvk_session *session;
    const kvk_span *spans;
    const kvk_field *metadata;
    size_t span_count, metadata_count;
    moment moments[1 + KVK_MAX_CHECKPOINTS];
    size_t moment_count;
    uint64_t *offsets;
    size_t places;
    uint64_t element_bytes; /* of the tensors that are being placed */
    kvf_st_writer writer;
} writing;

static kvk_status place(writing *w, size_t at, const char *name, kvf_st_shape shape)
{
    if (kvk_dtype_bytes(shape.dtype, 1) != w->element_bytes)
        return KVK_OK;
    return kvf_st_add_tensor(&w->writer, name, &shape, &w->offsets[at]);
}

static size_t tensors_of(moment when, const kvk_layer *layer)
{
    return !when.at || layer->sliding ? layer->tensor_count : 0;
}

static size_t states_of(moment when, const kvk_layer *layer)
{
    return when.session->state_position > 0 ? layer->state_count : 0;
}

static kvk_status place_layers(writing *w, moment when, size_t *at)
{
    const kvk_session *session = when.session;
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        kvk_ranges held = kvk_layer_holds(layer, &session->history.kept, session->position);
        for (size_t t = 0; t < tensors_of(when, layer); t++)
            TRY(place(w, (*at)++,
                      kvf_native_rows_name(when.at, layer->number, layer->tensors[t].name).text,
                      kvf_native_rows_shape(&layer->tensors[t], kvk_ranges_size(&held))));
        for (size_t s = 0; s < states_of(when, layer); s++)
            TRY(place(w, (*at)++,
                      kvf_native_state_name(when.at, layer->number, layer->states[s].name).text,
                      kvf_native_state_shape(&layer->states[s])));
    }
    return KVK_OK;
}

/* Whether its tensors alone would pass for a prefix that other prompts may reuse, and not be one.
 */
static bool needs_description(const kvk_session *session)
{
    bool whole = kvk_ranges_size(&session->history.kept) == session->position;
    return session->has_ids && (!whole || session->inexact_from != KVK_UNSET);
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
    /* No plain file has this tensor, so a copy that has lost __metadata__ is refused. */
    if (text > 0 || needs_description(session))
        TRY(place(w, AT_METADATA, TENSOR_METADATA, (kvf_st_shape){KVK_U8, 1, {text}}));
    return KVK_OK;
}

/* The widest elements go first, which aligns every tensor with no padding. */
static kvk_status write_header(writing *w)
{
    kvf_st_begin(&w->writer, &w->job->output, &w->job->checksums);
    for (w->element_bytes = 8; w->element_bytes > 0; w->element_bytes /= 2) {
        TRY(place_others(w));
        for (size_t i = 0, at = AT_LAYERS; i < w->moment_count; i++)
            TRY(place_layers(w, w->moments[i], &at));
    }
    TRY(kvf_native_write_entries(&w->writer, w->session));
    uint64_t data_offset = 0;
    TRY(kvf_st_end(&w->writer, KEY_CHECKSUMS, &data_offset));
    for (size_t i = 0; i < w->places; i++)
        w->offsets[i] += data_offset;
    w->job->meter.total = w->writer.data_bytes;
    return KVK_OK;
}

static kvk_status write_layers(const writing *w, moment when, size_t *at)
{
    const kvk_session *session = when.session;
    for (size_t i = 0, index = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        if (tensors_of(when, layer) > 0)
            TRY(kvf_export_layer(w->job, session, layer, w->offsets + *at));
        *at += tensors_of(when, layer);
        for (size_t s = 0; s < states_of(when, layer); s++)
            TRY(kvf_export_state(w->job, session, index++, kvk_state_bytes(&layer->states[s]),
                                 w->offsets[(*at)++]));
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
        size_t part = (size_t)min64((int64_t)(size - done), (int64_t)(b->job->room - b->filled));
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

static kvk_status find_moments(writing *w)
{
    const kvk_checkpoint *listed = NULL;
    size_t count = 0;
    TRY(kvk_read_checkpoints(w->session, &listed, &count));
    w->moments[0].session = w->session;
    for (size_t i = 0; i < count; i++) {
        w->moments[1 + i].at = &listed[i];
        TRY(kvk_find_at(w->session, listed[i].position, &w->moments[1 + i].session));
    }
    w->moment_count = 1 + count;
    return KVK_OK;
}

static kvk_status count_places(writing *w)
{
    const kvk_session *session = w->session;
    size_t own = session->tensor_count + (session->state_position > 0 ? session->state_count : 0);
    size_t each = kvf_sliding_tensor_count(&session->layout) + session->state_count;
    size_t room = KVK_MAX_FILE_TENSORS - AT_LAYERS - own, checkpoints = w->moment_count - 1;
    if (each > 0 && checkpoints > room / each)
        return FAIL(KVK_LIMIT,
                    "its checkpoints have %zu tensors each, so a file of at most %d tensors has "
                    "room for %zu of its %zu; remove some, or export a fork that has fewer",
                    each, KVK_MAX_FILE_TENSORS, room / each, checkpoints);
    w->places = AT_LAYERS + own + checkpoints * each;
    return KVK_OK;
}

static kvk_status write_all(writing *w)
{
    TRY(kvk_read_spans(w->session, &w->spans, &w->span_count));
    TRY(kvk_read_metadata(w->session, &w->metadata, &w->metadata_count));
    TRY(write_header(w));
    if (w->session->has_ids)
        TRY(kvf_export_integers(w->job, KVK_PART_IDS, w->offsets[AT_IDS]));
    if (w->session->layout.coords > 0)
        TRY(kvf_export_integers(w->job, KVK_PART_COORDS, w->offsets[AT_COORDS]));
    TRY(write_spans(w));
    TRY(write_metadata(w));
    for (size_t i = 0, at = AT_LAYERS; i < w->moment_count; i++)
        TRY(write_layers(w, w->moments[i], &at));
    return kvf_st_finish(&w->writer, KEY_CHECKSUMS);
}

kvk_status kvf_native_write(kvf_export *job)
{
    writing w = {.job = job, .session = job->session};
    TRY(find_moments(&w));
    TRY(count_places(&w));
    uint64_t *offsets = calloc(w.places, sizeof *offsets);
    w.offsets = offsets;
    kvk_status status = offsets ? write_all(&w) : FAIL_MEMORY();
    free(offsets);
    return status;
}
