/* How a session is divided into streams. It follows from the layout alone, so that every machine
 * cuts the same tokens into the same objects. */
#include "remote/manifest/manifest.h"

#include <stdlib.h>

enum {
    CHUNK_BYTES = 4 * MIB,
    MAX_CHUNK_TOKENS = 1 << 14
};

static kvk_status add_plain(kvr_manifest *to, kvr_kind kind, size_t unit)
{
    kvr_stream *added = &to->streams[to->stream_count++];
    *added = (kvr_stream){.kind = kind, .unit = unit, .column_count = 1};
    ALLOC(&to->memory, added->columns, 1);
    *added->columns = (kvr_column){.bytes = unit, .stream = added};
    return KVK_OK;
}

static kvk_status add_bytes(kvr_manifest *to, kvr_kind kind, int64_t size)
{
    TRY(add_plain(to, kind, 1));
    kvr_stream *added = &to->streams[to->stream_count - 1];
    ALLOC(&to->memory, added->held, 1);
    *added->held = (kvk_range){0, size};
    added->held_count = size > 0;
    added->chunk = CHUNK_BYTES;
    return KVK_OK;
}

static bool same_window(const kvk_layer *a, const kvk_layer *b)
{
    return a->sliding == b->sliding && a->window == b->window && a->sinks == b->sinks;
}

/* The latest stream with the layer's window, unless a token would outgrow an object there. */
static kvr_stream *stream_for(kvr_manifest *manifest, const kvk_layer *layer,
                              const kvk_layer **firsts)
{
    size_t i = manifest->stream_count - 1;
    while (i >= KVR_ROWS && !same_window(firsts[i - KVR_ROWS], layer))
        i--;
    if (i < KVR_ROWS || manifest->streams[i].unit + kvf_layer_bytes(layer) > KVR_MAX_OBJECT) {
        i = manifest->stream_count++;
        manifest->streams[i].kind = KVR_ROWS;
        firsts[i - KVR_ROWS] = layer;
    }
    return &manifest->streams[i];
}

static kvk_status add_rows(kvr_manifest *to)
{
    const kvk_layout *layout = &to->head.layout;
    size_t count = 0, total = kvf_tensor_count(layout);
    const kvk_layer **firsts = arena_alloc(&to->memory, layout->layer_count, sizeof(void *));
    kvr_column *columns = arena_alloc(&to->memory, total, sizeof *columns);
    to->tensors = arena_alloc(&to->memory, total, sizeof(void *));
    if (!firsts || !columns || !to->tensors)
        return FAIL_MEMORY();
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        kvr_stream *stream = layer->tensor_count > 0 ? stream_for(to, layer, firsts) : NULL;
        for (size_t t = 0; stream && t < layer->tensor_count; t++) {
            size_t bytes = kvk_row_bytes(&layer->tensors[t]);
            columns[count++] = (kvr_column){layer, t, stream->unit, bytes, stream};
            stream->unit += bytes;
            stream->column_count++;
        }
    }
    for (size_t i = KVR_ROWS; i < to->stream_count; i++) {
        ALLOC(&to->memory, to->streams[i].columns, to->streams[i].column_count);
        to->streams[i].column_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        kvr_stream *stream = columns[i].stream;
        to->tensors[i] = &stream->columns[stream->column_count++];
        *to->tensors[i] = columns[i];
    }
    return KVK_OK;
}

kvk_ranges kvr_view_holds(const kvr_manifest *manifest, const kvr_stream *stream, size_t view)
{
    const kvk_ranges *kept = &manifest->head.history.kept;
    const kvk_layer *layer = stream->columns->layer;
    if (!layer)
        return view == 0 && stream->unit > 0 ? *kept : (kvk_ranges){0};
    return view == 0 ? kvk_layer_holds(layer, kept, manifest->head.position)
                     : kvf_checkpoint_holds(layer, kept, manifest->checkpoints[view - 1].position);
}

static int by_begin(const void *a, const void *b)
{
    int64_t first = ((const kvk_range *)a)->begin, second = ((const kvk_range *)b)->begin;
    return (first > second) - (first < second);
}

static kvk_status gather_held(kvr_manifest *manifest, kvr_stream *stream)
{
    kvk_range all[(1 + KVK_MAX_CHECKPOINTS) * KVK_MAX_RANGES];
    size_t count = 0, joined = 0;
    for (size_t view = 0; view <= manifest->head.checkpoint_count; view++) {
        kvk_ranges held = kvr_view_holds(manifest, stream, view);
        memcpy(all + count, held.at, held.count * sizeof *all);
        count += held.count;
    }
    qsort(all, count, sizeof *all, by_begin);
    for (size_t i = 0; i < count; i++) {
        if (joined > 0 && all[i].begin <= all[joined - 1].end)
            all[joined - 1].end = max64(all[joined - 1].end, all[i].end);
        else
            all[joined++] = all[i];
    }
    ALLOC(&manifest->memory, stream->held, joined);
    memcpy(stream->held, all, joined * sizeof *all);
    stream->held_count = joined;
    return KVK_OK;
}

