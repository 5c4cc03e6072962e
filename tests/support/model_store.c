#include "support/model_store.h"

#include "support/batch.h"
#include "support/content.h"
#include "support/pattern.h"
#include "support/shapes.h"
#include "support/stores.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const kvk_field weights[] = {{"weights", "1234"}, {"weights", "5678"}};
static const kvk_model right_model = {.name = "model", .fields = &weights[0], .field_count = 1};
static const kvk_model wrong_model = {.name = "model", .fields = &weights[1], .field_count = 1};

typedef struct prepared {
    batch *data;
    kvk_span span;
    kvk_field field;
    char value[16];
} prepared;

static int64_t expected_value(expectation kind, int64_t actual)
{
    return kind == EXPECT_NOTHING ? KVK_UNSET : actual + (kind == EXPECT_WRONGLY);
}

static kvk_update prepare(kvk_store *handle, const edit *change, prepared *parts)
{
    const char *name = model_names[change->session];
    parts->data = batch_new((batch_plan){
        .session = name,
        .layout = change->layout,
        .first = change->first,
        .tokens = change->tokens,
        .rows = change->rows,
        .salt = change->salt,
        .form = change->form,
        .no_ids = !change->ids,
        .from_source = change->from_source,
        .state_position = change->state_position,
    });
    kvk_session now = has_session(handle, name) ? describe(handle, name) : (kvk_session){0};
    kvk_update update = parts->data->update;
    update.flags = change->flags;
    update.layout = change->omit_layout ? NULL : change->layout;
    update.model = change->wrong_model ? &wrong_model : &right_model;
    update.expect_position = expected_value(change->position_expected, now.position);
    update.expect_revision = expected_value(change->revision_expected, now.revision);
    update.rewind_to = change->rewind_to;
    update.window = change->window;
    update.sinks = change->sinks;
    update.inexact_from = change->inexact_from;
    if (change->span.begin < change->span.end) {
        parts->span = pattern_span(change->salt, change->span.begin, change->span.end);
        update.spans = &parts->span;
        update.span_count = 1;
    }
    if (change->key >= 0) {
        snprintf(parts->value, sizeof parts->value, "%" PRIu32, change->salt);
        parts->field =
            (kvk_field){model_keys[change->key], change->remove_key ? NULL : parts->value};
        update.metadata = &parts->field;
        update.metadata_count = 1;
    }
    return update;
}

static kvk_status run_append(kvk_store *handle, const step *taken, kvk_change *changes)
{
    prepared parts[STEP_EDITS];
    kvk_update updates[STEP_EDITS] = {{0}};
    size_t count = taken->count;
    for (size_t i = 0; i < count; i++)
        updates[i] = prepare(handle, &taken->edits[i], &parts[i]);
    kvk_status status = count == 1 ? kvk_append(handle, updates, changes)
                                   : kvk_append_many(handle, updates, count, changes);
    for (size_t i = 0; i < count; i++)
        batch_free(parts[i].data);
    return status;
}

kvk_status step_run(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS])
{
    const char *names[STEP_EDITS] = {NULL};
    for (size_t i = 0; i < taken->count; i++)
        names[i] = model_names[taken->edits[i].session];
    const edit *first = taken->edits;
    switch (taken->kind) {
    case STEP_TRIM:
        return kvk_trim(handle, names[0], first->window, first->sinks, changes);
    case STEP_REWIND:
        return kvk_rewind(handle, names[0], first->rewind_to, changes);
    case STEP_RENAME:
        return kvk_rename(handle, names[0], names[1]);
    case STEP_DELETE:
        return kvk_delete(handle, names, taken->count);
    default:
        return run_append(handle, taken, changes);
    }
}

static kvk_status same(const char *what, int64_t actual, int64_t expected)
{
    if (actual == expected)
        return KVK_OK;
    return kvk_fail(CONTENT_DIFFERS, "%s is %" PRId64 ", and %" PRId64 " in the model", what,
                    actual, expected);
}

static kvk_status same_positions(const char *what, const kvk_ranges *actual, const bool *flags,
                                 int64_t end)
{
    size_t runs = 0;
    for (int64_t p = 0; p < end; p++) {
        bool inside = false;
        for (size_t r = 0; r < actual->count; r++)
            inside |= actual->at[r].begin <= p && p < actual->at[r].end;
        if (inside != flags[p])
            return kvk_fail(CONTENT_DIFFERS, "%s %s position %" PRId64, what,
                            inside ? "still has" : "lacks", p);
        runs += flags[p] && (p == 0 || !flags[p - 1]);
    }
    CHECKED(same("the number of ranges", (int64_t)actual->count, (int64_t)runs));
    return same(what, kvk_ranges_size(actual), model_count(flags, end));
}

