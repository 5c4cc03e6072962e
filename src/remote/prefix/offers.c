/* The rules of a store's own matching, applied to a manifest. */
#include "base/fields.h"
#include "base/probes.h"
#include "base/tokens.h"
#include "remote/prefix/prefix.h"

kvk_prompt kvr_prompt_front(const kvk_prompt *prompt, int64_t count)
{
    kvk_prompt front = *prompt;
    front.session = NULL;
    front.scope = prompt->scope ? prompt->scope : "";
    front.count = spans_round_down(prompt->spans, prompt->span_count, min64(count, prompt->count));
    front.span_count = spans_before(prompt->spans, prompt->span_count, front.count);
    return front;
}

bool kvr_goes_back(const kvk_layout *layout)
{
    return kvf_state_count(layout) + kvf_sliding_tensor_count(layout) == 0;
}

/* A probe vouches for all of a session's rows, so checked and unchecked ones never mix. */
static bool same_probe(const kvk_model *a, const kvk_model *b)
{
    const char *one = kvf_field_text(a->notes, a->note_count, KVK_PROBE_NOTE);
    const char *other = kvf_field_text(b->notes, b->note_count, KVK_PROBE_NOTE);
    return strcmp(one, other) == 0 ||
           kvk_probe_distance(one, other) <= probes_tolerance(one, other);
}

kvk_status kvr_fits(const kvk_session *head, const kvk_prompt *prompt, bool *fits)
{
    *fits = same_probe(&head->model, prompt->model);
    if (!*fits || !prompt->layout)
        return KVK_OK;
    json_t *held = kvr_layout_json(&head->layout), *given = kvr_layout_json(prompt->layout);
    kvk_status status = held && given ? KVK_OK : FAIL_MEMORY();
    *fits = json_equal(held, given);
    json_decref(held);
    json_decref(given);
    return status;
}

int64_t kvr_reach(const kvk_session *head)
{
    const kvk_ranges *kept = &head->history.kept;
    if (!head->has_ids || !head->model.name[0] || kept->count == 0 || kept->at[0].begin > 0)
        return 0;
    int64_t front = min64(kept->at[0].end, KVK_MAX_MATCH);
    return head->inexact_from == KVK_UNSET ? front : min64(front, head->inexact_from);
}

size_t kvr_view_at(const kvr_manifest *manifest, int64_t position)
{
    for (size_t i = 0; i < manifest->head.checkpoint_count; i++)
        if (manifest->checkpoints[i].position == position)
            return 1 + i;
    return 0;
}

static bool has_all_at(const kvr_manifest *manifest, int64_t position)
{
    const kvk_ranges front = {1, {{0, position}}};
    for (size_t i = KVR_ROWS; i < manifest->first_state; i++) {
        const kvr_stream *stream = &manifest->streams[i];
        kvk_ranges needed = kvk_layer_holds(stream->columns->layer, &front, position);
        for (size_t j = 0; j < needed.count; j++)
            if (!kvr_holds_all(stream, needed.at[j]))
                return false;
    }
    const kvr_stream *state = &manifest->streams[manifest->first_state];
    return kvf_state_count(&manifest->head.layout) == 0 ||
           state[kvr_view_at(manifest, position)].taken_at == position;
}

/* The highest position below `position` at which a view stands, or 0. */
static int64_t view_below(const kvr_manifest *manifest, int64_t position)
{
    int64_t below = manifest->head.state_position < position ? manifest->head.state_position : 0;
    for (size_t i = 0; i < manifest->head.checkpoint_count; i++)
        if (manifest->checkpoints[i].position < position)
            below = max64(below, manifest->checkpoints[i].position);
    return below;
}

int64_t kvr_offered(const kvr_manifest *manifest, const kvk_prompt *prompt, int64_t limit)
{
    for (;; limit = view_below(manifest, limit)) {
        limit = spans_round_down(prompt->spans, prompt->span_count, limit);
        if (limit == 0 || has_all_at(manifest, limit))
            return limit;
    }
}

/* Downloads a stream's pieces from the start, until they have `count` units. */
static kvk_status front_of(const kvr_call *call, kvr_manifest *manifest, kvr_kind kind,
                           int64_t count, uint8_t **bytes)
{
    const kvr_stream *stream = &manifest->streams[kind];
    size_t pieces = count > 0 ? kvr_piece_after(stream, count - 1) + 1 : 0;
    int64_t end = pieces > 0 ? stream->pieces[pieces - 1].range.end : 0;
    ALLOC(&manifest->memory, *bytes, (size_t)end * stream->unit);
    for (const kvr_piece *piece = stream->pieces; piece < stream->pieces + pieces; piece++)
        TRY(kvr_object_get(call, piece, *bytes + (size_t)piece->range.begin * stream->unit));
    return KVK_OK;
}

static kvk_status spans_get(const kvr_call *call, kvr_manifest *manifest, kvk_prompt *into)
{
    kvr_blob blob = {.size = blob_size(&manifest->streams[KVR_SPANS])};
    kvk_span *spans = NULL;
    TRY(front_of(call, manifest, KVR_SPANS, (int64_t)blob.size, &blob.bytes));
    TRY(kvr_decode_spans(blob, &manifest->memory, &spans, &into->span_count));
    into->spans = spans;
    return KVK_OK;
}

kvk_status kvr_front_get(const kvr_call *call, kvr_manifest *manifest, kvk_prompt *front)
{
    uint8_t *ids = NULL;
    int64_t count = kvr_reach(&manifest->head);
    TRY(front_of(call, manifest, KVR_IDS, count, &ids));
    *front = kvk_prompt_init(&manifest->head.model, (const void *)ids, count);
    return spans_get(call, manifest, front);
}

/* A piece that the prompt has whole is known by its hash, so at most one is downloaded. */
static kvk_status ids_agree(const kvr_call *call, kvr_manifest *manifest, const kvk_prompt *prompt,
                            int64_t limit, int64_t *agreed)
{
    const kvr_piece *piece = manifest->streams[KVR_IDS].pieces;
    for (*agreed = 0; *agreed < limit; *agreed = min64(piece++->range.end, limit)) {
        bool same = false;
        if (piece->range.end <= prompt->count)
            TRY(kvr_piece_is(piece, prompt->ids + piece->range.begin, &same));
        if (same)
            continue;
        int32_t *ids = NULL;
        ALLOC(&manifest->memory, ids, (size_t)range_size(piece->range));
        TRY(kvr_object_get(call, piece, (uint8_t *)ids));
        while (*agreed < min64(limit, piece->range.end) && *ids++ == prompt->ids[*agreed])
            ++*agreed;
        break;
    }
    return KVK_OK;
}

kvk_status kvr_agreed(const kvr_call *call, kvr_manifest *manifest, const kvk_prompt *prompt,
                      int64_t *agreed)
{
    kvr_hash ours, theirs;
    *agreed = 0;
    TRY(kvr_model_hash(prompt->model, prompt->scope, 0, &ours));
    TRY(kvr_model_hash(&manifest->head.model, manifest->head.scope, 0, &theirs));
    int64_t limit = min64(kvr_reach(&manifest->head), prompt->count);
    if (!same_hash(&ours, &theirs) || limit == 0)
        return KVK_OK;
    kvk_prompt held = {0};
    TRY(spans_get(call, manifest, &held));
    const kvk_ranges front = {1, {{0, limit}}};
    limit = min64(limit,
                  spans_first_difference((span_list){held.spans, held.span_count, &front},
                                         (span_list){prompt->spans, prompt->span_count, &front}));
    return ids_agree(call, manifest, prompt, limit, agreed);
}
