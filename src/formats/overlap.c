#include "formats/overlap.h"

#include <stdlib.h>

typedef struct comparison {
    kvk_file *file;
    const kvk_session *session;
    progress_meter *meter;
    const kvk_checkpoint *at;  /* the file's checkpoint that is compared, or NULL */
    kvk_ranges common;         /* the positions that both have kept */
    uint8_t *stored, *in_file; /* `room` bytes each */
    size_t room;
} comparison;

static kvk_status intersect(const kvk_ranges *a, const kvk_ranges *b, kvk_ranges *both)
{
    both->count = 0;
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = 0; j < b->count; j++) {
            kvk_range range = {max64(a->at[i].begin, b->at[j].begin),
                               min64(a->at[i].end, b->at[j].end)};
            if (range_size(range) <= 0)
                continue;
            if (both->count == KVK_MAX_RANGES)
                return FAIL(KVK_CONFLICT, "what both keep is in too many separate runs");
            both->at[both->count++] = range;
        }
    }
    return KVK_OK;
}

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

/* The side that has dropped fewer ids still has the rest of those that the other dropped. */
static kvk_status compare_digests(const comparison *c)
{
    const kvf_cache *cache = &c->file->cache;
    bool file_behind = cache->history.digest_end < c->session->history.digest_end;
    kvk_history behind = file_behind ? cache->history : c->session->history;
    const kvk_history *ahead = file_behind ? &c->session->history : &cache->history;
    const kvk_span *spans = cache->spans;
    size_t span_count = cache->span_count;
    if (behind.digest_end == KVK_UNSET)
        return KVK_OK;
    if (!file_behind)
        TRY(kvk_read_spans(c->session, &spans, &span_count));
    int32_t *ids = (void *)c->stored;
    kvk_ranges rest = {behind.digest_end < ahead->digest_end,
                       {{behind.digest_end, ahead->digest_end}}};
    for (kvk_range run = {0}; ranges_next_run(&rest, (int64_t)(c->room / sizeof *ids), &run);) {
        TRY(file_behind ? kvf_file_fetch(c->file, c->at, KVK_PART_IDS, 0, run, ids)
                        : kvk_read_ids(c->session, &run, ids));
        kvk_history_extend(&behind, ids, (size_t)range_size(run), spans, span_count);
    }
    if (ahead->digest_end > 0 && memcmp(behind.digest, ahead->digest, KVK_DIGEST_BYTES) != 0)
        return FAIL(KVK_CONFLICT, "their token ids differ somewhere before position %" PRId64,
                    ahead->digest_end);
    return KVK_OK;
}

/* The next span that the other side must have too, or NULL. */
static const kvk_span *next_shared(const comparison *c, const kvk_span *spans, size_t count,
                                   size_t *at)
{
    while (*at < count) {
        const kvk_span *span = &spans[(*at)++];
        int64_t seam = c->session->position;
        if (ranges_count_within(&c->common, span->positions) > 0 ||
            (span->positions.begin < seam && seam < span->positions.end))
            return span;
    }
    return NULL;
}

static kvk_status compare_spans(const comparison *c)
{
    const kvk_span *stored = NULL;
    size_t count = 0;
    TRY(kvk_read_spans(c->session, &stored, &count));
    for (size_t i = 0, j = 0;;) {
        const kvk_span *a = next_shared(c, stored, count, &i);
        const kvk_span *b = next_shared(c, c->file->cache.spans, c->file->cache.span_count, &j);
        if (!a && !b)
            return KVK_OK;
        if (!a || !b || memcmp(a, b, sizeof *a) != 0)
            return FAIL(
                KVK_CONFLICT, "their spans differ at position %" PRId64,
                min64(a ? a->positions.begin : INT64_MAX, b ? b->positions.begin : INT64_MAX));
    }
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
    for (kvk_range run = {0}; ranges_next_run(&c->common, step, &run);) {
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
    kvk_ranges stored, both;
    TRY(kvk_held(c->session, layer->number, &stored));
    TRY(intersect(&stored, &in_file, &both));
    int64_t step = (int64_t)(c->room / kvf_layer_bytes(layer));
    for (kvk_range run = {0}; ranges_next_run(&both, step, &run);)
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
    TRY(compare_spans(c));
    if (session->has_ids)
        TRY(compare_digests(c));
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
    TRY(intersect(&session->history.kept, &file->cache.history.kept, &c.common));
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
