#include "storage/index/spans.h"

#include "base/arguments.h"
#include "base/ranges.h"

kvk_status spans_check(const kvk_span *spans, size_t count, kvk_range added)
{
    if (count > KVK_MAX_SPANS)
        return FAIL(KVK_LIMIT, "%zu spans are past the limit of %d", count, KVK_MAX_SPANS);
    int64_t earliest = added.begin;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(spans);
        kvk_range span = spans[i].positions;
        if (span.begin < earliest || span.end <= span.begin || span.end > added.end)
            return FAIL(KVK_INVALID,
                        "span %zu is %" PRId64 ":%" PRId64 ", but spans must ascend, be apart and "
                        "not empty, and lie within the new positions, %s",
                        i, span.begin, span.end, range_describe(added).text);
        earliest = span.end;
    }
    return KVK_OK;
}

static key span_key(const stored_session *session, const kvk_span *span)
{
    return key_span(session->id, span->positions.end - 1);
}

kvk_status spans_add(txn *in, stored_session *session, const kvk_span *spans, size_t count)
{
    for (const kvk_span *span = spans; count > 0; count--, span++) {
        key name = span_key(session, span);
        record_sum_add(&session->header.spans, sizeof *span, seal_for(&name, span, sizeof *span));
        TRY(table_put_sealed(in, &name, span, sizeof *span));
    }
    return KVK_OK;
}

static kvk_status span_remove(txn *in, stored_session *session, const kvk_span *span)
{
    key name = span_key(session, span);
    if (session->header.spans.count == 0)
        return FAIL_DAMAGED("the record of its spans");
    record_sum_remove(&session->header.spans, sizeof *span, seal_for(&name, span, sizeof *span));
    return table_delete(in, &name);
}

kvk_status spans_find(txn *in, const stored_session *session, int64_t position, kvk_span *found)
{
    *found = (kvk_span){0};
    if (session->header.spans.count == 0)
        return KVK_OK;
    key from = key_span(session->id, position);
    scan at;
    TRY(scan_seek(in, &at, &from, KEY_ID_END));
    if (at.value.data &&
        (!unseal_into(&at.key, at.value, found, sizeof *found) || found->positions.begin < 0 ||
         found->positions.end <= max64(found->positions.begin, position) ||
         key_number(&at.key, KEY_ID_END) != (uint64_t)found->positions.end - 1))
        return FAIL_DAMAGED("the record of its spans");
    return KVK_OK;
}

kvk_status spans_evict(txn *in, stored_session *session, kvk_range gone, const kvk_ranges *kept)
{
    for (kvk_span span; range_size(gone) > 0; gone.begin = span.positions.end) {
        TRY(spans_find(in, session, gone.begin, &span));
        if (range_size(range_overlap(span.positions, gone)) == 0)
            break;
        if (!ranges_touch(kept, span.positions))
            TRY(span_remove(in, session, &span));
    }
    return KVK_OK;
}

kvk_status spans_cut(txn *in, stored_session *session, int64_t position, extent *after)
{
    for (;;) {
        kvk_span span;
        TRY(spans_find(in, session, position, &span));
        if (range_size(span.positions) == 0)
            return KVK_OK;
        TRY(span_remove(in, session, &span));
        if (span.positions.begin < position) {
            span.positions.end = position;
            retention_mark_inexact(after, span.positions.begin);
            TRY(spans_add(in, session, &span, 1));
        }
    }
}

kvk_status spans_load(txn *in, const stored_session *session, arena *memory, kvk_span **spans)
{
    kvk_span *found = NULL;
    ALLOC(memory, found, session->header.spans.count);
    record_sum seen = {0};
    for (int64_t position = 0; seen.count < session->header.spans.count;) {
        kvk_span *span = &found[seen.count];
        TRY(spans_find(in, session, position, span));
        if (range_size(span->positions) == 0)
            break;
        key name = span_key(session, span);
        record_sum_add(&seen, sizeof *span, seal_for(&name, span, sizeof *span));
        position = span->positions.end;
    }
    if (!record_sums_equal(&seen, &session->header.spans))
        return FAIL_DAMAGED("the record of its spans");
    *spans = found;
    return KVK_OK;
}

kvk_status spans_mend(txn *in, stored_session *session, int64_t *sound_end)
{
    key prefix = key_id(KIND_SPAN, session->id);
    record_sum seen = {0};
    uint64_t records = 0;
    int64_t end = 0;
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (; at.value.data; records++) {
        kvk_span span;
        if (seen.count == records && unseal_into(&at.key, at.value, &span, sizeof span)) {
            record_sum_add(&seen, sizeof span, seal_for(&at.key, &span, sizeof span));
            end = span.positions.end;
        } else {
            TRY(table_delete(in, &at.key));
        }
        TRY(scan_next(in, &at));
    }
    /* A span that is missing or outdated could have been anywhere. */
    bool located = records == session->header.spans.count && seen.count < records;
    *sound_end = min64(*sound_end, located ? max64(end, 0) : 0);
    session->header.spans = located ? seen : (record_sum){0};
    return located ? KVK_OK : table_delete_prefix(in, &prefix);
}
