#include "support/model.h"

#include "support/expect.h"
#include "support/shapes.h"

#include <stdlib.h>

const char *const model_names[MODEL_SESSIONS] = {"../a", "chat", "chat 2",
                                                 "\xe4\xbc\x9a\xe8\xa9\xb1"};
const char *const model_keys[MODEL_KEYS] = {"title", "user", "user.id"};

static uint32_t refusal_if(bool condition, kvk_status status)
{
    return condition ? UINT32_C(1) << status : 0;
}

int64_t model_count(const bool *flags, int64_t end)
{
    int64_t count = 0;
    for (int64_t p = 0; p < end; p++)
        count += flags[p];
    return count;
}

int64_t model_seq_len(const model_session *session)
{
    int64_t longest = 0;
    for (size_t l = 0; l < session->layout->layer_count; l++) {
        int64_t count = model_count(session->held[l], session->position);
        if (session->layout->layers[l].tensor_count && count > longest)
            longest = count;
    }
    return longest;
}

bool model_can_rewind(const model_session *session, int64_t position)
{
    if (position == 0)
        return true;
    if (position > session->position)
        return false;
    if (session->state_position && session->state_position != position)
        return false;
    if (position == session->position)
        return true;
    for (size_t l = 0; l < session->layout->layer_count; l++) {
        const kvk_layer *layer = &session->layout->layers[l];
        for (int64_t p = 0; layer->sliding && p < position; p++)
            if (position - p <= layer->window && !session->held[l][p])
                return false;
    }
    return session->kept[position - 1];
}

static uint32_t refusals_of_edit(const model_session *session, const edit *change)
{
    uint32_t refusals = refusal_if(change->position_expected == EXPECT_WRONGLY ||
                                       change->revision_expected == EXPECT_WRONGLY ||
                                       (session->layout && change->flags & KVK_EXPECT_NEW),
                                   KVK_CONFLICT);
    if (!session->layout || change->flags & KVK_REPLACE)
        return refusals | refusal_if(change->omit_layout, KVK_NOT_FOUND) |
               refusal_if(change->rewind_to > 0, KVK_NOT_HELD);

    refusals |= refusal_if(change->wrong_model, KVK_WRONG_MODEL);
    refusals |= refusal_if(change->layout != session->layout, KVK_WRONG_LAYOUT);
    int64_t first = session->position;
    if (change->rewind_to != KVK_UNSET) {
        if (!model_can_rewind(session, change->rewind_to))
            return refusals | refusal_if(true, KVK_NOT_HELD);
        first = change->rewind_to;
    }
    refusals |=
        refusal_if(change->tokens && first && change->ids != session->has_ids, KVK_WRONG_LAYOUT);
    for (int64_t p = 0; p < change->sinks && p < first; p++)
        refusals |= refusal_if(!session->kept[p], KVK_NOT_HELD);
    return refusals;
}

static uint32_t refusals_of(const model *expected, const step *taken)
{
    uint32_t refusals = 0;
    for (size_t i = 0; i < taken->count; i++) {
        const model_session *session = &expected->sessions[taken->edits[i].session];
        if (taken->kind == STEP_RENAME && i == 1)
            refusals |= refusal_if(session->layout, KVK_CONFLICT);
        else if (taken->kind == STEP_RENAME || taken->kind == STEP_DELETE)
            refusals |= refusal_if(!session->layout, KVK_NOT_FOUND);
        else
            refusals |= refusals_of_edit(session, &taken->edits[i]);
    }
    return refusals;
}

static bool mark_inexact(model_session *session, int64_t position)
{
    if (session->inexact_from != KVK_UNSET && session->inexact_from <= position)
        return false;
    session->inexact_from = position;
    return true;
}

static void rewind_session(model_session *session, int64_t position)
{
    if (session->inexact_from >= position)
        session->inexact_from =
            model_count(session->kept, position) == position ? KVK_UNSET : position;
    if (session->span_begin[position] >= 0 && session->span_begin[position] < position)
        mark_inexact(session, session->span_begin[position]);
    session->position = position;
    if (position == 0) {
        session->state_position = 0;
        session->has_ids = false;
    }
}

