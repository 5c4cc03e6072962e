#include "formats/overlap.h"

#include "base/tokens.h"

#include <stdlib.h>

typedef struct comparison {
    kvk_file *file;
    const kvk_session *session;
    progress_meter *meter;
    const kvk_checkpoint *at;  /* the file's checkpoint that is compared, or NULL */
    uint8_t *stored, *in_file; /* `room` bytes each */
    size_t room;
} comparison;

static kvk_status check_reach(const kvf_cache *cache, const kvk_session *session)
{
    kvk_range added = {session->position, cache->position};
    if (added.end < added.begin)
        return FAIL(KVK_CONFLICT,
                    "the file ends at position %" PRId64 ", but the session is at %" PRId64,
                    cache->position, session->position);
    if (ranges_count_within(&cache->history.kept, added) != range_size(added))
        return FAIL(KVK_CONFLICT,
                    "the file lacks tokens between the session's position, %" PRId64
                    ", and its own, %" PRId64,
                    session->position, cache->position);
    if (cache->has_ids != session->has_ids)
        return FAIL(KVK_CONFLICT, "the file has %stoken ids, but the session has %s",
                    cache->has_ids ? "" : "no ", cache->has_ids ? "none" : "them");
    return KVK_OK;
}

static kvk_status file_ids(void *file, kvk_range positions, int32_t *ids)
{
    return kvf_file_fetch(file, NULL, KVK_PART_IDS, 0, positions, ids);
}

static kvk_status session_ids(void *session, kvk_range positions, int32_t *ids)
{
    return kvk_read_ids(session, &positions, ids);
}

/* Their spans, and the ids that either has dropped. */
static kvk_status compare_histories(const comparison *c)
{
    const kvf_cache *cache = &c->file->cache;
    token_side file = {cache->history, cache->spans, cache->span_count, file_ids, c->file};
    token_side stored = {c->session->history, .read_ids = session_ids,
                         .context = (void *)c->session};
    TRY(kvk_read_spans(c->session, &stored.spans, &stored.span_count));
    int64_t differ =
        spans_first_difference((span_list){file.spans, file.span_count, &stored.history.kept},
                               (span_list){stored.spans, stored.span_count, &file.history.kept});
    if (differ != NO_DIFFERENCE)
        return FAIL(KVK_CONFLICT, "their spans differ at position %" PRId64, differ);
    const token_side *behind =
        file.history.digest_end < stored.history.digest_end ? &file : &stored;
    const kvk_history *ahead = behind == &file ? &stored.history : &file.history;
    bool agree = true;
    if (cache->has_ids && behind->history.digest_end != KVK_UNSET)
        TRY(histories_agree(behind, ahead, &agree));
    return agree ? KVK_OK
                 : FAIL(KVK_CONFLICT, "their token ids differ somewhere before position %" PRId64,
                        ahead->digest_end);
}

/* Compares `range` of a part with `stored`. On KVK_CONFLICT *where is the first difference. */
static kvk_status compare_run(const comparison *c, kvk_part part, size_t index, kvk_range range,
                              const uint8_t *stored, size_t row_bytes, int64_t *where)
{
    size_t size = (size_t)range_size(range) * row_bytes;
    TRY(kvf_file_fetch(c->file, c->at, part, index, range, c->in_file));
    if (memcmp(stored, c->in_file, size) == 0)
        return meter_add(c->meter, size);
    size_t byte = 0;
    while (stored[byte] == c->in_file[byte])
        byte++;
    *where = range.begin + (int64_t)(byte / row_bytes);
    return KVK_CONFLICT;
}

static kvk_status compare_integers(const comparison *c, kvk_part part, size_t per_token)
{
    size_t row_bytes = per_token * sizeof(int32_t);
    int64_t step = (int64_t)(c->room / row_bytes), where = 0;
    for (kvk_range run = {0}; ranges_next_common_run(&c->session->history.kept,
                                                     &c->file->cache.history.kept, step, &run);) {
        int32_t *stored = (void *)c->stored;
        TRY(part == KVK_PART_IDS ? kvk_read_ids(c->session, &run, stored)
                                 : kvk_read_coords(c->session, &run, stored));
        kvk_status status = compare_run(c, part, 0, run, c->stored, row_bytes, &where);
        if (status == KVK_CONFLICT)
            return FAIL(status, "their %s differ at position %" PRId64,
                        part == KVK_PART_IDS ? "token ids" : "coordinates", where);
        TRY(status);
    }
    return KVK_OK;
}

