#include "session/prefixes.h"

#include "base/ranges.h"
#include "storage/blocks/rows.h"
#include "storage/index/spans.h"

void words_mix_span(uint32_t *words, kvk_range positions, const kvk_span *span)
{
    kvk_range inside = range_overlap(positions, span->positions);
    uint64_t seed[] = {hash_bytes(span, sizeof *span), 0};
    for (int64_t position = inside.begin; position < inside.end; position++) {
        seed[1] = (uint64_t)position;
        words[position - positions.begin] ^= (uint32_t)hash_bytes(seed, sizeof seed);
    }
}

#define IDS_AT_ONCE (64 * TRIE_STEP)

/* Reading checks a whole record, so a long walk takes many ids at a time. */
typedef struct stored_words {
    txn *in;
    const stored_session *session;
    int64_t end; /* of the words that will be wanted */
    kvk_range buffered;
    uint32_t buffer[IDS_AT_ONCE];
} stored_words;

static kvk_status refill(stored_words *from, int64_t begin)
{
    kvk_range positions = {begin, min64(begin + (int64_t)IDS_AT_ONCE, from->end)};
    from->buffered = (kvk_range){0, 0};
    TRY(ids_read(from->in, from->session, positions, from->buffer));
    for (kvk_span span = {{0, begin}, {0}}; span.positions.end < positions.end;) {
        TRY(spans_find(from->in, from->session, span.positions.end, &span));
        if (range_size(span.positions) == 0)
            break;
        words_mix_span(from->buffer, positions, &span);
    }
    from->buffered = positions;
    return KVK_OK;
}

static kvk_status read_stored(void *context, kvk_range positions, uint32_t *words)
{
    stored_words *from = context;
    if (positions.begin < from->buffered.begin || positions.end > from->buffered.end)
        TRY(refill(from, positions.begin));
    memcpy(words, from->buffer + (positions.begin - from->buffered.begin),
           (size_t)range_size(positions) * sizeof *words);
    return KVK_OK;
}

typedef struct offers {
    int64_t reach; /* no position past this is offered */
    int64_t front; /* every position up to this one is */
    int64_t point; /* and this one, beside the checkpoints */
} offers;

static offers offers_of(const stored_session *session)
{
    /* Nothing says that two models with no name are the same. */
    if (!session->extent.has_ids || session->shape.model.name[0] == '\0' ||
        (session->header.flags & SESSION_WITHDRAWN))
        return (offers){0};
    offers offered = {.reach = min64(retention_exact_front(&session->extent), KVK_MAX_MATCH)};
    offered.front = min64(retention_free_front(&session->shape, &session->extent), offered.reach);
    if (offered.front < offered.reach)
        offered.point = retention_nearest_resume(&session->shape, &session->extent,
                                                 &(checkpoint_list){0}, offered.reach + 1);
    offered.point = offered.point > offered.front ? offered.point : 0;
    return offered;
}

int64_t prefixes_reach(const stored_session *session)
{
    return offers_of(session).reach;
}

typedef struct visit {
    kvk_status (*place)(txn *in, const placing *wanted, struct visit *self);
    int64_t unchanged;
    uint64_t terminals;
} visit;

static kvk_status for_each_terminal(txn *in, const stored_session *session, bool checkpoints_too,
                                    visit *each)
{
    offers offered = offers_of(session);
    stored_words words;
    words.in = in;
    words.session = session;
    words.end = offered.reach;
    words.buffered = (kvk_range){0, 0};
    placing wanted = {&session->shape, TRIE_FRONTS,   session->id,
                      session->id,     offered.front, {read_stored, &words}};
    TRY(each->place(in, &wanted, each));
    if (session->shape.state_count == 0 && !shape_slides(&session->shape))
        return KVK_OK;
    wanted.kind = TRIE_POINTS;
    wanted.position = offered.point;
    TRY(each->place(in, &wanted, each));
    /* The session's own mark is up to date by now, and checkpoints' tokens never change. */
    each->unchanged = offered.reach;
    for (size_t i = 0; checkpoints_too && i < session->checkpoints.count; i++) {
        const checkpoint *kept = &session->checkpoints.at[i];
        wanted.owner = kept->owner;
        wanted.position = kept->position <= offered.reach ? kept->position : 0;
        TRY(each->place(in, &wanted, each));
    }
    return KVK_OK;
}

static kvk_status place(txn *in, const placing *wanted, visit *self)
{
    return trie_place(in, wanted, self->unchanged);
}

kvk_status prefixes_update(txn *in, const stored_session *session, int64_t unchanged,
                           bool checkpoints_too)
{
    /* A session loses its ids only in a rewind, and that sets `checkpoints_too`. */
    if (!session->extent.has_ids && !checkpoints_too)
        return KVK_OK;
    return for_each_terminal(in, session, checkpoints_too, &(visit){place, unchanged, 0});
}

static kvk_status check(txn *in, const placing *wanted, visit *self)
{
    self->terminals += wanted->position > 0;
    return trie_check(in, wanted);
}

kvk_status prefixes_check(txn *in, const stored_session *session, uint64_t *terminals)
{
    visit each = {.place = check};
    TRY(for_each_terminal(in, session, true, &each));
    *terminals += each.terminals;
    return KVK_OK;
}
