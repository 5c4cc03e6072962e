#include "support/model.h"

#include "support/expect.h"
#include "support/model_checkpoints.h"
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

static bool rewinds_by_itself(const model_session *session, int64_t position)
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
        int64_t begin = position > layer->window ? position - layer->window : 0;
        for (int64_t p = begin; layer->sliding && p < position; p++)
            if (!session->held[l][p])
                return false;
    }
    return session->kept[position - 1];
}

bool model_can_rewind(const model_session *session, int64_t position)
{
    return rewinds_by_itself(session, position) || model_checkpoint_at(session, position);
}

int64_t model_resumable(const model_session *session, int64_t limit)
{
    bool lacks_state = count_states(session->layout) && !session->state_position;
    int64_t position = lacks_state ? 0 : limit;
    while (!model_can_rewind(session, position))
        position--;
    return position;
}

int64_t model_exact_front(const model_session *session)
{
    int64_t front = 0;
    while (front < session->position && session->kept[front] && front != session->inexact_from)
        front++;
    return front;
}

bool model_inside_span(const model_session *session, int64_t position)
{
    return position < session->position && session->span_begin[position] >= 0 &&
           session->span_begin[position] < position;
}

void model_touch(model *expected, int session)
{
    expected->sessions[session].changed_at = ++expected->clock;
    expected->sessions[session].used_at = expected->clock;
}

model_order model_droppable(const model *expected, const step *taken)
{
    model_order order = {0};
    int prompted = 0;
    for (int index = 0; index < MODEL_SESSIONS; index++) {
        const model_session *session = &expected->sessions[index];
        bool stays = !session->layout || session->pinned;
        for (size_t i = 0; taken->kind != STEP_GC && i < taken->count; i++)
            stays |= taken->edits[i].session == index;
        if (stays)
            continue;
        size_t slot = order.count++;
        for (; slot > 0 && expected->sessions[order.at[slot - 1]].used_at > session->used_at;
             slot--)
            order.at[slot] = order.at[slot - 1];
        order.at[slot] = index;
        prompted += session->prompted;
    }
    order.unsure = prompted > 0 && order.count > 1;
    return order;
}

/* The edit's tokens begin at `first`, and until then the state is at `state_position`. */
static uint32_t refusals_of_checkpoint(const edit *change, int64_t first, int64_t state_position)
{
    int64_t end = first + change->tokens;
    if (!(change->flags & KVK_CHECKPOINT) || !change->layout)
        return 0;
    if (change->state_position)
        state_position = change->state_position;
    return refusal_if(end == 0, KVK_INVALID) |
           refusal_if(count_states(change->layout) && state_position != end, KVK_NOT_HELD);
}

static uint32_t refusals_of_edit(const model_session *session, const edit *change)
{
    uint32_t refusals = refusal_if(change->position_expected == EXPECT_WRONGLY ||
                                       change->revision_expected == EXPECT_WRONGLY ||
                                       (session->layout && change->flags & KVK_EXPECT_NEW),
                                   KVK_CONFLICT);
    if (!session->layout || change->flags & KVK_REPLACE)
        return refusals |
               refusal_if(change->omit_layout || change->drop_checkpoint, KVK_NOT_FOUND) |
               refusal_if(change->rewind_to > 0, KVK_NOT_HELD) |
               refusals_of_checkpoint(change, 0, 0);

    refusals |= refusal_if(change->wrong_model, KVK_WRONG_MODEL);
    refusals |= refusal_if(change->layout != session->layout, KVK_WRONG_LAYOUT);
    refusals |= refusal_if(change->drop_checkpoint &&
                               !model_checkpoint_at(session, change->drop_checkpoint),
                           KVK_NOT_FOUND);
    int64_t first = session->position;
    int64_t state_position = session->state_position;
    if (change->rewind_to != KVK_UNSET) {
        if (!model_can_rewind(session, change->rewind_to))
            return refusals | refusal_if(true, KVK_NOT_HELD);
        first = change->rewind_to;
        state_position = state_position ? first : 0;
    }
    refusals |= refusals_of_checkpoint(change, first, state_position);
    refusals |=
        refusal_if(change->tokens && first && change->ids != session->has_ids, KVK_WRONG_LAYOUT);
    for (int64_t p = 0; p < change->sinks && p < first; p++)
        refusals |= refusal_if(!session->kept[p], KVK_NOT_HELD);
    return refusals;
}

