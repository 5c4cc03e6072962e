/* Describes a session in __metadata__. */
#include "formats/json.h"
#include "formats/native/native.h"

#include <stdio.h>

static kvk_status add_number(kvf_st_writer *writer, const char *key, int64_t number)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, number);
    return kvf_st_add_entry(writer, key, text);
}

/* Takes over `json`, which is NULL if memory ran out. */
static kvk_status add_json(kvf_st_writer *writer, const char *key, json_t *json)
{
    char text[KVF_JSON_MAX_SMALL + 1];
    size_t size = json ? json_dumpb(json, text, KVF_JSON_MAX_SMALL, JSON_COMPACT) : 0;
    json_decref(json);
    if (size == 0)
        return FAIL_MEMORY();
    if (size > KVF_JSON_MAX_SMALL)
        return FAIL(KVK_LIMIT, "%s takes more than %d bytes", key, KVF_JSON_MAX_SMALL);
    text[size] = '\0';
    return kvf_st_add_entry(writer, key, text);
}

static kvk_status add_fields(kvf_st_writer *writer, const char *prefix, const kvk_field *fields,
                             size_t count)
{
    for (size_t i = 0; i < count; i++) {
        kvf_name key;
        (void)snprintf(key.text, sizeof key.text, "%s%s", prefix, fields[i].key);
        TRY(kvf_st_add_entry(writer, key.text, fields[i].value));
    }
    return KVK_OK;
}

static kvk_status add_history(kvf_st_writer *writer, const kvk_history *history)
{
    json_t *kept = json_array();
    for (size_t i = 0; i < history->kept.count; i++)
        kept = kvf_json_append(kept, json_pack("[II]", (json_int_t)history->kept.at[i].begin,
                                               (json_int_t)history->kept.at[i].end));
    TRY(add_json(writer, KEY_KEPT, kept));
    TRY(add_number(writer, KEY_DIGEST_END, history->digest_end));
    if (history->digest_end <= 0)
        return KVK_OK;
    char hex[2 * KVK_DIGEST_BYTES + 1];
    for (size_t i = 0; i < KVK_DIGEST_BYTES; i++)
        (void)snprintf(hex + 2 * i, 3, "%02x", history->digest[i]);
    return kvf_st_add_entry(writer, KEY_DIGEST, hex);
}

static json_t *describe_layer(const kvk_layer *layer)
{
    json_t *tensors = json_array(), *states = json_array();
    for (size_t t = 0; t < layer->tensor_count; t++)
        tensors = kvf_json_append(tensors, json_pack("[ss]", layer->tensors[t].name,
                                                     kvk_dtype_name(layer->tensors[t].dtype)));
    for (size_t s = 0; s < layer->state_count; s++) {
        const kvk_state_tensor *state = &layer->states[s];
        states =
            kvf_json_append(states, json_pack("[sso]", state->name, kvk_dtype_name(state->dtype),
                                              kvf_json_of_sizes(state->shape, state->rank)));
    }
    if (!layer->sliding)
        return json_pack("{s:o, s:o}", "tensors", tensors, "states", states);
    return json_pack("{s:o, s:o, s:I, s:I}", "tensors", tensors, "states", states, "window",
                     (json_int_t)layer->window, "sinks", (json_int_t)layer->sinks);
}

static kvk_status add_settings(kvf_st_writer *writer, const kvk_session *session)
{
    if (session->scope[0])
        TRY(kvf_st_add_entry(writer, KEY_SCOPE, session->scope));
    if (session->pinned)
        TRY(add_number(writer, KEY_PINNED, 1));
    if (session->max_checkpoints != KVK_DEFAULT_CHECKPOINTS)
        TRY(add_number(writer, KEY_MAX_CHECKPOINTS, (int64_t)session->max_checkpoints));
    return KVK_OK;
}

static kvk_status add_checkpoints(kvf_st_writer *writer, const kvk_session *session)
{
    const kvk_checkpoint *listed = NULL;
    size_t count = 0;
    TRY(kvk_read_checkpoints(session, &listed, &count));
    for (size_t i = 0; i < count; i++)
        TRY(kvf_st_add_entry(writer, kvf_native_checkpoint_key(listed[i].position).text,
                             listed[i].label));
    return KVK_OK;
}

kvk_status kvf_native_write_entries(kvf_st_writer *writer, const kvk_session *session)
{
    TRY(add_number(writer, KEY_VERSION, NATIVE_VERSION));
    TRY(kvf_st_add_entry(writer, KEY_MODEL, session->model.name));
    TRY(add_fields(writer, KEY_FIELD, session->model.fields, session->model.field_count));
    TRY(add_fields(writer, KEY_NOTE, session->model.notes, session->model.note_count));
    TRY(add_number(writer, KEY_POSITION, session->position));
    TRY(add_number(writer, KEY_SINKS, session->sinks));
    TRY(add_history(writer, &session->history));
    if (session->inexact_from != KVK_UNSET)
        TRY(add_number(writer, KEY_INEXACT_FROM, session->inexact_from));
    if (session->state_position > 0)
        TRY(add_number(writer, KEY_STATE_POSITION, session->state_position));
    TRY(add_settings(writer, session));
    TRY(add_checkpoints(writer, session));
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        TRY(add_json(writer, kvf_native_layer_key(layer->number).text, describe_layer(layer)));
    }
    return KVK_OK;
}
