#include "storage/env/room.h"

#include "storage/env/txn.h"

static uint64_t published_bytes(const totals *sums)
{
    return sums->live_bytes > sums->staged_bytes ? sums->live_bytes - sums->staged_bytes : 0;
}

kvk_status room_shortage(txn *in, uint64_t incoming, shortage *lacking)
{
    uint64_t budget = in->totals.budget, needed = published_bytes(&in->totals) + incoming;
    *lacking = (shortage){.budget = budget != 0 && needed > budget ? needed - budget : 0};
    return KVK_OK;
}

bool room_is_needed_first(const txn *in, uint64_t incoming)
{
    return incoming > in->totals.budget / 64 + (256 << 10);
}

kvk_status room_fail(txn *in, uint64_t incoming, shortage lacking)
{
    (void)incoming;
    return FAIL(KVK_NO_SPACE,
                "the store's budget is %" PRIu64 " bytes, but this change and the sessions that "
                "cannot be dropped need at least %" PRIu64
                "; raise the budget, unpin sessions, or append under a window",
                in->totals.budget, in->totals.budget + lacking.budget);
}

kvk_status room_check_snapshots(txn *in, uint64_t incoming)
{
    (void)in;
    (void)incoming;
    return KVK_OK;
}