static int64_t chunk_tokens(size_t unit)
{
    size_t tokens = MAX_CHUNK_TOKENS;
    while (tokens > 1 && tokens * unit > CHUNK_BYTES)
        tokens /= 2;
    return (int64_t)tokens;
}

static kvk_status add_states(kvr_manifest *to)
{
    const kvk_layout *layout = &to->head.layout;
    ALLOC(&to->memory, to->state_offsets, kvf_state_count(layout) + 1);
    int64_t *end = to->state_offsets;
    for (size_t i = 0; i < layout->layer_count; i++)
        for (size_t s = 0; s < layout->layers[i].state_count; s++, end++)
            end[1] = end[0] + (int64_t)kvk_state_bytes(&layout->layers[i].states[s]);
    to->first_state = to->stream_count;
    for (size_t view = 0; view <= to->head.checkpoint_count; view++) {
        int64_t taken_at = view == 0 ? to->head.state_position : to->checkpoints[view - 1].position;
        TRY(add_bytes(to, KVR_STATE, taken_at > 0 ? *end : 0));
        to->streams[to->stream_count - 1].view = view;
        to->streams[to->stream_count - 1].taken_at = taken_at;
    }
    return KVK_OK;
}

kvk_status kvr_streams_make(kvr_manifest *manifest, size_t metadata_bytes, size_t span_bytes)
{
    const kvk_session *head = &manifest->head;
    ALLOC(&manifest->memory, manifest->streams,
          KVR_ROWS + head->layout.layer_count + 1 + head->checkpoint_count);
    TRY(add_bytes(manifest, KVR_METADATA, (int64_t)metadata_bytes));
    TRY(add_bytes(manifest, KVR_SPANS, (int64_t)span_bytes));
    TRY(add_plain(manifest, KVR_IDS, head->has_ids ? sizeof(int32_t) : 0));
    TRY(add_plain(manifest, KVR_COORDS, head->layout.coords * sizeof(int32_t)));
    TRY(add_rows(manifest));
    for (size_t i = KVR_IDS; i < manifest->stream_count; i++) {
        manifest->streams[i].chunk = chunk_tokens(manifest->streams[i].unit);
        TRY(gather_held(manifest, &manifest->streams[i]));
    }
    TRY(add_states(manifest));
    for (size_t i = 0; i < manifest->stream_count; i++) {
        manifest->streams[i].keyed = manifest->keyed;
        manifest->streams[i].key = manifest->lineage;
    }
    return KVK_OK;
}

kvk_status kvr_object_name(const kvr_stream *stream, const void *data, size_t size, kvr_hash *name)
{
    TRY(kvr_hash_of(data, size, name));
    return stream->keyed ? kvr_hash_with_key(&stream->key, name) : KVK_OK;
}

/* A keyed stream may also have objects of a session that was pushed by name. */
kvk_status kvr_piece_has_hash(const kvr_piece *piece, kvr_hash plain, bool *same)
{
    if (piece->stream->keyed && !same_hash(&plain, &piece->hash))
        TRY(kvr_hash_with_key(&piece->stream->key, &plain));
    *same = same_hash(&plain, &piece->hash);
    return KVK_OK;
}

kvk_status kvr_piece_is(const kvr_piece *piece, const void *data, bool *same)
{
    kvr_hash plain;
    TRY(kvr_hash_of(data, size_of(piece), &plain));
    return kvr_piece_has_hash(piece, plain, same);
}

kvk_range kvr_first_held(const kvr_stream *stream, kvk_range within)
{
    for (size_t i = 0; i < stream->held_count; i++) {
        kvk_range both = {max64(stream->held[i].begin, within.begin),
                          min64(stream->held[i].end, within.end)};
        if (range_size(both) > 0)
            return both;
    }
    return (kvk_range){within.end, within.end};
}

bool kvr_holds_all(const kvr_stream *stream, kvk_range range)
{
    return range_size(kvr_first_held(stream, range)) == range_size(range);
}

size_t kvr_piece_after(const kvr_stream *stream, int64_t position)
{
    size_t low = 0, high = stream->piece_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (stream->pieces[middle].range.end > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

kvk_status kvr_all_pieces(kvr_manifest *manifest, kvr_piece ***pieces, size_t *count)
{
    *count = 0;
    for (size_t i = 0; i < manifest->stream_count; i++)
        *count += manifest->streams[i].piece_count;
    kvr_piece **next = *pieces = arena_alloc(&manifest->memory, *count, sizeof(void *));
    if (!next)
        return FAIL_MEMORY();
    for (size_t i = 0; i < manifest->stream_count; i++)
        for (size_t j = 0; j < manifest->streams[i].piece_count; j++)
            *next++ = &manifest->streams[i].pieces[j];
    return KVK_OK;
}

void kvr_manifest_free(kvr_manifest *freed)
{
    arena_free(&freed->memory);
    *freed = (kvr_manifest){0};
}
