#include "session/checkpoint.h"

#include "base/ranges.h"
#include "storage/blocks/lane.h"
#include "storage/index/trie.h"

kvk_status checkpoint_erase(txn *in, uint64_t owner)
{
    TRY(entries_release(in, owner, ALL_LANES));
    return trie_remove(in, owner);
}

kvk_status checkpoint_drop(txn *in, stored_session *session, size_t index)
{
    TRY(checkpoint_erase(in, session->checkpoints.at[index].owner));
    checkpoints_remove(&session->checkpoints, index);
    return KVK_OK;
}

kvk_status checkpoint_open(txn *in, stored_session *session, int64_t position, const char *label,
                           arena *memory, uint64_t *owner)
{
    const checkpoint *old = checkpoint_at(&session->checkpoints, position);
    if (!label)
        label = old ? old->label : "";
    if (old)
        TRY(checkpoint_drop(in, session, (size_t)(old - session->checkpoints.at)));
    *owner = txn_new_ids(in, 1);
    return checkpoints_insert(&session->checkpoints, (checkpoint){position, *owner, label}, memory);
}

kvk_status checkpoint_take(txn *in, stored_session *session, const stored_session *as_it_was,
                           const char *label, arena *memory)
{
    uint64_t owner = 0;
    TRY(checkpoint_open(in, session, as_it_was->extent.position, label, memory, &owner));
    for (size_t i = 0; i < session->shape.lane_count; i++)
        if (lane_forgets(&session->shape.lanes[i]))
            TRY(lane_share(in, as_it_was, &as_it_was->shape.lanes[i], owner));
    return KVK_OK;
}

kvk_status checkpoints_forget(txn *in, stored_session *session, const kvk_ranges *kept)
{
    for (size_t i = session->checkpoints.count; i-- > 0;) {
        int64_t position = session->checkpoints.at[i].position;
        if (!ranges_cover(kept, (kvk_range){position - 1, position}))
            TRY(checkpoint_drop(in, session, i));
    }
    return KVK_OK;
}

kvk_status checkpoints_thin(txn *in, stored_session *session)
{
    while (session->checkpoints.count > session->header.max_checkpoints)
        TRY(checkpoint_drop(in, session, checkpoints_thinnest(&session->checkpoints)));
    return KVK_OK;
}
