#include "kvkeep/show/show.h"

#include "common/human.h"
#include "common/text.h"

static void set_integer(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

static void set_optional(json_t *object, const char *key, bool present, int64_t value)
{
    json_object_set_new(object, key, present ? json_integer(value) : json_null());
}

static json_t *range_json(kvk_range range)
{
    return json_pack("[II]", (json_int_t)range.begin, (json_int_t)range.end);
}

json_t *show_ranges_json(kvk_ranges ranges)
{
    json_t *array = json_array();
    for (size_t i = 0; i < ranges.count; i++)
        json_array_append_new(array, range_json(ranges.at[i]));
    return array;
}

static json_t *fields_json(const kvk_field *fields, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, fields[i].key, text_json(fields[i].value));
    return object;
}

static json_t *tensors_json(const kvk_layer *layer)
{
    json_t *array = json_array();
    for (size_t i = 0; i < layer->tensor_count; i++) {
        const kvk_tensor *tensor = &layer->tensors[i];
        json_array_append_new(array, json_pack("{ss ss sI sI}", "name", tensor->name, "dtype",
                                               kvk_dtype_name(tensor->dtype), "heads",
                                               (json_int_t)tensor->heads, "head_size",
                                               (json_int_t)tensor->head_size));
    }
    return array;
}

static json_t *states_json(const kvk_layer *layer)
{
    json_t *array = json_array();
    for (size_t i = 0; i < layer->state_count; i++) {
        const kvk_state_tensor *state = &layer->states[i];
        json_t *shape = json_array();
        for (uint32_t axis = 0; axis < state->rank; axis++)
            json_array_append_new(shape, json_integer((json_int_t)state->shape[axis]));
        json_array_append_new(array, json_pack("{ss ss so}", "name", state->name, "dtype",
                                               kvk_dtype_name(state->dtype), "shape", shape));
    }
    return array;
}

static json_t *layers_json(const kvk_session *session)
{
    json_t *array = json_array();
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        json_t *object = json_object();
        set_integer(object, "number", layer->number);
        set_optional(object, "window", layer->sliding, layer->window);
        set_integer(object, "sinks", layer->sinks);
        json_object_set_new(object, "held", show_ranges_json(show_held(session, layer)));
        json_object_set_new(object, "tensors", tensors_json(layer));
        json_object_set_new(object, "states", states_json(layer));
        json_array_append_new(array, object);
    }
    return array;
}

static json_t *spans_json(const description *about)
{
    json_t *array = json_array();
    for (size_t i = 0; i < about->span_count; i++) {
        const kvk_span *span = &about->spans[i];
        json_array_append_new(array, json_pack("{so ss}", "positions", range_json(span->positions),
                                               "digest", human_digest(span->digest).text));
    }
    return array;
}

static void add_counts(json_t *object, const kvk_session *session)
{
    set_integer(object, "seq_len", session->seq_len);
    set_integer(object, "position", session->position);
    set_integer(object, "revision", session->revision);
    set_integer(object, "bytes", (int64_t)session->bytes);
    set_integer(object, "sinks", session->sinks);
    set_optional(object, "inexact_from", session->inexact_from != KVK_UNSET, session->inexact_from);
    set_optional(object, "state_position", session->state_count > 0, session->state_position);
    set_integer(object, "resume_position", session->resume_position);
    set_integer(object, "coords", session->layout.coords);
    set_integer(object, "created_ms", session->created_ms);
    set_integer(object, "changed_ms", session->changed_ms);
    set_integer(object, "used_ms", session->used_ms);
    set_integer(object, "max_checkpoints", (int64_t)session->max_checkpoints);
}

json_t *show_json(const description *about)
{
    const kvk_session *session = about->session;
    const kvk_model *model = &session->model;
    json_t *object = json_object();
    json_object_set_new(object, "name", text_json(session->name));
    json_object_set_new(object, "model", text_json(model->name));
    json_object_set_new(object, "model_fields", fields_json(model->fields, model->field_count));
    json_object_set_new(object, "model_notes", fields_json(model->notes, model->note_count));
    add_counts(object, session);
    set_integer(object, "shared_bytes", (int64_t)about->shared_bytes);
    json_object_set_new(object, "scope", text_json(session->scope));
    json_object_set_new(object, "pinned", json_boolean(session->pinned));
    json_object_set_new(object, "unnamed", json_boolean(session->unnamed));
    json_object_set_new(object, "checkpoints", checkpoints_json(about->checkpoints));
    json_object_set_new(object, "has_ids", json_boolean(session->has_ids));
    json_object_set_new(object, "kept", show_ranges_json(session->history.kept));
    json_object_set_new(object, "layers", layers_json(session));
    json_object_set_new(object, "spans", spans_json(about));
    json_object_set_new(object, "metadata", fields_json(about->metadata, about->metadata_count));
    return object;
}