static void add_tokens(model_session *session, const edit *change)
{
    assert_that(session->position + change->tokens <= MODEL_POSITIONS, "the model is full");
    for (int64_t i = 0; i < change->tokens; i++) {
        int64_t p = session->position++;
        bool in_span = change->span.begin <= p && p < change->span.end;
        session->has_ids = change->ids;
        session->salts[p] = change->salt;
        session->span_begin[p] = in_span ? (int32_t)change->span.begin : -1;
        session->kept[p] = true;
        for (size_t l = 0; l < MODEL_LAYERS; l++)
            session->held[l][p] = true;
    }
}

/* Returns whether `window` dropped a token. */
static bool evict(model_session *session, int64_t window)
{
    bool dropped = false;
    for (int64_t p = 0; p < session->position; p++) {
        int64_t age = session->position - p;
        if (session->kept[p] && p >= session->sinks && age > window) {
            session->kept[p] = false;
            dropped = true;
        }
        for (size_t l = 0; l < session->layout->layer_count; l++) {
            const kvk_layer *layer = &session->layout->layers[l];
            if (!session->kept[p] || (layer->sliding && p >= layer->sinks && age > layer->window))
                session->held[l][p] = false;
        }
    }
    if (dropped)
        mark_inexact(session, session->position);
    return dropped;
}

static bool set_the_rest(model_session *session, const edit *change)
{
    bool changed = change->state_position != 0;
    if (change->state_position) {
        session->state_position = change->state_position;
        session->state_salt = change->salt;
    }
    if (change->key >= 0) {
        uint32_t value = change->remove_key ? 0 : change->salt;
        changed |= session->metadata[change->key] != value;
        session->metadata[change->key] = value;
    }
    if (change->inexact_from != KVK_UNSET)
        changed |= mark_inexact(session, change->inexact_from);
    return changed;
}

/* Returns whether anything changed. */
static bool apply_edit(model_session *session, const edit *change, kvk_change *report)
{
    bool changed = change->tokens > 0;
    if (!session->layout || change->flags & KVK_REPLACE) {
        memset(session, 0, offsetof(model_session, salts));
        session->layout = change->layout;
        session->inexact_from = KVK_UNSET;
        changed = true;
    }
    if (change->rewind_to != KVK_UNSET && change->rewind_to < session->position) {
        report->dropped_count = model_count(session->kept, session->position) -
                                model_count(session->kept, change->rewind_to);
        rewind_session(session, change->rewind_to);
        changed = true;
    }
    int64_t before = model_seq_len(session);
    if (change->sinks != KVK_UNSET) {
        changed |= session->sinks != change->sinks;
        session->sinks = change->sinks;
    }
    add_tokens(session, change);
    changed |= evict(session, change->window);
    changed |= set_the_rest(session, change);
    report->position = session->position;
    report->seq_len = model_seq_len(session);
    report->evicted_count = before + change->tokens - report->seq_len;
    return changed;
}

outcome model_apply(model *expected, const step *taken)
{
    outcome result = {.refusals = refusals_of(expected, taken)};
    for (size_t i = 0; !result.refusals && i < taken->count; i++) {
        const edit *change = &taken->edits[i];
        model_session *session = &expected->sessions[change->session];
        if (taken->kind == STEP_DELETE) {
            session->layout = NULL;
            result.changed[change->session] = true;
        } else if (taken->kind == STEP_RENAME) {
            if (i == 0) {
                expected->sessions[taken->edits[1].session] = *session;
                session->layout = NULL;
            }
            result.changed[change->session] = true;
        } else if (taken->edits[0].flags & KVK_DRY_RUN) {
            model_session *copy = allocate(sizeof *copy);
            *copy = *session;
            apply_edit(copy, change, &result.changes[i]);
            free(copy);
        } else {
            result.changed[change->session] = apply_edit(session, change, &result.changes[i]);
        }
    }
    return result;
}