static kvk_status compare_rows(const comparison *c, const kvk_layer *layer, size_t first_index,
                               kvk_range run)
{
    kvk_output outputs[KVK_MAX_TENSORS] = {0};
    uint8_t *next = c->stored;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        outputs[t].data = next;
        next += kvk_row_bytes(&layer->tensors[t]) * (uint64_t)range_size(run);
    }
    TRY(kvk_read_layer(c->session, layer->number, &run, outputs, layer->tensor_count));
    for (size_t t = 0; t < layer->tensor_count; t++) {
        int64_t where = 0;
        kvk_status status = compare_run(c, KVK_PART_ROWS, first_index + t, run, outputs[t].data,
                                        kvk_row_bytes(&layer->tensors[t]), &where);
        if (status == KVK_CONFLICT)
            return FAIL(status, "the %s of layer %" PRIu32 " differ at position %" PRId64,
                        layer->tensors[t].name, layer->number, where);
        TRY(status);
    }
    return KVK_OK;
}

static kvk_status compare_layer(const comparison *c, const kvk_layer *layer, size_t first_index)
{
    if (layer->tensor_count == 0)
        return KVK_OK;
    kvk_ranges in_file = kvf_cache_holds(&c->file->cache, c->at, layer);
    kvk_ranges stored;
    TRY(kvk_held(c->session, layer->number, &stored));
    int64_t step = (int64_t)(c->room / kvf_layer_bytes(layer));
    for (kvk_range run = {0}; ranges_next_common_run(&stored, &in_file, step, &run);)
        TRY(compare_rows(c, layer, first_index, run));
    return KVK_OK;
}

static kvk_status compare_state(const comparison *c, const kvk_layer *layer, size_t state,
                                size_t index)
{
    kvk_ranges bytes = {1, {{0, (int64_t)kvk_state_bytes(&layer->states[state])}}};
    for (kvk_range run = {0}; ranges_next_run(&bytes, (int64_t)c->room, &run);) {
        int64_t where = 0;
        TRY(kvk_read_state(c->session, index, &run, c->stored));
        kvk_status status = compare_run(c, KVK_PART_STATE, index, run, c->stored, 1, &where);
        if (status == KVK_CONFLICT)
            return FAIL(status, "the state \"%s\" of layer %" PRIu32 " differs at byte %" PRId64,
                        layer->states[state].name, layer->number, where);
        TRY(status);
    }
    return KVK_OK;
}

static kvk_status compare_layers(const comparison *c)
{
    const kvk_session *session = c->session;
    int64_t taken_at = c->at ? c->at->position : c->file->cache.state_position;
    bool same_state = session->state_position > 0 && session->state_position == taken_at;
    for (size_t i = 0, tensors = 0, states = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *layer = &session->layout.layers[i];
        TRY(compare_layer(c, layer, tensors));
        tensors += layer->tensor_count;
        for (size_t s = 0; same_state && s < layer->state_count; s++)
            TRY(compare_state(c, layer, s, states++));
    }
    return KVK_OK;
}

/* A session that cannot go back to a checkpoint may still hold some of its rows. */
static kvk_status compare_checkpoint(comparison c, const kvk_checkpoint *at)
{
    const kvk_session *earlier = NULL;
    kvk_status status = at->position <= c.session->position
                            ? kvk_find_at(c.session, at->position, &earlier)
                            : KVK_NOT_HELD;
    if (status != KVK_NOT_HELD)
        TRY(status);
    c.at = at;
    c.session = earlier ? earlier : c.session;
    status = compare_layers(&c);
    if (status == KVK_CONFLICT)
        return FAIL(status, "in the checkpoint at %" PRId64 ", %s", at->position, kvk_error());
    return status;
}

static kvk_status compare_data(const comparison *c)
{
    const kvk_session *session = c->session;
    if (session->has_ids)
        TRY(compare_integers(c, KVK_PART_IDS, 1));
    TRY(compare_histories(c));
    if (session->layout.coords > 0)
        TRY(compare_integers(c, KVK_PART_COORDS, session->layout.coords));
    TRY(compare_layers(c));
    const kvf_cache *cache = &c->file->cache;
    for (size_t i = 0; i < cache->checkpoint_count; i++)
        TRY(compare_checkpoint(*c, &cache->checkpoints[i]));
    return KVK_OK;
}

static bool holds_anything(const kvk_session *session)
{
    return session->seq_len > 0 || session->has_ids || session->state_position > 0;
}

kvk_status kvf_check_extends(kvk_file *file, const kvk_session *session, progress_meter *meter)
{
    if (session->position == 0)
        return KVK_OK;
    TRY(check_reach(&file->cache, session));
    comparison c = {file, session, meter, .room = kvf_buffer_bytes(&session->layout)};
    if (!(c.stored = malloc(2 * c.room)))
        return FAIL_MEMORY();
    c.in_file = c.stored + c.room;
    uint64_t before = meter->done;
    kvk_status status = compare_data(&c);
    free(c.stored);
    /* The difference may be damage to the file, which replacing the session would not mend. */
    if (status == KVK_CONFLICT)
        TRY(kvf_checksums_finish(&file->checksums, &file->input, NULL));
    if (status == KVK_OK && meter->done == before && holds_anything(session))
        return FAIL(KVK_CONFLICT, "they hold nothing in common that shows one continues the other");
    return status;
}
