#include "support/model_store.h"

#include "support/batch.h"
#include "support/content.h"
#include "support/pattern.h"
#include "support/stores.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const kvk_field weights[] = {{"weights", "1234"}, {"weights", "5678"}};
const kvk_model right_model = {.name = "model", .fields = &weights[0], .field_count = 1};
static const kvk_model wrong_model = {.name = "model", .fields = &weights[1], .field_count = 1};

typedef struct prepared {
    batch *data;
    kvk_span span;
    kvk_field field;
    char value[16];
} prepared;

int model_index(const char *name)
{
    for (int index = 0; index < MODEL_SESSIONS; index++)
        if (strcmp(name, model_names[index]) == 0)
            return index;
    fail_at(HERE, "the model has no name \"%s\"", name);
}

static void note_drop(void *context, const char *session, uint64_t bytes)
{
    drops_seen *seen = context;
    assert_that(seen->order.count < MODEL_SESSIONS, "too many drops were reported");
    seen->bytes[seen->order.count] = bytes;
    seen->order.at[seen->order.count++] = model_index(session);
}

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
    /* The model has no processes, so it says when it starts a session again on purpose. */
    if (change->position_expected == EXPECT_NOTHING && change->first == 0 && change->ids &&
        change->rewind_to == KVK_UNSET && !(change->flags & KVK_REPLACE) && now.position == 0)
        update.expect_position = 0;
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
    snprintf(parts->value, sizeof parts->value, "%" PRIu32, change->salt);
    update.checkpoint_label = change->labelled ? parts->value : NULL;
    update.max_checkpoints = change->max_checkpoints ? change->max_checkpoints : KVK_UNSET;
    update.drop_checkpoint = change->drop_checkpoint ? change->drop_checkpoint : KVK_UNSET;
    if (change->key >= 0) {
        parts->field =
            (kvk_field){model_keys[change->key], change->remove_key ? NULL : parts->value};
        update.metadata = &parts->field;
        update.metadata_count = 1;
    }
    return update;
}

static kvk_status run_append(kvk_store *handle, const step *taken, kvk_drops drops,
                             kvk_change *changes)
{
    prepared parts[STEP_EDITS];
    kvk_update updates[STEP_EDITS] = {{0}};
    size_t count = taken->count;
    for (size_t i = 0; i < count; i++)
        updates[i] = prepare(handle, &taken->edits[i], &parts[i]);
    updates[0].drops = drops;
    kvk_status status = count == 1 ? kvk_append(handle, updates, changes)
                                   : kvk_append_many(handle, updates, count, changes);
    for (size_t i = 0; i < count; i++)
        batch_free(parts[i].data);
    return status;
}

kvk_status edit_queue(kvk_writer *writer, kvk_store *twin, const edit *change)
{
    prepared parts;
    kvk_update update = prepare(twin, change, &parts);
    kvk_status status = kvk_writer_append(writer, &update);
    batch_free(parts.data);
    return status;
}

static kvk_status run_squeeze(kvk_store *handle, const step *taken, kvk_drops drops,
                              kvk_change *changes)
{
    assert_ok(kvk_set_budget(handle, usage_of(handle).live_bytes));
    kvk_status status = run_append(handle, taken, drops, changes);
    char message[256];
    snprintf(message, sizeof message, "%s", kvk_error());
    assert_ok(kvk_set_budget(handle, 0));
    return status == KVK_OK ? KVK_OK : kvk_fail(status, "%s", message);
}

static kvk_status run_gc(kvk_store *handle, const step *taken, kvk_drops drops)
{
    int64_t live = (int64_t)usage_of(handle).live_bytes;
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = taken->limit == GC_NO_BYTES ? 0 : live;
    options.max_bytes -= taken->limit == GC_ONE_BYTE_LESS && live > 0;
    if (taken->limit == GC_NO_AGE)
        options.older_than_ms = 0;
    else if (taken->limit == GC_ALL_FITS)
        options.older_than_ms = INT64_C(1000) * 3600 * 24 * 365;
    options.dry_run = taken->edits[0].flags & KVK_DRY_RUN;
    options.drops = drops;
    return kvk_gc(handle, &options, NULL);
}

/* The first `count` tokens of the session that the prompt names. Leaves room for one more span. */
static kvk_span *read_front(kvk_store *handle, int64_t count, int32_t *ids, kvk_prompt *prompt)
{
    kvk_snapshot *snapshot = begin_snapshot(handle);
    const kvk_session *session = find_session(snapshot, prompt->session);
    const kvk_span *stored = NULL;
    size_t stored_count = 0;
    assert_ok(kvk_read_ids(session, &(kvk_range){0, count}, ids));
    assert_ok(kvk_read_spans(session, &stored, &stored_count));
    kvk_span *spans = allocate((stored_count + 1) * sizeof *spans);
    for (size_t i = 0; i < stored_count && stored[i].positions.begin < count; i++)
        spans[prompt->span_count++] = stored[i];
    kvk_snapshot_end(snapshot);
    return spans;
}

static kvk_status resume_and_save(kvk_store *handle, kvk_prompt *prompt, kvk_update *update,
                                  kvk_change *change)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    CHECKED(kvk_resume(handle, prompt, NULL, &snapshot, &reuse));
    kvk_base base = reuse->base;
    assert_equal(reuse->tokens, prompt->count - update->tokens);
    kvk_snapshot_end(snapshot);
    prompt->session = update->session;
    update->session = NULL;
    update->model = NULL;
    update->layout = NULL;
    update->ids = NULL;
    update->spans = NULL;
    update->span_count = 0;
    return kvk_save(handle, prompt, &base, update, change);
}

static kvk_status run_save(kvk_store *handle, const step *taken, kvk_change *changes)
{
    const edit *change = taken->edits;
    prepared parts;
    kvk_update update = prepare(handle, change, &parts);
    int32_t *ids = allocate((size_t)(change->first + change->tokens) * sizeof *ids);
    kvk_prompt prompt = kvk_prompt_init(&right_model, ids, change->first + change->tokens);
    prompt.layout = change->layout;
    prompt.session = model_names[taken->source];
    kvk_span *spans = read_front(handle, change->first, ids, &prompt);
    memcpy(ids + change->first, update.ids, (size_t)change->tokens * sizeof *ids);
    if (update.span_count)
        spans[prompt.span_count++] = parts.span;
    prompt.spans = spans;
    kvk_status status = resume_and_save(handle, &prompt, &update, changes);
    free(spans);
    free(ids);
    batch_free(parts.data);
    return status;
}

kvk_status step_run(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS])
{
    drops_seen seen;
    return step_run_reporting(handle, taken, changes, &seen);
}

kvk_status step_run_reporting(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS],
                              drops_seen *seen)
{
    const kvk_drops drops = {note_drop, seen};
    *seen = (drops_seen){0};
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
    case STEP_FORK:
        return kvk_fork(handle, model_names[taken->source], names[0], first->rewind_to, &drops,
                        changes);
    case STEP_SAVE:
        return run_save(handle, taken, changes);
    case STEP_GC:
        return run_gc(handle, taken, drops);
    case STEP_SQUEEZE:
        return run_squeeze(handle, taken, drops, changes);
    default:
        return run_append(handle, taken, drops, changes);
    }
}
