/* Whether the shorter of two sessions is a prefix of the longer, once their pieces are compared. */
#include "remote/sync.h"

#include "base/tokens.h"

#include <stdio.h>

typedef struct findings {
    int64_t tokens_differ, rows_differ; /* from about there on */
    bool state_differs;
    bool agrees;     /* something does */
    bool unreadable; /* something could not be compared */
} findings;

static void find_in_piece(const kvr_piece *piece, findings *found)
{
    const kvr_stream *stream = piece->stream;
    found->agrees |= piece->likeness == KVR_SAME;
    found->unreadable |= piece->likeness == KVR_UNCOMPARED &&
                         range_size(kvr_first_held(stream->local, piece->range)) > 0;
    if (piece->likeness != KVR_DIFFERENT)
        return;
    if (stream->kind == KVR_STATE)
        found->state_differs = true;
    else if (stream->kind == KVR_ROWS)
        found->rows_differ = min64(found->rows_differ, piece->range.begin);
    else
        found->tokens_differ = min64(found->tokens_differ, piece->range.begin);
}

static int64_t where_spans_differ(const kvr_sync *job, const kvr_relation *relation)
{
    const kvr_local *local = &job->local;
    return spans_first_difference(
        (span_list){local->spans, local->span_count, &job->remote.manifest.head.history.kept},
        (span_list){relation->spans, relation->span_count, &local->session->history.kept});
}

static kvk_status local_ids(void *context, kvk_range positions, int32_t *ids)
{
    const kvr_local *local = context;
    return kvr_local_column(local, local->manifest.streams[KVR_IDS].columns, positions, ids);
}

typedef struct id_download {
    kvr_sync *job;
    kvk_range held; /* the latest piece */
    int32_t *ids;
} id_download;

static kvk_status remote_ids(void *context, kvk_range positions, int32_t *ids)
{
    id_download *latest = context;
    const kvr_stream *stream = &latest->job->remote.manifest.streams[KVR_IDS];
    for (int64_t position = positions.begin; position < positions.end; position++) {
        if (position >= latest->held.end) {
            const kvr_piece *piece = &stream->pieces[kvr_piece_after(stream, position)];
            TRY(kvr_download(latest->job, &latest->job->call, piece, (uint8_t *)latest->ids));
            latest->held = piece->range;
        }
        *ids++ = latest->ids[position - latest->held.begin];
    }
    return KVK_OK;
}

static kvk_status compare_digests(kvr_sync *job, const kvr_relation *relation, findings *found,
                                  bool *proven)
{
    kvr_manifest *theirs = &job->remote.manifest;
    bool local_behind = job->local.session->history.digest_end < theirs->head.history.digest_end;
    const kvr_manifest *behind = local_behind ? &job->local.manifest : theirs;
    const kvk_history *ahead = local_behind ? &theirs->head.history : &job->local.session->history;
    kvk_history history = behind->head.history;
    if (!behind->head.has_ids || history.digest_end == KVK_UNSET ||
        !kvr_holds_all(&behind->streams[KVR_IDS],
                       (kvk_range){history.digest_end, ahead->digest_end}))
        return KVK_OK;
    id_download download = {.job = job};
    ALLOC(&theirs->memory, download.ids, (size_t)behind->streams[KVR_IDS].chunk);
    const token_side local = {history, job->local.spans, job->local.span_count, local_ids,
                              &job->local};
    const token_side remote = {history, relation->spans, relation->span_count, remote_ids,
                               &download};
    TRY(histories_agree(local_behind ? &local : &remote, ahead, proven));
    if (!*proven)
        found->tokens_differ = 0;
    return KVK_OK;
}

static kvk_status unrelated(kvr_relation *relation, const char *why, int64_t position)
{
    if (position == NO_DIFFERENCE)
        (void)snprintf(relation->why, sizeof relation->why, "%s", why);
    else
        (void)snprintf(relation->why, sizeof relation->why, "%s at or after position %" PRId64, why,
                       position);
    return KVK_OK;
}

/* Two machines seldom compute the same bytes from the same ids. Where a named model says what the
 * ids mean, the longer side has all that the shorter has. At one length, neither is preferred. */
static kvk_status judge(const kvk_session *shorter, const kvk_session *longer, findings found,
                        bool ids_proven, kvr_relation *relation)
{
    if (found.tokens_differ != NO_DIFFERENCE)
        return unrelated(relation, "their tokens differ", found.tokens_differ);
    bool ids_suffice = ids_proven && longer->model.name[0] && shorter->position < longer->position;
    if (found.rows_differ != NO_DIFFERENCE && !ids_suffice)
        return unrelated(relation, "their rows differ", found.rows_differ);
    if (found.state_differs && !ids_suffice)
        return unrelated(relation, "their states differ", NO_DIFFERENCE);
    if (found.unreadable)
        return unrelated(relation, "the remote's objects are too damaged to compare",
                         NO_DIFFERENCE);
    if (!ids_proven &&
        !(found.agrees && keeps_token_before(&longer->history.kept, shorter->position)))
        return unrelated(relation, "they hold too little in common to compare", NO_DIFFERENCE);
    relation->related = true;
    return KVK_OK;
}

static kvk_status load_spans(kvr_sync *job, kvr_relation *relation)
{
    kvr_blob blob;
    kvk_span *spans = NULL;
    TRY(kvr_remote_blob(job, KVR_SPANS, &blob));
    TRY(kvr_decode_spans(blob, &job->remote.manifest.memory, &spans, &relation->span_count));
    relation->spans = spans;
    return KVK_OK;
}

kvk_status kvr_relate(kvr_sync *job, kvr_relation *relation)
{
    *relation = (kvr_relation){0};
    TRY(load_spans(job, relation));
    const kvr_manifest *theirs = &job->remote.manifest;
    const kvk_session *ours = job->local.session;
    if (!job->same_shape)
        return unrelated(relation, "their models, layouts or scopes differ", NO_DIFFERENCE);
    relation->related = ours->position == 0 || theirs->head.position == 0;
    if (relation->related)
        return KVK_OK;
    if (ours->has_ids != theirs->head.has_ids)
        return unrelated(relation, "only one of them has token ids", NO_DIFFERENCE);

    findings found = {.tokens_differ = where_spans_differ(job, relation),
                      .rows_differ = NO_DIFFERENCE};
    for (size_t i = KVR_IDS; i < theirs->stream_count; i++)
        for (size_t j = 0; theirs->streams[i].local && j < theirs->streams[i].piece_count; j++)
            find_in_piece(&theirs->streams[i].pieces[j], &found);
    bool ids_proven = false;
    TRY(compare_digests(job, relation, &found, &ids_proven));
    relation->same_until = min64(min64(found.tokens_differ, found.rows_differ),
                                 min64(ours->position, theirs->head.position));
    TRY(ours->position < theirs->head.position
            ? judge(ours, &theirs->head, found, ids_proven, relation)
            : judge(&theirs->head, ours, found, ids_proven, relation));
    relation->same_past = relation->related || ids_proven;
    return KVK_OK;
}