static kvk_status compare_spans(const model_session *expected, const kvk_session *actual)
{
    const kvk_span *spans = NULL;
    size_t count = 0;
    CHECKED(kvk_read_spans(actual, &spans, &count));
    size_t seen = 0;
    for (int64_t begin = 0; begin < expected->position; begin++) {
        int64_t end = begin;
        while (end < expected->position && expected->span_begin[end] == begin)
            end++;
        if (model_count(expected->kept + begin, end - begin) == 0)
            continue;
        kvk_span span = pattern_span(expected->salts[begin], begin, end);
        if (seen == count || memcmp(&spans[seen++], &span, sizeof span) != 0)
            return kvk_fail(CONTENT_DIFFERS, "the span at %" PRId64 " is missing or wrong", begin);
    }
    return same("the number of spans", (int64_t)count, (int64_t)seen);
}

static kvk_status compare_metadata(const model_session *expected, const kvk_session *actual)
{
    const kvk_field *fields = NULL;
    size_t count = 0;
    CHECKED(kvk_read_metadata(actual, &fields, &count));
    size_t seen = 0;
    for (size_t key = 0; key < MODEL_KEYS; key++) {
        if (!expected->metadata[key])
            continue;
        if (seen == count || strcmp(fields[seen].key, model_keys[key]) != 0)
            return kvk_fail(CONTENT_DIFFERS, "the key %s is missing", model_keys[key]);
        CHECKED(same(model_keys[key], strtoll(fields[seen++].value, NULL, 10),
                     expected->metadata[key]));
    }
    return same("the number of keys", (int64_t)count, (int64_t)seen);
}

static int64_t end_of_last_gap(const model_session *session)
{
    int64_t end = session->position;
    while (end > 0 && session->kept[end - 1])
        end--;
    return end;
}

static int64_t resume_position(const model_session *session)
{
    if (!count_states(session->layout))
        return session->position;
    return model_can_rewind(session, session->state_position) ? session->state_position : 0;
}

kvk_status compare_description(const model_session *expected, const kvk_session *actual)
{
    const kvk_layout *layout = expected->layout;
    CHECKED(kvk_check(actual, &right_model, layout));
    CHECKED(same("position", actual->position, expected->position));
    CHECKED(same("seq_len", actual->seq_len, model_seq_len(expected)));
    CHECKED(same("sinks", actual->sinks, expected->sinks));
    CHECKED(same("inexact_from", actual->inexact_from, expected->inexact_from));
    CHECKED(same("state_position", actual->state_position, expected->state_position));
    CHECKED(same("resume_position", actual->resume_position, resume_position(expected)));
    CHECKED(same("has_ids", actual->has_ids, expected->has_ids));
    CHECKED(same("digest_end", actual->history.digest_end,
                 expected->has_ids ? end_of_last_gap(expected) : 0));
    CHECKED(same_positions("kept", &actual->history.kept, expected->kept, expected->position));
    for (size_t l = 0; l < layout->layer_count; l++) {
        kvk_ranges held;
        CHECKED(kvk_held(actual, layout->layers[l].number, &held));
        if (layout->layers[l].tensor_count)
            CHECKED(same_positions("a layer", &held, expected->held[l], expected->position));
    }
    CHECKED(compare_spans(expected, actual));
    return compare_metadata(expected, actual);
}

kvk_status compare_store(const model *expected, kvk_snapshot *snapshot)
{
    const char *const *names = NULL;
    size_t count = 0;
    CHECKED(kvk_list(snapshot, &names, &count));
    size_t seen = 0;
    for (size_t i = 0; i < MODEL_SESSIONS; i++) {
        const model_session *session = &expected->sessions[i];
        if (!session->layout)
            continue;
        if (seen == count || strcmp(names[seen++], model_names[i]) != 0)
            return kvk_fail(CONTENT_DIFFERS, "the list differs at \"%s\"", model_names[i]);
        const kvk_session *actual = NULL;
        CHECKED(kvk_find(snapshot, model_names[i], &actual));
        CHECKED(compare_description(session, actual));
        CHECKED(compare_content(actual, session->salts, session->state_salt));
    }
    return same("the number of sessions", (int64_t)count, (int64_t)seen);
}
