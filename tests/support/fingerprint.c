#include "support/fingerprint.h"

#include "support/random.h"
#include "support/shapes.h"
#include "support/stores.h"

#include <stdlib.h>

static uint64_t add_bytes(uint64_t hash, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t i = 0;
    for (uint64_t word = 0; i + sizeof word <= size; i += sizeof word) {
        memcpy(&word, bytes + i, sizeof word);
        hash = (hash << 5 | hash >> 59) * 3 + word;
    }
    for (; i < size; i++)
        hash = mix(hash, bytes[i]);
    return mix(hash, size);
}

static uint64_t add_text(uint64_t hash, const char *text)
{
    return add_bytes(hash, text, strlen(text));
}

static uint64_t add_fields(uint64_t hash, const kvk_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = add_text(add_text(hash, fields[i].key), fields[i].value);
    return mix(hash, count);
}

static uint64_t add_description(uint64_t hash, const kvk_session *session)
{
    const int64_t numbers[] = {
        session->seq_len,         session->position,
        session->revision,        session->sinks,
        session->inexact_from,    session->state_position,
        session->resume_position, session->has_ids,
        (int64_t)session->bytes,  session->created_ms,
        session->changed_ms,      session->history.digest_end,
        session->epoch,           session->pinned,
        session->unnamed,         (int64_t)session->max_checkpoints,
    };
    const kvk_history *history = &session->history;
    hash = add_bytes(hash, numbers, sizeof numbers);
    hash = add_bytes(hash, history->kept.at, history->kept.count * sizeof(kvk_range));
    hash = add_bytes(hash, history->digest, sizeof history->digest);
    hash = add_text(add_text(hash, session->name), session->model.name);
    hash = add_text(hash, session->scope);
    hash = add_fields(hash, session->model.fields, session->model.field_count);
    hash = add_fields(hash, session->model.notes, session->model.note_count);

    const kvk_field *fields = NULL;
    const kvk_span *spans = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(session, &fields, &count));
    hash = add_fields(hash, fields, count);
    assert_ok(kvk_read_spans(session, &spans, &count));
    return add_bytes(hash, spans, count * sizeof *spans);
}

static uint64_t add_layer(uint64_t hash, const kvk_session *session, const kvk_layer *layer)
{
    kvk_ranges held;
    assert_ok(kvk_held(session, layer->number, &held));
    for (size_t t = 0; t < layer->tensor_count; t++) {
        size_t size = (size_t)kvk_ranges_size(&held) * kvk_row_bytes(&layer->tensors[t]);
        kvk_output outputs[KVK_MAX_TENSORS] = {{0}};
        outputs[t].data = allocate(size);
        assert_ok(kvk_read_layer(session, layer->number, NULL, outputs, layer->tensor_count));
        hash = add_bytes(hash, outputs[t].data, size);
        free(outputs[t].data);
    }
    return hash;
}

static uint64_t add_ids_and_coords(uint64_t hash, const kvk_session *session)
{
    size_t tokens = (size_t)kvk_ranges_size(&session->history.kept);
    size_t size = tokens * (1 + session->layout.coords) * sizeof(int32_t);
    int32_t *numbers = allocate(size);
    if (session->has_ids)
        assert_ok(kvk_read_ids(session, NULL, numbers));
    if (session->layout.coords)
        assert_ok(kvk_read_coords(session, NULL, numbers + tokens));
    hash = add_bytes(hash, numbers, size);
    free(numbers);
    return hash;
}

static uint64_t add_state(uint64_t hash, const kvk_session *session, size_t index)
{
    size_t size = kvk_state_bytes(state_at(&session->layout, index));
    void *state = allocate(size);
    assert_ok(kvk_read_state(session, index, NULL, state));
    hash = add_bytes(hash, state, size);
    free(state);
    return hash;
}

static uint64_t add_windows_and_state(uint64_t hash, const kvk_session *session)
{
    for (size_t l = 0; l < session->layout.layer_count; l++)
        if (session->layout.layers[l].sliding)
            hash = add_layer(hash, session, &session->layout.layers[l]);
    for (size_t s = 0; session->state_position && s < session->state_count; s++)
        hash = add_state(hash, session, s);
    return hash;
}

static uint64_t add_checkpoints(uint64_t hash, const kvk_session *session)
{
    const kvk_checkpoint *listed = NULL;
    size_t count = 0;
    assert_ok(kvk_read_checkpoints(session, &listed, &count));
    for (size_t i = 0; i < count; i++) {
        const kvk_session *earlier = NULL;
        assert_ok(kvk_find_at(session, listed[i].position, &earlier));
        hash = add_text(mix(hash, (uint64_t)listed[i].position), listed[i].label);
        hash = add_windows_and_state(hash, earlier);
    }
    return hash;
}

uint64_t fingerprint_sessions(kvk_store *handle)
{
    uint64_t hash = usage_of(handle).budget;
    kvk_snapshot *snapshot = begin_snapshot(handle);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = find_session(snapshot, names[i]);
        hash = add_ids_and_coords(add_description(hash, session), session);
        for (size_t l = 0; l < session->layout.layer_count; l++)
            if (!session->layout.layers[l].sliding)
                hash = add_layer(hash, session, &session->layout.layers[l]);
        hash = add_checkpoints(add_windows_and_state(hash, session), session);
    }
    kvk_snapshot_end(snapshot);
    return hash;
}

uint64_t fingerprint(kvk_store *handle)
{
    return mix(fingerprint_sessions(handle), usage_of(handle).live_bytes);
}
