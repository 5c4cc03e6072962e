#include "session/check/bookkeeping.h"
#include "session/check/verify.h"

#include "base/ranges.h"
#include "session/check/derived.h"
#include "storage/blocks/block.h"
#include "storage/index/census.h"
#include "storage/index/links.h"

static kvk_status total_check(verifier *work, const char *what, uint64_t recorded, uint64_t found)
{
    if (recorded == found)
        return KVK_OK;
    return verifier_note(work, NULL,
                         FAIL(KVK_DAMAGED,
                              "the store counts %" PRIu64 " %s, but has %" PRIu64 "; repair it",
                              recorded, what, found));
}

static kvk_status references_check(verifier *work, const census *taken)
{
    const id_list *blocks = &taken->blocks;
    for (size_t i = 0; i < blocks->count;) {
        uint64_t recorded = 0;
        size_t found = ids_count(blocks, blocks->at[i]);
        TRY(block_references(work->in, blocks->at[i], &recorded));
        TRY(total_check(work, "references to a block", recorded, found));
        if (recorded == found)
            TRY(references_check_ends(work->in, blocks->at[i], &taken->ends));
        i += found;
    }
    return KVK_OK;
}

static kvk_status records_check(verifier *work, const census *taken)
{
    uint64_t bytes = 0;
    uint64_t strays = 0;
    TRY(census_weigh(work->in, taken, false, &bytes, &strays));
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
    TRY(total_check(work, "staged bytes", sums->staged_bytes, taken->staged_bytes));
    TRY(references_check(work, taken));
    TRY(records_check(work, taken));
    return work->problems == 0 ? derived_check(work->in) : KVK_OK;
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

static kvk_status references_rebuild(txn *in, const census *taken)
{
    const id_list *blocks = &taken->blocks;
    for (size_t i = 0; i < blocks->count;) {
        uint64_t recorded = 0;
        size_t found = ids_count(blocks, blocks->at[i]);
        kvk_status status = block_references(in, blocks->at[i], &recorded);
        if (status == KVK_OK)
            status = recorded == found ? references_check_ends(in, blocks->at[i], &taken->ends)
                                       : KVK_DAMAGED;
        TRY(status == KVK_DAMAGED ? references_reset(in, blocks->at[i], found) : status);
        i += found;
    }
    return KVK_OK;
}

static uint64_t id_after(const id_list *sorted, uint64_t at_least)
{
    uint64_t after = sorted->count > 0 ? sorted->at[sorted->count - 1] + 1 : 0;
    return after > at_least ? after : at_least;
}

static kvk_status totals_rebuild(txn *in, const census *taken)
{
    totals sums = in->totals;
    uint64_t strays = 0;
    TRY(census_weigh(in, taken, true, &sums.live_bytes, &strays));
    sums.sessions = taken->sessions.count;
    sums.stages = taken->stage_bounds.count / 2;
    sums.staged_bytes = taken->staged_bytes;
    sums.next_id = id_after(&taken->checkpoints, sums.next_id);
    sums.next_id = id_after(&taken->sessions, id_after(&taken->blocks, sums.next_id));
    for (size_t i = 0; i < taken->sessions.count; i++) {
        stored_session found = {.id = taken->sessions.at[i]};
        kvk_status status = header_load(in, &found);
        TRY(status == KVK_DAMAGED ? KVK_OK : status);
        if (status == KVK_OK)
            sums.revision = max64(sums.revision, found.header.revision);
    }
    in->changed |= memcmp(&sums, &in->totals, sizeof sums) != 0;
    in->totals = sums;
    return KVK_OK;
}

kvk_status bookkeeping_rebuild(txn *in, bool whole)
{
    in->counts_in_doubt = false;
    census taken;
    kvk_status status = census_take(in, &taken);
    if (status == KVK_OK)
        status = references_rebuild(in, &taken);
    if (status == KVK_OK && whole)
        status = links_mend(in, &taken.sessions);
    if (status == KVK_OK && whole)
        status = totals_rebuild(in, &taken);
    census_free(&taken);
    return status;
}
