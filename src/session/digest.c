#include "session/digest.h"

#include "base/ranges.h"
#include "storage/blocks/rows.h"
#include "storage/index/spans.h"

#define IDS_AT_ONCE 1024

static int64_t last_gap_end(const extent *at)
{
    return at->has_ids && at->kept.count > 0 ? at->kept.at[at->kept.count - 1].begin : 0;
}

static void digest_reset(header_fields *header, int64_t end)
{
    header->digest_end = end;
    memset(header->digest, 0, sizeof header->digest);
}

void digest_rewind(stored_session *session)
{
    /* A chain cannot go back, except to its start. */
    int64_t end = last_gap_end(&session->extent);
    if (end != session->header.digest_end)
        digest_reset(&session->header, end == 0 ? 0 : KVK_UNSET);
}

static kvk_status take_ids(txn *in, stored_session *session, const int32_t *ids, int64_t count)
{
    header_fields *header = &session->header;
    kvk_span span;
    TRY(spans_find(in, session, header->digest_end, &span));
    for (int64_t i = 0; i < count; i++, header->digest_end++) {
        bool spanned = range_size(span.positions) > 0;
        if (spanned && span.positions.end == header->digest_end)
            TRY(spans_find(in, session, header->digest_end, &span));
        bool starts = range_size(span.positions) > 0 && span.positions.begin == header->digest_end;
        digest_extend(header->digest, ids[i], starts ? &span : NULL);
    }
    return KVK_OK;
}

static kvk_status take_stored_ids(txn *in, stored_session *session, int64_t end)
{
    while (session->header.digest_end < end) {
        int32_t ids[IDS_AT_ONCE];
        kvk_range wanted = {session->header.digest_end,
                            min64(session->header.digest_end + IDS_AT_ONCE, end)};
        TRY(ids_read(in, session, wanted, ids));
        TRY(take_ids(in, session, ids, range_size(wanted)));
    }
    return KVK_OK;
}

kvk_status digest_advance(txn *in, stored_session *session, const extent *after,
                          const kvk_update *update)
{
    header_fields *header = &session->header;
    int64_t end = last_gap_end(after);
    int64_t stored_end = session->extent.position;
    if (end == header->digest_end)
        return KVK_OK;
    if (update->history) {
        bool fits = update->history->digest_end == end;
        digest_reset(header, fits ? end : KVK_UNSET);
        if (fits)
            memcpy(header->digest, update->history->digest, sizeof header->digest);
        return KVK_OK;
    }
    if (header->digest_end == KVK_UNSET)
        return KVK_OK;
    TRY(take_stored_ids(in, session, min64(end, stored_end)));
    return end > stored_end ? take_ids(in, session, update->ids, end - stored_end) : KVK_OK;
}
