#include "remote/local/local.h"

kvk_status kvr_local_open_views(kvr_local *local)
{
    kvr_manifest *own = &local->manifest;
    pthread_mutex_t *turn = arena_alloc(&own->memory, 1, sizeof(pthread_mutex_t));
    if (!turn || pthread_mutex_init(turn, NULL) != 0)
        return FAIL_MEMORY();
    local->turn = turn;
    own->head = *local->session;
    local->views[0] = local->session;
    TRY(kvk_read_checkpoints(local->session, &own->checkpoints, &own->head.checkpoint_count));
    for (size_t i = 0; i < own->head.checkpoint_count; i++)
        TRY(kvk_find_at(local->session, own->checkpoints[i].position, &local->views[1 + i]));
    return KVK_OK;
}

kvk_status kvr_local_open_streams(kvr_local *local)
{
    kvr_manifest *own = &local->manifest;
    kvr_blob *metadata = &local->blobs[KVR_METADATA], *spans = &local->blobs[KVR_SPANS];
    TRY(kvk_read_spans(local->session, &local->spans, &local->span_count));
    TRY(kvr_encode_metadata(local->metadata, local->metadata_count, &own->memory, metadata));
    TRY(kvr_encode_spans(local->spans, local->span_count, &own->memory, spans));
    TRY(kvr_streams_make(own, metadata->size, spans->size));
    TRY(kvr_cut_blob(*metadata, &own->memory, &own->streams[KVR_METADATA]));
    return kvr_cut_blob(*spans, &own->memory, &own->streams[KVR_SPANS]);
}

kvk_status kvr_local_open(kvk_store *store, const char *name, kvr_local *local)
{
    *local = (kvr_local){0};
    TRY(kvk_snapshot_begin(store, NULL, &local->snapshot));
    TRY(kvk_find(local->snapshot, name, &local->session));
    TRY(kvr_local_open_views(local));
    TRY(kvk_read_metadata(local->session, &local->metadata, &local->metadata_count));
    return kvr_local_open_streams(local);
}

void kvr_local_close(kvr_local *local)
{
    if (local->turn)
        pthread_mutex_destroy(local->turn);
    kvr_manifest_free(&local->manifest);
    kvk_snapshot_end(local->snapshot);
    *local = (kvr_local){0};
}

/* The view that holds `position`, and where its run ends. */
static size_t view_at(const kvr_local *local, const kvr_stream *stream, int64_t position,
                      int64_t *end)
{
    for (size_t view = 0; view <= local->manifest.head.checkpoint_count; view++) {
        kvk_ranges held = kvr_view_holds(&local->manifest, stream, view);
        for (size_t i = 0; local->views[view] && i < held.count; i++) {
            if (held.at[i].begin <= position && position < held.at[i].end) {
                *end = min64(*end, held.at[i].end);
                return view;
            }
        }
    }
    return 0;
}

static kvk_status read_rows(const kvr_local *from, const kvr_column *column, kvk_range range,
                            uint8_t *out)
{
    for (kvk_range run = range; run.begin < range.end; run = (kvk_range){run.end, range.end}) {
        size_t view = view_at(from, column->stream, run.begin, &run.end);
        kvk_output outputs[KVK_MAX_TENSORS] = {{0}};
        outputs[column->tensor].data = out + (size_t)(run.begin - range.begin) * column->bytes;
        TRY(kvk_read_layer(from->views[view], column->layer->number, &run, outputs,
                           column->layer->tensor_count));
    }
    return KVK_OK;
}

static kvk_status read_state(const kvr_local *from, size_t view, kvk_range range, uint8_t *out)
{
    const int64_t *offsets = from->manifest.state_offsets;
    for (size_t i = 0; offsets[i] < range.end; i++) {
        int64_t begin = max64(offsets[i], range.begin);
        kvk_range bytes = {begin - offsets[i], min64(offsets[i + 1], range.end) - offsets[i]};
        if (range_size(bytes) > 0)
            TRY(kvk_read_state(from->views[view], i, &bytes, out + (begin - range.begin)));
    }
    return KVK_OK;
}

static kvk_status read_column(const kvr_local *from, const kvr_column *column, kvk_range range,
                              void *out)
{
    switch (column->stream->kind) {
    case KVR_IDS:
        return kvk_read_ids(from->session, &range, out);
    case KVR_COORDS:
        return kvk_read_coords(from->session, &range, out);
    case KVR_ROWS:
        return read_rows(from, column, range, out);
    case KVR_STATE:
        return read_state(from, column->stream->view, range, out);
    default:
        memcpy(out, from->blobs[column->stream->kind].bytes + range.begin,
               (size_t)range_size(range));
        return KVK_OK;
    }
}

kvk_status kvr_local_column(const kvr_local *from, const kvr_column *column, kvk_range range,
                            void *out)
{
    pthread_mutex_lock(from->turn);
    kvk_status status = read_column(from, column, range, out);
    pthread_mutex_unlock(from->turn);
    return status;
}

kvk_status kvr_local_object(const kvr_local *from, const kvr_stream *stream, kvk_range range,
                            uint8_t *out)
{
    for (size_t i = 0; i < stream->column_count; i++) {
        const kvr_column *column = &stream->columns[i];
        TRY(kvr_local_column(from, column, range,
                             out + (size_t)range_size(range) * column->offset));
    }
    return KVK_OK;
}

kvk_status kvr_local_hash(const kvr_local *from, const kvr_stream *stream, kvk_range range,
                          uint8_t *buffer, kvr_hash *hash)
{
    TRY(kvr_local_object(from, stream, range, buffer));
    return kvr_object_name(stream, buffer, (size_t)range_size(range) * stream->unit, hash);
}

const kvr_stream *kvr_local_counterpart(const kvr_local *local, const kvr_manifest *other,
                                        size_t index)
{
    const kvr_manifest *own = &local->manifest;
    if (index < own->first_state)
        return &own->streams[index];
    const kvr_stream *wanted = &other->streams[index], *found = NULL;
    for (size_t i = own->first_state; i < own->stream_count; i++) {
        const kvr_stream *state = &own->streams[i];
        if (state->taken_at == wanted->taken_at && (!found || wanted->view > 0))
            found = state;
    }
    return found;
}
