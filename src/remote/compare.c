/* Comparing the remote's pieces with the local session, downloading as few as possible. */
#include "base/fields.h"
#include "remote/sync.h"

#include <stdlib.h>

typedef struct comparison {
    const kvr_sync *job;
    kvr_piece **pieces;
    kvr_blob blob;
} comparison;

kvk_status kvr_download(const kvr_sync *job, const kvr_call *call, const kvr_piece *piece,
                        uint8_t *buffer)
{
    return job->spool ? kvr_spool_fill(job->spool, call, piece, buffer)
                      : kvr_object_get(call, piece, buffer);
}

static kvk_status compare_run(const kvr_local *local, kvr_piece *piece, kvk_range run,
                              const uint8_t *object, uint8_t *rows)
{
    const kvr_stream *own = piece->stream->local;
    for (size_t i = 0; i < own->column_count && piece->likeness == KVR_SAME; i++) {
        const kvr_column *column = &own->columns[i];
        TRY(kvr_local_column(local, column, run, rows));
        if (memcmp(rows, object + offset_in(piece, column, run.begin),
                   (size_t)range_size(run) * column->bytes) != 0)
            piece->likeness = KVR_DIFFERENT;
    }
    return KVK_OK;
}

static kvk_status compare_part(const kvr_sync *job, const kvr_call *call, kvr_piece *piece,
                               uint8_t *object)
{
    kvk_status status = kvr_download(job, call, piece, object);
    /* A push does without the piece, and so mends the remote. */
    if (status != KVK_OK)
        return status == KVK_DAMAGED && !job->spool ? KVK_OK : status;
    uint8_t *rows = malloc(size_of(piece));
    if (!rows)
        return FAIL_MEMORY();
    piece->likeness = KVR_SAME;
    for (kvk_range rest = piece->range; status == KVK_OK && range_size(rest) > 0;) {
        kvk_range run = kvr_first_held(piece->stream->local, rest);
        if (range_size(run) > 0)
            status = compare_run(&job->local, piece, run, object, rows);
        rest.begin = run.end;
    }
    free(rows);
    return status;
}

static kvk_status compare_piece(void *context, size_t index, const kvr_call *call, void *buffer)
{
    const comparison *work = context;
    kvr_piece *piece = work->pieces[index];
    if (!kvr_holds_all(piece->stream->local, piece->range))
        return compare_part(work->job, call, piece, buffer);
    kvr_hash hash;
    TRY(kvr_local_hash(&work->job->local, piece->stream->local, piece->range, buffer, &hash));
    bool same = false;
    TRY(kvr_piece_has_hash(piece, hash, &same));
    piece->likeness = same ? KVR_SAME : KVR_DIFFERENT;
    return KVK_OK;
}

static bool has_piece(const kvr_stream *stream, const kvr_piece *piece)
{
    size_t i = kvr_piece_after(stream, piece->range.begin);
    return i < stream->piece_count && same_hash(&stream->pieces[i].hash, &piece->hash) &&
           memcmp(&stream->pieces[i].range, &piece->range, sizeof piece->range) == 0;
}

/* Whether the note shows that the local session still has the piece. State is replaced within an
 * epoch, and so is a checkpoint at the session's end. */
static bool is_noted(const kvr_sync *job, const kvr_piece *piece)
{
    const kvr_manifest *noted = &job->last_sync.manifest;
    const kvr_stream *own = piece->stream->local;
    if (!job->last_sync.grown)
        return false;
    if (own->kind != KVR_STATE)
        return has_piece(&noted->streams[own - job->local.manifest.streams], piece);
    if (!job->last_sync.unchanged && (own->view == 0 || own->taken_at >= noted->head.position))
        return false;
    for (size_t i = noted->first_state; i < noted->stream_count; i++)
        if (noted->streams[i].taken_at == own->taken_at &&
            (noted->streams[i].view == 0) == (own->view == 0))
            return has_piece(&noted->streams[i], piece);
    return false;
}

/* Rows that no probe vouches for must not come to stand under one. */
static bool has_probe(const kvk_model *model)
{
    return kvf_field_text(model->notes, model->note_count, KVK_PROBE_NOTE)[0] != '\0';
}

kvk_status kvr_compare(kvr_sync *job)
{
    const kvk_session *session = job->local.session;
    kvr_manifest *theirs = &job->remote.manifest;
    job->same_shape = session && job->remote.readable &&
                      strcmp(session->scope, theirs->head.scope) == 0 &&
                      has_probe(&session->model) == has_probe(&theirs->head.model) &&
                      kvk_check(session, &theirs->head.model, &theirs->head.layout) == KVK_OK;
    if (!job->same_shape)
        return KVK_OK;
    for (size_t i = KVR_IDS; i < theirs->stream_count; i++)
        theirs->streams[i].local = kvr_local_counterpart(&job->local, theirs, i);

    comparison work = {.job = job};
    size_t count = 0, doubtful = 0;
    TRY(kvr_all_pieces(theirs, &work.pieces, &count));
    for (size_t i = 0; i < count; i++) {
        kvr_piece *piece = work.pieces[i];
        const kvr_stream *own = piece->stream->local;
        if (!own || range_size(kvr_first_held(own, piece->range)) == 0)
            continue;
        if (is_noted(job, piece))
            piece->likeness = KVR_SAME;
        else
            work.pieces[doubtful++] = piece;
    }
    return kvr_pool_run(&job->call, doubtful, compare_piece, &work);
}

static kvk_status load_piece(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    const comparison *work = context;
    const kvr_piece *piece = work->pieces[index];
    return kvr_download(work->job, call, piece, work->blob.bytes + piece->range.begin);
}

static bool copy_piece(const kvr_local *from, const kvr_piece *piece, uint8_t *blob)
{
    const kvr_stream *own = &from->manifest.streams[piece->stream->kind];
    for (const kvr_piece *at = own->pieces; at < own->pieces + own->piece_count; at++) {
        if (same_hash(&at->hash, &piece->hash) && size_of(at) == size_of(piece)) {
            memcpy(blob + piece->range.begin, from->blobs[own->kind].bytes + at->range.begin,
                   size_of(at));
            return true;
        }
    }
    return false;
}

kvk_status kvr_remote_blob(kvr_sync *job, kvr_kind kind, kvr_blob *blob)
{
    kvr_manifest *theirs = &job->remote.manifest;
    const kvr_stream *stream = &theirs->streams[kind];
    blob->size = blob_size(stream);
    ALLOC(&theirs->memory, blob->bytes, blob->size);
    comparison work = {job, arena_alloc(&theirs->memory, stream->piece_count, sizeof(void *)),
                       *blob};
    if (!work.pieces)
        return FAIL_MEMORY();
    size_t lacking = 0;
    for (size_t i = 0; i < stream->piece_count; i++)
        if (!job->local.session || !copy_piece(&job->local, &stream->pieces[i], blob->bytes))
            work.pieces[lacking++] = &stream->pieces[i];
    return kvr_pool_run(&job->call, lacking, load_piece, &work);
}
