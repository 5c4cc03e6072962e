/* Choosing the pieces of a push. A chunk that is held whole is one piece. Any other keeps the
 * pieces that the remote has, and gains one for what they lack, until there are too many. */
#include "remote/sync.h"

enum {
    MAX_PIECES_PER_CHUNK = 16
};

typedef struct cutter {
    kvr_stream *own;
    const kvr_stream *old; /* the remote's; it may have no pieces */
    kvr_piece *out;        /* NULL only counts them */
    size_t count;
} cutter;

static void add(cutter *to, kvk_range range, const kvr_piece *old)
{
    if (to->out) {
        to->out[to->count] = (kvr_piece){.range = range, .stream = to->own};
        if (old) {
            to->out[to->count].hash = old->hash;
            to->out[to->count].likeness = KVR_SAME;
        }
    }
    to->count++;
}

static void add_new(cutter *to, kvk_range within)
{
    for (kvk_range run; range_size(run = kvr_first_held(to->own, within)) > 0;
         within.begin = run.end)
        add(to, run, NULL);
}

/* A piece that reaches past the end has tokens that a rewind took. */
static bool still_serves(const cutter *by, const kvr_piece *old)
{
    return old->likeness == KVR_SAME &&
           old->range.end <= by->own->held[by->own->held_count - 1].end;
}

/* A push by prefix keeps windows that only the remote has, and could not send those again. */
static bool can_resend(const kvr_stream *own)
{
    return !(own->keyed && own->columns->layer && own->columns->layer->sliding);
}

static void add_with_old(cutter *to, kvk_range chunk)
{
    const kvr_stream *old = to->old;
    bool whole = can_resend(to->own) && kvr_holds_all(to->own, chunk);
    int64_t at = chunk.begin;
    for (size_t i = kvr_piece_after(old, at);
         i < old->piece_count && old->pieces[i].range.begin < chunk.end; i++) {
        const kvr_piece *piece = &old->pieces[i];
        if (!still_serves(to, piece) || (whole && range_size(piece->range) < range_size(chunk)))
            continue;
        add_new(to, (kvk_range){at, piece->range.begin});
        add(to, piece->range, piece);
        at = piece->range.end;
    }
    add_new(to, (kvk_range){at, chunk.end});
}

static void add_chunk(cutter *to, kvk_range chunk)
{
    cutter reusing = {to->own, to->old, NULL, 0}, afresh = reusing;
    add_with_old(&reusing, chunk);
    add_new(&afresh, chunk);
    if (!can_resend(to->own) || reusing.count < afresh.count + MAX_PIECES_PER_CHUNK)
        add_with_old(to, chunk);
    else
        add_new(to, chunk);
}

static void add_all(cutter *to)
{
    int64_t size = to->own->chunk;
    for (int64_t at = 0; to->count <= KVK_MAX_OBJECTS; at += size) {
        kvk_range next = kvr_first_held(to->own, (kvk_range){at, INT64_MAX});
        if (range_size(next) == 0)
            return;
        at = next.begin / size * size;
        add_chunk(to, (kvk_range){at, at + size});
    }
}

static const kvr_stream *old_stream(const kvr_manifest *theirs, const kvr_stream *own)
{
    static const kvr_stream none;
    for (size_t i = 0; i < theirs->stream_count; i++)
        if (theirs->streams[i].local == own)
            return &theirs->streams[i];
    return &none;
}

kvk_status kvr_cut(kvr_sync *job)
{
    kvr_manifest *ours = &job->local.manifest;
    size_t total = ours->streams[KVR_METADATA].piece_count + ours->streams[KVR_SPANS].piece_count;
    for (size_t i = KVR_IDS; i < ours->stream_count; i++) {
        kvr_stream *own = &ours->streams[i];
        cutter counting = {own, old_stream(&job->remote.manifest, own), NULL, 0};
        add_all(&counting);
        if ((total += counting.count) > KVK_MAX_OBJECTS)
            return FAIL(KVK_LIMIT, "it is past the limit of %d objects; trim it", KVK_MAX_OBJECTS);
        ALLOC(&ours->memory, own->pieces, counting.count);
        own->piece_count = counting.count;
        add_all(&(cutter){own, counting.old, own->pieces, 0});
    }
    return KVK_OK;
}
