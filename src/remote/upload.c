#include "remote/manifest/names.h"
#include "remote/sync.h"

typedef struct upload {
    const kvr_local *local;
    kvr_scrutiny scrutiny;
    kvr_piece **pieces;
    kvr_names published, begun;
    atomic_bool lost;
} upload;

/* A push by prefix borrows pieces, for whose tokens this store may have other bytes. */
static kvk_status put(upload *work, const kvr_call *call, const kvr_piece *piece,
                      const uint8_t *object)
{
    kvr_hash plain = piece->hash;
    bool same = false;
    if (piece->stream->keyed)
        TRY(kvr_hash_of(object, size_of(piece), &plain));
    TRY(kvr_piece_has_hash(piece, plain, &same));
    if (!same) {
        work->lost = true;
        return KVK_OK;
    }
    kvr_key key = kvr_object_key(&piece->hash);
    kvr_request request = {.method = KVR_PUT,
                           .key = key.text,
                           .body = object,
                           .body_size = size_of(piece),
                           .sha256 = plain.bytes};
    kvr_response response;
    TRY(kvr_send(call, request, &response));
    call->traffic->bytes += size_of(piece);
    call->traffic->objects++;
    return KVK_OK;
}

static kvk_status ensure(upload *work, const kvr_call *call, const kvr_piece *piece,
                         uint8_t *buffer)
{
    size_t begun = 0;
    TRY(kvr_names_add(&work->begun, &piece->hash, 1, &begun));
    if (begun)
        return KVK_OK;
    kvr_key key = kvr_object_key(&piece->hash);
    kvr_response response;
    TRY(kvr_send(call, (kvr_request){.method = KVR_HEAD, .key = key.text}, &response));
    if (!response.missing && response.size == size_of(piece)) {
        kvk_status status =
            work->scrutiny == KVR_DOWNLOAD ? kvr_object_get(call, piece, buffer) : KVK_OK;
        if (status != KVK_DAMAGED)
            return status;
    }
    if (!kvr_holds_all(piece->stream, piece->range)) {
        work->lost = true;
        return KVK_OK;
    }
    TRY(kvr_local_object(work->local, piece->stream, piece->range, buffer));
    return put(work, call, piece, buffer);
}

static kvk_status upload_piece(void *context, size_t index, const kvr_call *call, void *buffer)
{
    upload *work = context;
    TRY(ensure(work, call, work->pieces[index], buffer));
    call->traffic->done += size_of(work->pieces[index]);
    return KVK_OK;
}

static kvk_status hash_piece(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)call;
    upload *work = context;
    kvr_piece *piece = work->pieces[index];
    piece->likeness = KVR_SAME;
    return kvr_local_hash(work->local, piece->stream, piece->range, buffer, &piece->hash);
}

static kvk_status hash_new(kvr_sync *job, upload *work)
{
    size_t count = 0, wanted = 0;
    TRY(kvr_all_pieces(&job->local.manifest, &work->pieces, &count));
    for (size_t i = 0; i < count; i++)
        if (work->pieces[i]->likeness != KVR_SAME)
            work->pieces[wanted++] = work->pieces[i];
    return kvr_pool_run(&job->call, wanted, hash_piece, work);
}

/* The manifest that is there protects its own objects, for as long as the claim protects it. */
static kvk_status claim_new(kvr_sync *job, upload *work, size_t count, kvr_claim *claim)
{
    kvr_hash *names = NULL;
    size_t claimed = 0;
    ALLOC(&job->local.manifest.memory, names, count + 1);
    kvr_key key = kvr_session_key(job->session);
    TRY(kvr_claim_name(&key, &names[claimed++]));
    for (size_t i = 0; i < count; i++)
        if (!kvr_names_have(&work->published, &work->pieces[i]->hash))
            names[claimed++] = work->pieces[i]->hash;
    return kvr_claim_for_push(&job->call, names, claimed, claim);
}

static kvk_status upload_all(kvr_sync *job, upload *work, kvr_claim *claim)
{
    size_t count = 0, wanted = 0;
    TRY(hash_new(job, work));
    if (job->remote.readable)
        TRY(kvr_names_add_all(&work->published, &job->remote.manifest));
    TRY(kvr_all_pieces(&job->local.manifest, &work->pieces, &count));
    for (size_t i = 0; i < count; i++) {
        kvr_piece *piece = work->pieces[i];
        if (work->scrutiny == KVR_TRUST && kvr_names_have(&work->published, &piece->hash))
            continue;
        work->pieces[wanted++] = piece;
        job->call.traffic->total += size_of(piece);
    }
    if (!claim->key[0])
        TRY(claim_new(job, work, wanted, claim));
    return kvr_pool_run(&job->call, wanted, upload_piece, work);
}

kvk_status kvr_upload(kvr_sync *job, kvr_scrutiny scrutiny, kvr_claim *claim, bool *lost)
{
    upload work = {.local = &job->local,
                   .scrutiny = scrutiny,
                   .published = KVR_NO_NAMES,
                   .begun = KVR_NO_NAMES};
    kvk_status status = upload_all(job, &work, claim);
    kvr_names_free(&work.published);
    kvr_names_free(&work.begun);
    *lost = work.lost;
    return status;
}
