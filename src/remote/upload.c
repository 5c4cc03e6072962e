#include "remote/manifest/names.h"
#include "remote/sync.h"

/* An object that the session's manifest does not name may be about to be collected. If it is older
 * than this, its date is renewed. */
#define FRESH_MS (INT64_C(5) * 60 * 1000)

typedef struct upload {
    const kvr_local *local;
    kvr_scrutiny scrutiny;
    kvr_piece **pieces;
    kvr_names published, claimed;
    atomic_bool lost;
} upload;

static kvk_status probe(upload *work, const kvr_call *call, const kvr_piece *piece, bool *there)
{
    kvr_key key = kvr_object_key(&piece->hash);
    kvr_response response;
    TRY(kvr_send(call, (kvr_request){.method = KVR_HEAD, .key = key.text}, &response));
    *there = !response.missing && response.size == size_of(piece);
    bool fresh = response.date_ms > 0 && response.date_ms - response.modified_ms < FRESH_MS;
    if (!*there || fresh || kvr_names_have(&work->published, &piece->hash))
        return KVK_OK;
    kvk_status status =
        kvr_send(call, (kvr_request){.method = KVR_TOUCH, .key = key.text}, &response);
    /* Where copying is not allowed, uploading renews the date too. */
    *there = status == KVK_OK && !response.missing;
    return status == KVK_IO ? KVK_OK : status;
}

static kvk_status put(const kvr_call *call, const kvr_piece *piece, const uint8_t *object)
{
    kvr_key key = kvr_object_key(&piece->hash);
    kvr_request request = {.method = KVR_PUT,
                           .key = key.text,
                           .body = object,
                           .body_size = size_of(piece),
                           .sha256 = piece->hash.bytes};
    kvr_response response;
    TRY(kvr_send(call, request, &response));
    call->traffic->bytes += size_of(piece);
    call->traffic->objects++;
    return KVK_OK;
}

static kvk_status ensure(upload *work, const kvr_call *call, const kvr_piece *piece,
                         uint8_t *buffer, bool in_buffer)
{
    size_t claimed = 0;
    TRY(kvr_names_add(&work->claimed, &piece->hash, 1, &claimed));
    if (claimed || (work->scrutiny == KVR_TRUST && kvr_names_have(&work->published, &piece->hash)))
        return KVK_OK;
    bool there = false;
    TRY(probe(work, call, piece, &there));
    if (there && work->scrutiny == KVR_DOWNLOAD) {
        kvk_status status = kvr_object_get(call, piece, buffer);
        if (status != KVK_DAMAGED)
            return status;
        there = in_buffer = false;
    }
    if (there)
        return KVK_OK;
    if (!kvr_holds_all(piece->stream, piece->range)) {
        work->lost = true;
        return KVK_OK;
    }
    if (!in_buffer)
        TRY(kvr_local_object(work->local, piece->stream, piece->range, buffer));
    return put(call, piece, buffer);
}

static kvk_status upload_piece(void *context, size_t index, const kvr_call *call, void *buffer)
{
    upload *work = context;
    kvr_piece *piece = work->pieces[index];
    bool is_new = piece->likeness != KVR_SAME;
    if (is_new)
        TRY(kvr_local_hash(work->local, piece->stream, piece->range, buffer, &piece->hash));
    piece->likeness = KVR_SAME;
    TRY(ensure(work, call, piece, buffer, is_new));
    call->traffic->done += size_of(piece);
    return KVK_OK;
}

static kvk_status upload_all(kvr_sync *job, upload *work)
{
    size_t count = 0, wanted = 0;
    if (job->remote.readable)
        TRY(kvr_names_add_all(&work->published, &job->remote.manifest));
    TRY(kvr_all_pieces(&job->local.manifest, &work->pieces, &count));
    for (size_t i = 0; i < count; i++) {
        kvr_piece *piece = work->pieces[i];
        if (work->scrutiny == KVR_TRUST && piece->likeness == KVR_SAME &&
            kvr_names_have(&work->published, &piece->hash))
            continue;
        work->pieces[wanted++] = piece;
        job->call.traffic->total += size_of(piece);
    }
    return kvr_pool_run(&job->call, wanted, upload_piece, work);
}

kvk_status kvr_upload(kvr_sync *job, kvr_scrutiny scrutiny, bool *lost)
{
    upload work = {.local = &job->local,
                   .scrutiny = scrutiny,
                   .published = KVR_NO_NAMES,
                   .claimed = KVR_NO_NAMES};
    kvk_status status = upload_all(job, &work);
    kvr_names_free(&work.published);
    kvr_names_free(&work.claimed);
    *lost = work.lost;
    return status;
}
