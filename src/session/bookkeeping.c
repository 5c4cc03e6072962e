#include "session/verify.h"

#include "session/census.h"
#include "storage/block.h"

static kvk_status total_check(verifier *work, const char *what, uint64_t recorded, uint64_t found)
{
    if (recorded == found)
        return KVK_OK;
    return verifier_note(work, NULL,
                         FAIL(KVK_DAMAGED,
                              "the store counts %" PRIu64 " %s, but has %" PRIu64 "; repair it",
                              recorded, what, found));
}

static kvk_status references_check(verifier *work, const id_list *blocks)
{
    for (size_t i = 0; i < blocks->count;) {
        uint64_t recorded = 0;
        size_t found = ids_count(blocks, blocks->at[i]);
        TRY(block_references(work->in, blocks->at[i], &recorded));
        TRY(total_check(work, "references to a block", recorded, found));
        i += found;
    }
    return KVK_OK;
}

static kvk_status records_check(verifier *work, const census *taken)
{
    const key own = key_store();
    uint64_t bytes = 0;
    uint64_t strays = 0;
    for (table which = 0; which < TABLE_COUNT; which++) {
        key all = key_empty(which);
        scan at;
        TRY(scan_begin(work->in, &at, &all));
        while (at.value.data) {
            if (!keys_equal(&at.key, &own)) {
                bytes += at.key.size + at.value.size;
                strays += !census_owns(taken, &at);
            }
            TRY(scan_next(work->in, &at));
        }
    }
    if (strays > 0)
        TRY(verifier_note(work, NULL,
                          FAIL(KVK_DAMAGED,
                               "the store has records that belong to no session (%" PRIu64
                               "); repair it",
                               strays)));
    return total_check(work, "live bytes", work->in->totals.live_bytes, bytes);
}

static bool ids_were_given_out(const id_list *ids, const totals *sums)
{
    return ids_below(ids, sums->next_id) == ids->count;
}

static kvk_status census_check(verifier *work, const census *taken)
{
    const totals *sums = &work->in->totals;
    if (!ids_were_given_out(&taken->sessions, sums) || !ids_were_given_out(&taken->blocks, sums))
        TRY(verifier_note(work, NULL,
                          FAIL(KVK_DAMAGED, "the store's counter of ids is behind; repair it")));
    TRY(total_check(work, "sessions", sums->sessions, taken->sessions.count));
    TRY(total_check(work, "appends in progress", sums->stages, taken->stage_bounds.count / 2));
    TRY(references_check(work, &taken->blocks));
    return records_check(work, taken);
}

kvk_status verify_bookkeeping(verifier *work)
{
    census taken;
    kvk_status status = census_take(work->in, &taken);
    if (status == KVK_OK)
        status = census_check(work, &taken);
    census_free(&taken);
    return status;
}
