/* A session's spans. Changes keep the header's sum of them up to date. */
#ifndef KVK_STORAGE_INDEX_SPANS_H
#define KVK_STORAGE_INDEX_SPANS_H

#include "storage/index/header.h"

/* Checks an update's spans against the positions that it adds. */
kvk_status spans_check(const kvk_span *spans, size_t count, kvk_range added);

kvk_status spans_add(txn *in, stored_session *session, const kvk_span *spans, size_t count);

/* Finds the first span that ends after `position`. Its positions are empty if there is none. */
kvk_status spans_find(txn *in, const stored_session *session, int64_t position, kvk_span *found);

/* Removes the spans that overlap `gone` and have no position in `kept`. */
kvk_status spans_evict(txn *in, stored_session *session, kvk_range gone, const kvk_ranges *kept);

/* Removes what lies at or past `position`. A span that is cut short no longer matches its digest,
 * so `after` becomes inexact from its start. */
kvk_status spans_cut(txn *in, stored_session *session, int64_t position, extent *after);

/* There are header.spans.count of them. */
kvk_status spans_load(txn *in, const stored_session *session, arena *memory, kvk_span **spans);

/* Removes the spans from the first damaged one on, and lowers `sound_end` to where it is certain
 * that none is missing. */
kvk_status spans_mend(txn *in, stored_session *session, int64_t *sound_end);

#endif
