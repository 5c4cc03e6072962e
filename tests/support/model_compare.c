/* Comparing a store with the model. */
#include "support/model_store.h"

#include "support/content.h"
#include "support/expect.h"
#include "support/pattern.h"
#include "support/shapes.h"

#include <inttypes.h>
#include <stdlib.h>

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
    return model_resumable(session, session->position);
}

static kvk_status compare_checkpoints(const model_session *expected, const kvk_session *actual)
{
    const kvk_checkpoint *listed = NULL;
    size_t count = 0;
    CHECKED(kvk_read_checkpoints(actual, &listed, &count));
    CHECKED(same("the number of checkpoints", (int64_t)count, (int64_t)expected->checkpoint_count));
    CHECKED(same("checkpoint_count", (int64_t)actual->checkpoint_count, (int64_t)count));
    for (size_t i = 0; i < count; i++) {
        CHECKED(same("a checkpoint", listed[i].position, expected->checkpoints[i].position));
        CHECKED(
            same("a label", strtoll(listed[i].label, NULL, 10), expected->checkpoints[i].label));
    }
    return same("max_checkpoints", (int64_t)actual->max_checkpoints,
                (int64_t)expected->max_checkpoints);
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
    CHECKED(same("pinned", actual->pinned, expected->pinned));
    CHECKED(compare_checkpoints(expected, actual));
    CHECKED(compare_spans(expected, actual));
    return compare_metadata(expected, actual);
}

kvk_status compare_earlier(const model_session *expected, const kvk_session *earlier)
{
    if (!model_can_rewind(expected, earlier->position))
        return kvk_fail(CONTENT_DIFFERS, "the model cannot go back to %" PRId64, earlier->position);
    model_session *then = allocate(sizeof *then);
    *then = *expected;
    model_rewind(then, earlier->position);
    kvk_status status = compare_description(then, earlier);
    if (status == KVK_OK)
        status = compare_content(earlier, then->salts, then->state_salt);
    free(then);
    return status;
}

/* Without sliding layers or state, a checkpoint holds no rows of its own. */
static kvk_status compare_checkpoint_contents(const model_session *expected,
                                              const kvk_session *actual)
{
    bool forgets = actual->state_count > 0;
    for (size_t l = 0; l < actual->layout.layer_count; l++)
        forgets |= actual->layout.layers[l].sliding;
    for (size_t i = 0; forgets && i < expected->checkpoint_count; i++) {
        const kvk_session *earlier = NULL;
        CHECKED(kvk_find_at(actual, expected->checkpoints[i].position, &earlier));
        CHECKED(compare_earlier(expected, earlier));
    }
    return KVK_OK;
}

/* A change may leave no other trace than its place in the order of use. */
static kvk_status compare_order(const model *expected, const int64_t *revisions)
{
    const model_session *sessions = expected->sessions;
    for (size_t a = 0; a < MODEL_SESSIONS; a++)
        for (size_t b = 0; b < a; b++)
            if (sessions[a].layout && sessions[b].layout &&
                (sessions[a].changed_at < sessions[b].changed_at) != (revisions[a] < revisions[b]))
                return kvk_fail(CONTENT_DIFFERS, "\"%s\" and \"%s\" changed in the other order",
                                model_names[a], model_names[b]);
    return KVK_OK;
}

kvk_status compare_store(const model *expected, kvk_snapshot *snapshot)
{
    const char *const *names = NULL;
    size_t count = 0;
    int64_t revisions[MODEL_SESSIONS] = {0};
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
        CHECKED(compare_checkpoint_contents(session, actual));
        revisions[i] = actual->revision;
    }
    CHECKED(compare_order(expected, revisions));
    return same("the number of sessions", (int64_t)count, (int64_t)seen);
}
