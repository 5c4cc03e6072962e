#include "session/space/budget.h"

#include "base/arguments.h"

/* What a prompt gives up of its own end, before `next` gives up any. One huge prompt must not push
 * out many that are likelier to be asked for than it is. */
static uint64_t bytes_to_yield(const txn *in, const eviction *work, const demand *asked,
                               const victim *next)
{
    if (!asked->yielding)
        return 0;
    const outlook *learnt = &work->search->learnt;
    uint64_t kept = asked->incoming;
    if (next->session.id == 0)
        kept = 1;
    else if (outlook_is_sure(learnt) &&
             next->worth > outlook_worth(learnt, kind_number(*asked->yielding), 0))
        kept = budget_share(&in->totals);
    uint64_t spare = excess(asked->incoming, kept);
    return min_u64(spare, asked->lacking.budget);
}

/* Refuses what no eviction could make room for, since deleting everything to find that out is slow.
 * Pages take at most about three times as much as their records. */
static kvk_status check_possible(txn *in, const demand *asked)
{
    bool may_yield = asked->yielding && asked->lacking.budget > 0;
    if (may_yield || asked->lacking.margin <= 3 * in->totals.live_bytes)
        return KVK_OK;
    return room_fail(in, asked->incoming, (shortage){.margin = asked->lacking.margin});
}

/* Until the change is written, it needs the front of its origin. An unnamed one can lose the rest
 * now. One that must stay whole goes afterwards, so its room is only `promised`. */
static bool pass_over_origin(const eviction *work, const demand *asked, const victim *next,
                             uint64_t *promised)
{
    const stored_session *session = &next->session;
    bool whole = work->origin_stays_whole || !(session->header.flags & SESSION_UNNAMED);
    if (session->id != work->origin || (!whole && session->extent.position > work->origin_tokens))
        return false;
    *promised = whole ? asked->origin_bytes : 0;
    work->search->also_kept = session->id;
    return true;
}

/* Staged rows have their pages already, so the margin has counted them. */
static kvk_status find_shortage(txn *in, demand *asked, uint64_t promised)
{
    TRY(room_shortage(in, excess(asked->incoming, promised), &asked->lacking));
    shortage with_stages = asked->lacking;
    if (asked->staged > 0)
        TRY(room_shortage(in, excess(asked->incoming + asked->staged, promised), &with_stages));
    asked->lacking.budget = with_stages.budget;
    return KVK_OK;
}

kvk_status budget_make_room(txn *in, eviction *work, demand *asked)
{
    shortage *lacking = &asked->lacking;
    for (uint64_t promised = 0;;) {
        TRY(find_shortage(in, asked, promised));
        if (lacking->budget == 0 && lacking->margin == 0)
            return KVK_OK;
        TRY(check_possible(in, asked));
        victim next;
        TRY(eviction_next(in, work, lacking->budget > 0, &next));
        uint64_t yielded = bytes_to_yield(in, work, asked, &next);
        asked->incoming -= yielded;
        if (yielded == 0 && next.session.id == 0)
            return room_fail(in, asked->incoming, *lacking);
        if (yielded == 0 && !pass_over_origin(work, asked, &next, &promised))
            TRY(evict(in, work, &next, lacking->budget > 0 ? lacking->budget : lacking->margin));
    }
}

static kvk_status set_budget_in(txn *in, void *bytes)
{
    in->changed = in->totals.budget != *(const uint64_t *)bytes;
    in->totals.budget = *(const uint64_t *)bytes;
    return KVK_OK;
}

kvk_status kvk_set_budget(kvk_store *store, uint64_t bytes)
{
    REQUIRE(store);
    if (bytes > INT64_MAX)
        return FAIL(KVK_LIMIT, "the budget is past the limit of %" PRId64 " bytes", INT64_MAX);
    return txn_write(store, set_budget_in, &bytes);
}

static kvk_status set_margin_in(txn *in, void *stored)
{
    in->changed = in->totals.margin != *(const uint64_t *)stored;
    in->totals.margin = *(const uint64_t *)stored;
    return KVK_OK;
}

kvk_status kvk_set_margin(kvk_store *store, int64_t bytes)
{
    REQUIRE(store);
    if (bytes < KVK_UNSET)
        return FAIL(KVK_INVALID, "the margin must be 0 or more, or KVK_UNSET");
    return txn_write(store, set_margin_in, &(uint64_t){(uint64_t)bytes + 1});
}
