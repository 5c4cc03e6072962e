#include "remote/manifest/read.h"

static kvk_status read_head(json_t *json, arena *memory, kvk_session *head)
{
    json_int_t position = 0, sinks = 0, inexact = 0, state = 0, checkpoints = 0;
    int has_ids = 0, pinned = 0;
    EXPECT(UNPACKS(json, "{s:s, s:s, s:I, s:I, s:I, s:I, s:I, s:b, s:b}", "name", &head->name,
                   "scope", &head->scope, "position", &position, "sinks", &sinks, "inexact_from",
                   &inexact, "state_position", &state, "max_checkpoints", &checkpoints, "has_ids",
                   &has_ids, "pinned", &pinned) &&
               within(position, 0, KVK_MAX_POSITION) && sinks >= 0 &&
               within(inexact, KVK_UNSET, position) && within(state, 0, position) &&
               within(checkpoints, 2, KVK_MAX_CHECKPOINTS),
           "description of the session");
    head->position = position;
    head->sinks = sinks;
    head->inexact_from = inexact;
    head->state_position = state;
    head->max_checkpoints = (size_t)checkpoints;
    head->has_ids = has_ids;
    head->pinned = pinned;
    TRY(kvr_keep_text(memory, &head->name, KVK_MAX_NAME));
    return kvr_keep_text(memory, &head->scope, KVK_MAX_NAME);
}

static kvk_status read_history(json_t *json, int64_t position, kvk_history *history)
{
    json_t *kept = NULL;
    const char *digest = NULL;
    json_int_t digest_end = 0, begin = 0, end = 0;
    EXPECT(UNPACKS(json, "{s:o, s:I, s:s}", "kept", &kept, "digest_end", &digest_end, "digest",
                   &digest) &&
               is_list(kept, KVK_MAX_RANGES - 1) &&
               kvr_hex_read(digest, history->digest, sizeof history->digest),
           "history");
    for (size_t i = 0; i < json_array_size(kept); i++) {
        int64_t earliest = i > 0 ? end + 1 : 0;
        EXPECT(UNPACKS(json_array_get(kept, i), "[II]", &begin, &end) &&
                   within(begin, earliest, position) && within(end, begin + 1, position),
               "range of kept positions");
        history->kept.at[history->kept.count++] = (kvk_range){begin, end};
    }
    EXPECT(end == position && (within(digest_end, KVK_UNSET, 0) || digest_end == begin), "history");
    history->digest_end = digest_end;
    return KVK_OK;
}

static kvk_status read_checkpoints(json_t *list, kvr_manifest *into)
{
    kvk_checkpoint *read = NULL;
    EXPECT(is_list(list, into->head.max_checkpoints), "list of checkpoints");
    into->head.checkpoint_count = json_array_size(list);
    ALLOC(&into->memory, read, into->head.checkpoint_count);
    into->checkpoints = read;
    for (size_t i = 0; i < into->head.checkpoint_count; i++) {
        json_int_t position = 0;
        EXPECT(UNPACKS(json_array_get(list, i), "[Is]", &position, &read[i].label) &&
                   position > (i > 0 ? read[i - 1].position : 0) &&
                   keeps_token_before(&into->head.history.kept, position),
               "checkpoint");
        read[i].position = position;
        TRY(kvr_keep_text(&into->memory, &read[i].label, KVK_MAX_NAME));
    }
    return KVK_OK;
}

static bool pieces_cover(const kvr_stream *stream, kvk_range range)
{
    for (size_t i = kvr_piece_after(stream, range.begin); range.begin < range.end; i++) {
        if (i == stream->piece_count || stream->pieces[i].range.begin > range.begin)
            return false;
        range.begin = stream->pieces[i].range.end;
    }
    return true;
}

