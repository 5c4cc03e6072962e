#include "session/reuse/agree.h"

#include "base/ranges.h"
#include "base/tokens.h"
#include "storage/blocks/rows.h"
#include "storage/index/spans.h"

#define IDS_AT_ONCE 4096

static kvk_status ids_agree(txn *in, const stored_session *session, const kvk_prompt *prompt,
                            kvk_range *range)
{
    for (int64_t begin = range->begin; begin < range->end; begin += IDS_AT_ONCE) {
        int32_t ids[IDS_AT_ONCE];
        kvk_range next = {begin, min64(begin + IDS_AT_ONCE, range->end)};
        TRY(ids_read(in, session, next, ids));
        for (int64_t position = begin; position < min64(next.end, range->end); position++)
            if (ids[position - begin] != prompt->ids[position])
                range->end = position;
    }
    return KVK_OK;
}

static bool digest_agrees(const stored_session *session, const kvk_prompt *prompt, int64_t end)
{
    kvk_history history = {0};
    if (session->header.digest_end != end || end > prompt->count)
        return false;
    kvk_history_extend(&history, prompt->ids, (size_t)end, prompt->spans, prompt->span_count);
    return memcmp(history.digest, session->header.digest, KVK_DIGEST_BYTES) == 0;
}

static kvk_status agree_with(txn *in, const stored_session *session, const kvk_prompt *prompt,
                             int64_t *position, arena *memory)
{
    const kvk_ranges *kept = &session->extent.kept;
    kvk_span *spans = NULL;
    int64_t limit = min64(*position, session->extent.position);
    *position = 0;
    if (!session->extent.has_ids || kept->count == 0)
        return KVK_OK;
    /* All of the spans are read, since only their sum shows that none is missing. */
    TRY(spans_load(in, session, memory, &spans));
    kvk_range range = {0, kept->at[0].begin == 0 ? min64(kept->at[0].end, limit) : 0};
    int64_t last = kept->at[kept->count - 1].begin;
    if (last > 0 && limit > range.end && digest_agrees(session, prompt, last))
        range = (kvk_range){min64(last, limit), limit};
    if (range_size(range) > 0) {
        const kvk_ranges within = {1, {range}};
        int64_t differ =
            spans_first_difference((span_list){spans, session->header.spans.count, &within},
                                   (span_list){prompt->spans, prompt->span_count, &within});
        range.end = max64(min64(range.end, differ), range.begin);
        TRY(ids_agree(in, session, prompt, &range));
    }
    *position = range.end;
    return KVK_OK;
}

kvk_status agree_up_to(txn *in, const stored_session *session, const kvk_prompt *prompt,
                       int64_t *position)
{
    arena memory = {0};
    kvk_status status = agree_with(in, session, prompt, position, &memory);
    arena_free(&memory);
    return status;
}
