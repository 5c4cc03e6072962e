/* Each builder returns NULL if memory runs out, and packing passes that on. */
#include "remote/manifest/manifest.h"

static json_t *of_fields(const kvk_field *fields, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = kvr_appended(list, json_pack("[ss]", fields[i].key, fields[i].value));
    return list;
}

static json_t *of_state(const kvk_state_tensor *state)
{
    json_t *shape = json_array();
    for (uint32_t i = 0; i < state->rank; i++)
        shape = kvr_appended(shape, json_integer((json_int_t)state->shape[i]));
    return json_pack("[sso]", state->name, kvk_dtype_name(state->dtype), shape);
}

static json_t *of_layer(const kvk_layer *layer)
{
    json_t *tensors = json_array(), *states = json_array();
    for (size_t i = 0; i < layer->tensor_count; i++) {
        const kvk_tensor *tensor = &layer->tensors[i];
        tensors = kvr_appended(tensors,
                               json_pack("[ssII]", tensor->name, kvk_dtype_name(tensor->dtype),
                                         (json_int_t)tensor->heads, (json_int_t)tensor->head_size));
    }
    for (size_t i = 0; i < layer->state_count; i++)
        states = kvr_appended(states, of_state(&layer->states[i]));
    return json_pack("[IooII]", (json_int_t)layer->number, tensors, states,
                     (json_int_t)(layer->sliding ? layer->window : KVK_UNSET),
                     (json_int_t)layer->sinks);
}

json_t *kvr_layout_json(const kvk_layout *layout)
{
    json_t *layers = json_array();
    for (size_t i = 0; i < layout->layer_count; i++)
        layers = kvr_appended(layers, of_layer(&layout->layers[i]));
    return json_pack("{s:I, s:o}", "coords", (json_int_t)layout->coords, "layers", layers);
}

static json_t *of_model(const kvk_model *model)
{
    return json_pack("{s:s, s:o, s:o}", "name", model->name, "fields",
                     of_fields(model->fields, model->field_count), "notes",
                     of_fields(model->notes, model->note_count));
}

static json_t *of_history(const kvk_history *history)
{
    json_t *kept = json_array();
    for (size_t i = 0; i < history->kept.count; i++)
        kept = kvr_appended(kept, json_pack("[II]", (json_int_t)history->kept.at[i].begin,
                                            (json_int_t)history->kept.at[i].end));
    kvr_hex digest;
    kvr_hex_write(history->digest, sizeof history->digest, digest.text);
    return json_pack("{s:o, s:I, s:s}", "kept", kept, "digest_end", (json_int_t)history->digest_end,
                     "digest", digest.text);
}

static json_t *of_checkpoints(const kvr_manifest *manifest)
{
    json_t *list = json_array();
    for (size_t i = 0; i < manifest->head.checkpoint_count; i++)
        list = kvr_appended(list, json_pack("[Is]", (json_int_t)manifest->checkpoints[i].position,
                                            manifest->checkpoints[i].label));
    return list;
}

static json_t *of_stream(const kvr_stream *stream)
{
    json_t *list = json_array();
    for (size_t i = 0; i < stream->piece_count; i++) {
        const kvr_piece *piece = &stream->pieces[i];
        list = kvr_appended(list,
                            json_pack("[IIs]", (json_int_t)piece->range.begin,
                                      (json_int_t)piece->range.end, kvr_hex_of(&piece->hash).text));
    }
    return list;
}

static json_t *of_head(const kvk_session *head)
{
    return json_pack("{s:s, s:s, s:I, s:I, s:I, s:I, s:I, s:b, s:b}", "name", head->name, "scope",
                     head->scope, "position", (json_int_t)head->position, "sinks",
                     (json_int_t)head->sinks, "inexact_from", (json_int_t)head->inexact_from,
                     "state_position", (json_int_t)head->state_position, "max_checkpoints",
                     (json_int_t)head->max_checkpoints, "has_ids", head->has_ids, "pinned",
                     head->pinned);
}

kvk_status kvr_manifest_write(const kvr_manifest *manifest, char **text, size_t *size)
{
    json_t *streams = json_array();
    for (size_t i = 0; i < manifest->stream_count; i++)
        streams = kvr_appended(streams, of_stream(&manifest->streams[i]));
    const kvk_session *head = &manifest->head;
    TRY(kvr_seal(json_pack("{s:i, s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "version",
                           KVK_REMOTE_FORMAT_VERSION, "lineage",
                           kvr_hex_of(&manifest->lineage).text, "session", of_head(head), "model",
                           of_model(&head->model), "layout", kvr_layout_json(&head->layout),
                           "history", of_history(&head->history), "checkpoints",
                           of_checkpoints(manifest), "streams", streams),
                 text, size));
    if (*size > KVK_MAX_MANIFEST)
        return FAIL(KVK_LIMIT, "its manifest is past the limit of %d bytes; trim it",
                    KVK_MAX_MANIFEST);
    return KVK_OK;
}