static kvk_status read_stream(json_t *list, arena *memory, kvr_stream *stream)
{
    EXPECT(is_list(list, stream->held_count > 0 ? KVK_MAX_OBJECTS : 0), "list of objects");
    ALLOC(memory, stream->pieces, json_array_size(list));
    for (json_int_t begin = 0, end = 0; stream->piece_count < json_array_size(list);) {
        kvr_piece *piece = &stream->pieces[stream->piece_count];
        int64_t earliest = end, latest = stream->held[stream->held_count - 1].end;
        const char *hash = NULL;
        EXPECT(UNPACKS(json_array_get(list, stream->piece_count++), "[IIs]", &begin, &end, &hash) &&
                   within(begin, earliest, latest) && within(end, begin + 1, latest) &&
                   begin / stream->chunk == (end - 1) / stream->chunk &&
                   kvr_hex_read(hash, &piece->hash, sizeof piece->hash),
               "entry for an object");
        piece->range = (kvk_range){begin, end};
        piece->stream = stream;
    }
    for (size_t i = 0; i < stream->held_count; i++)
        if (!pieces_cover(stream, stream->held[i]))
            return FAIL(KVK_DAMAGED, "its objects do not cover the session");
    return KVK_OK;
}

/* Where a stream's last piece ends; 0 if it has none. */
static json_int_t end_of(const json_t *streams, size_t index)
{
    const json_t *list = json_array_get(streams, index);
    return json_integer_value(json_array_get(json_array_get(list, json_array_size(list) - 1), 1));
}

static kvk_status read_streams(json_t *list, kvr_manifest *into)
{
    json_int_t metadata = end_of(list, KVR_METADATA), spans = end_of(list, KVR_SPANS);
    EXPECT(within(metadata, 0, KVK_MAX_METADATA + 2 * KVK_MAX_METADATA_KEYS), "size of metadata");
    EXPECT(within(spans, 0, (int64_t)KVK_MAX_SPANS * KVR_SPAN_BYTES) && spans % KVR_SPAN_BYTES == 0,
           "size of spans");
    TRY(kvr_streams_make(into, (size_t)metadata, (size_t)spans));
    EXPECT(json_array_size(list) == into->stream_count, "number of streams");
    size_t objects = 0;
    for (size_t i = 0; i < into->stream_count; i++) {
        TRY(read_stream(json_array_get(list, i), &into->memory, &into->streams[i]));
        objects += into->streams[i].piece_count;
    }
    EXPECT(objects <= KVK_MAX_OBJECTS, "number of objects");
    return KVK_OK;
}

static kvk_status read_content(json_t *json, kvr_manifest *into)
{
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    if (version > KVK_REMOTE_FORMAT_VERSION)
        return FAIL(KVK_UNSUPPORTED, "it has version %lld, and this release reads %d",
                    (long long)version, KVK_REMOTE_FORMAT_VERSION);
    json_t *session = NULL, *model = NULL, *layout = NULL, *history = NULL, *checkpoints = NULL;
    json_t *streams = NULL;
    const char *lineage = NULL;
    EXPECT(UNPACKS(json, "{s:I, s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "version", &version, "lineage",
                   &lineage, "session", &session, "model", &model, "layout", &layout, "history",
                   &history, "checkpoints", &checkpoints, "streams", &streams) &&
               version == KVK_REMOTE_FORMAT_VERSION &&
               kvr_hex_read(lineage, &into->lineage, sizeof into->lineage),
           "set of members");
    kvk_session *head = &into->head;
    TRY(read_head(session, &into->memory, head));
    into->keyed = head->unnamed = kvr_is_prefix_name(head->name);
    TRY(kvr_read_model(model, &into->memory, &head->model));
    TRY(kvr_read_layout(layout, &into->memory, &head->layout));
    TRY(read_history(history, head->position, &head->history));
    TRY(read_checkpoints(checkpoints, into));
    return read_streams(streams, into);
}

kvk_status kvr_manifest_read(const char *text, size_t size, kvr_manifest *read)
{
    json_t *json = NULL;
    *read = (kvr_manifest){0};
    TRY(kvr_unseal(text, size, &json));
    kvk_status status = read_content(json, read);
    json_decref(json);
    return status;
}
