#include "session/space/evict.h"

#include "base/ranges.h"
#include "session/lifetime.h"
#include "session/write/plan.h"
#include "storage/blocks/lane.h"
#include "storage/env/ghosts.h"
#include "storage/index/spans.h"

typedef struct drop {
    struct drop *next;
    const char *name;
    uint64_t bytes;
} drop;

void drops_report(drop_log *log, const kvk_drops *to)
{
    for (const drop *at = log->first; at && to && to->report; at = at->next)
        to->report(to->context, at->name, at->bytes);
    *log = (drop_log){0};
}

static kvk_status note_drop(void *context, const char *name, uint64_t bytes)
{
    const eviction *work = context;
    drop *added = NULL;
    ALLOC(work->memory, added, 1);
    TRY(arena_text(work->memory, name, strlen(name), &added->name));
    added->bytes = bytes;
    *(work->log->last ? &work->log->last->next : &work->log->first) = added;
    work->log->last = added;
    work->log->count++;
    return KVK_OK;
}

kvk_status eviction_next(txn *in, eviction *work, bool named_too, victim *found)
{
    if (!work->search) {
        ALLOC(work->memory, work->search, 1);
        TRY(victims_begin(in, work->kept, work->search));
    }
    return victims_next(in, work->search, named_too, found);
}

/* Rows go only with their whole record, so a cut inside one would lose more than it frees. */
static kvk_status round_to_record(txn *in, const stored_session *session, int64_t *position)
{
    const session_lane *lane = &session->shape.lanes[LANE_FIRST_LAYERS];
    if (*position <= 0 || session->shape.lane_count == LANE_FIRST_LAYERS || lane_forgets(lane))
        return KVK_OK;
    lane_place place = {.in = in, .session = session, .lane = lane};
    kvk_range wanted = {*position, *position + 1};
    block_record found;
    TRY(lane_find_entry(&place, wanted, lane->layers));
    TRY(lane_find_record(&place, wanted, lane->layers, &found));
    *position = max64(found.rows.begin + place.entry.origin, place.entry.positions.begin);
    return KVK_OK;
}

/* The highest position at least so many tokens back that other prompts could still reuse, or 0. */
static kvk_status find_new_end(txn *in, const stored_session *session, int64_t tokens, int64_t *end)
{
    int64_t limit =
        min64(session->extent.position - tokens, retention_exact_front(&session->extent));
    if (limit < retention_exact_front(&session->extent))
        TRY(round_to_record(in, session, &limit));
    for (*end = 0; limit > 0 && session->extent.has_ids;) {
        int64_t position = retention_nearest_resume(&session->shape, &session->extent,
                                                    &session->checkpoints, limit + 1);
        kvk_span next;
        TRY(spans_find(in, session, position, &next));
        limit = range_size(next.positions) > 0 ? min64(next.positions.begin, position) : position;
        if (limit == position) {
            *end = position;
            break;
        }
    }
    return KVK_OK;
}

static kvk_status start_from(txn *in, void *session, update_plan *plan)
{
    (void)in;
    plan->session = *(const stored_session *)session;
    return KVK_OK;
}

/* Shared rows stay, so after a cut that frees little the next is twice as long. */
static kvk_status shorten(txn *in, eviction *work, uint64_t id, uint64_t bytes, arena *memory,
                          bool *done)
{
    stored_session session = {.id = id};
    TRY(session_load_all(in, memory, &session));
    int64_t position = session.extent.position;
    uint64_t per_token =
        retention_bytes(&session.shape, &session.extent) / (uint64_t)max64(position, 1);
    int64_t tokens = max64((int64_t)(bytes / (per_token + 1)) + 1,
                           work->shortened == id ? 2 * work->shortened_by : 0);
    kvk_update rewind = kvk_update_init(NULL);
    TRY(find_new_end(in, &session, tokens, &rewind.rewind_to));
    rewind.rewind_to = max64(rewind.rewind_to, id == work->origin ? work->origin_tokens : 0);
    if (rewind.rewind_to == 0)
        return KVK_OK;
    update_plan plan;
    uint64_t before = in->totals.live_bytes;
    TRY(plan_make(in, &rewind, (operation){.start = start_from, .context = &session}, memory,
                  &plan));
    TRY(plan_apply(in, &plan));
    in->totals.counters.shortenings += work->shortened != id;
    work->shortened = id;
    bool little = excess(before, in->totals.live_bytes) < per_token * (uint64_t)tokens / 2;
    work->shortened_by = little ? tokens : 0;
    /* This was no use of it, and the ghost now stands for its prompt. */
    header_fields *header = &plan.session.header;
    last_use use = use_of(header);
    use.fingerprint = 0;
    use_set(header, use);
    header->used = session.header.used;
    header->used_ms = session.header.used_ms;
    *done = true;
    return session_file(in, &plan.session);
}

static kvk_status shorten_or_delete(txn *in, eviction *work, const victim *chosen, uint64_t bytes)
{
    const stored_session *session = &chosen->session;
    bool must_stay = session->id == work->origin;
    if (must_stay || ((session->header.flags & SESSION_UNNAMED) && bytes < in->totals.live_bytes)) {
        arena memory = {0};
        bool done = false;
        kvk_status status = shorten(in, work, session->id, bytes, &memory, &done);
        arena_free(&memory);
        if (done || must_stay || (status != KVK_OK && status != KVK_DAMAGED))
            return status;
    }
    int64_t before = work->log->count;
    const deletion how = {note_drop, work, work->kept.ids, work->kept.count + (work->origin != 0)};
    TRY(session_delete_with(in, chosen->filed.name, &how));
    in->totals.counters.evictions += (uint64_t)(work->log->count - before);
    return KVK_OK;
}

kvk_status evict(txn *in, eviction *work, const victim *chosen, uint64_t bytes)
{
    const stored_session *session = &chosen->session;
    last_use use = use_of(&session->header);
    ghost left = {use.fingerprint, use.kind, session->extent.position, session->header.used};
    if (use.fingerprint != 0 && !work->rehearsal)
        TRY(ghosts_add(&in->env->ghosts, left));
    uint64_t before = in->totals.live_bytes;
    TRY(shorten_or_delete(in, work, chosen, bytes));
    in->totals.counters.evicted_bytes += excess(before, in->totals.live_bytes);
    return KVK_OK;
}