static uint32_t refusals_of(const model *expected, const step *taken)
{
    const model_session *source = &expected->sessions[taken->source];
    const edit *first = taken->edits;
    if (taken->kind == STEP_FORK)
        return refusal_if(expected->sessions[first->session].layout, KVK_CONFLICT) |
               refusal_if(!source->layout, KVK_NOT_FOUND) |
               refusal_if(source->layout && first->rewind_to != KVK_UNSET &&
                              !model_can_rewind(source, first->rewind_to),
                          KVK_NOT_HELD);
    if (taken->kind == STEP_SAVE || taken->kind == STEP_GC)
        return 0;
    uint32_t refusals = refusal_if(
        taken->kind == STEP_SQUEEZE && model_droppable(expected, taken).count == 0, KVK_NO_SPACE);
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

static bool layer_keeps(const kvk_layer *layer, int64_t position, int64_t end)
{
    return !layer->sliding || position < layer->sinks || end - position <= layer->window;
}

static void restore(model_session *session, const model_checkpoint *kept)
{
    for (size_t l = 0; l < session->layout->layer_count; l++)
        for (int64_t p = 0; p < kept->position; p++)
            session->held[l][p] =
                session->kept[p] && layer_keeps(&session->layout->layers[l], p, kept->position);
    session->state_position = count_states(session->layout) ? kept->position : 0;
    session->state_salt = kept->state_salt;
}

void model_rewind(model_session *session, int64_t position)
{
    if (!rewinds_by_itself(session, position))
        restore(session, model_checkpoint_at(session, position));
    if (position == session->position)
        return;
    if (session->inexact_from >= position)
        session->inexact_from =
            model_count(session->kept, position) == position ? KVK_UNSET : position;
    if (model_inside_span(session, position))
        mark_inexact(session, session->span_begin[position]);
    session->position = position;
    if (position == 0) {
        session->state_position = 0;
        session->has_ids = false;
    }
    model_checkpoints_forget(session);
}

/* Otherwise the windows would move on, and leave the state with none to be resumed with. */
static bool needs_checkpoint_first(const model_session *session, const edit *change)
{
    bool slides = false;
    for (size_t l = 0; l < session->layout->layer_count; l++)
        slides |= session->layout->layers[l].sliding;
    return slides && change->tokens && !change->state_position && session->state_position &&
           session->state_position == session->position &&
           !model_checkpoint_at(session, session->position);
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
            if (!session->kept[p] || !layer_keeps(layer, p, session->position))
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
    bool pinned = change->flags & KVK_PIN || (session->pinned && !(change->flags & KVK_UNPIN));
    changed |= session->pinned != pinned;
    session->pinned = pinned;
    return changed;
}

static bool set_checkpoints(model_session *session, const edit *change)
{
    size_t limit = session->max_checkpoints;
    model_checkpoint_drop(session, change->drop_checkpoint);
    if (change->flags & KVK_CHECKPOINT)
        model_checkpoint_take(session, change->labelled ? change->salt : 0);
    if (change->max_checkpoints)
        session->max_checkpoints = (size_t)change->max_checkpoints;
    model_checkpoints_forget(session);
    model_checkpoints_thin(session);
    return change->drop_checkpoint || change->flags & KVK_CHECKPOINT ||
           session->max_checkpoints != limit;
}

/* Returns whether anything changed. */
static bool apply_edit(model_session *session, const edit *change, kvk_change *report)
{
    bool changed = change->tokens > 0;
    if (!session->layout || change->flags & KVK_REPLACE) {
        memset(session, 0, offsetof(model_session, salts));
        session->layout = change->layout;
        session->inexact_from = KVK_UNSET;
        session->max_checkpoints = KVK_DEFAULT_CHECKPOINTS;
        changed = true;
    }
    if (change->rewind_to != KVK_UNSET && change->rewind_to < session->position) {
        report->dropped_count = model_count(session->kept, session->position) -
                                model_count(session->kept, change->rewind_to);
        model_rewind(session, change->rewind_to);
        changed = true;
    }
    int64_t before = model_seq_len(session);
    if (change->sinks != KVK_UNSET) {
        changed |= session->sinks != change->sinks;
        session->sinks = change->sinks;
    }
    if (needs_checkpoint_first(session, change))
        model_checkpoint_take(session, 0);
    add_tokens(session, change);
    changed |= evict(session, change->window);
    changed |= set_the_rest(session, change);
    changed |= set_checkpoints(session, change);
    report->position = session->position;
    report->seq_len = model_seq_len(session);
    report->evicted_count = before + change->tokens - report->seq_len;
    return changed;
}

/* Makes the edit's session what a fork or a save adds to. */
static void branch(model *expected, const step *taken)
{
    const edit *change = taken->edits;
    model_session *child = &expected->sessions[change->session];
    if (change->session == taken->source)
        return;
    *child = expected->sessions[taken->source];
    child->pinned = false;
    if (taken->kind == STEP_FORK) {
        if (change->rewind_to != KVK_UNSET)
            model_rewind(child, change->rewind_to);
        return;
    }
    model_rewind(child, change->first);
    memset(child->metadata, 0, sizeof child->metadata);
    child->sinks = 0;
    child->max_checkpoints = KVK_DEFAULT_CHECKPOINTS;
}

static void make_room(model *expected, const step *taken, outcome *result)
{
    model_order *dropped = &result->dropped;
    *dropped = model_droppable(expected, taken);
    if (taken->kind == STEP_SQUEEZE || taken->limit == GC_ONE_BYTE_LESS)
        dropped->count = dropped->count > 0;
    else if (taken->limit == GC_ALL_FITS)
        dropped->count = 0;
    dropped->unsure |= taken->limit == GC_NO_AGE;
    for (size_t i = 0; i < dropped->count && !(taken->edits[0].flags & KVK_DRY_RUN); i++) {
        expected->sessions[dropped->at[i]].layout = NULL;
        result->changed[dropped->at[i]] = true;
    }
}

outcome model_apply(model *expected, const step *taken)
{
    outcome result = {.refusals = refusals_of(expected, taken)};
    if (result.refusals)
        return result;
    if (taken->kind == STEP_FORK || taken->kind == STEP_SAVE)
        branch(expected, taken);
    if (taken->kind == STEP_SAVE) {
        expected->sessions[taken->source].prompted = true;
        expected->sessions[taken->edits[0].session].prompted = true;
    }
    if (taken->kind == STEP_GC || taken->kind == STEP_SQUEEZE)
        make_room(expected, taken, &result);
    for (size_t i = 0; taken->kind != STEP_GC && i < taken->count; i++) {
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
            result.changed[change->session] =
                apply_edit(session, change, &result.changes[i]) || taken->kind == STEP_FORK;
        }
        if (result.changed[change->session])
            model_touch(expected, change->session);
    }
    return result;
}
