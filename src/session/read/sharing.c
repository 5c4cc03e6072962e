/* Telling the bytes that a session shares from its own. */
#include "base/ranges.h"
#include "core/ids.h"
#include "session/read/snapshot.h"
#include "storage/blocks/block.h"

/* Adds a lane's blocks to `own`; or, given `bytes`, adds up the rows in blocks that others use. */
static kvk_status walk_lane(txn *in, const stored_session *session, const session_lane *lane,
                            id_list *own, uint64_t *bytes)
{
    kvk_ranges held = retention_holds(&session->shape, &session->extent, lane);
    int64_t missing = kvk_ranges_size(&held);
    entry_walk walk;
    TRY(entries_begin(in, lane_owner(session, lane), lane->number, &walk));
    while (walk.entry.block != 0) {
        const index_entry found = walk.entry;
        uint64_t references = 0;
        TRY(bytes ? block_references(in, found.block, &references) : ids_add(own, found.block));
        kvk_ranges rows = ranges_within(&held, found.positions);
        if (bytes && references > ids_count(own, found.block))
            *bytes += (uint64_t)kvk_ranges_size(&rows) * lane->bytes;
        missing -= kvk_ranges_size(&rows);
        TRY(entries_next(in, &walk));
    }
    /* A damaged key can end the walk early, and then the count would be wrong. */
    return missing == 0 ? KVK_OK : FAIL_DAMAGED("an index entry");
}

/* Of a checkpoint, only the lanes that are its own, unless they are being weighed. */
static kvk_status walk_lanes(txn *in, const stored_session *session, id_list *own, uint64_t *bytes)
{
    for (size_t i = 0; i < session->shape.lane_count; i++)
        if (bytes || session->checkpoint_owner == 0 || lane_forgets(&session->shape.lanes[i]))
            TRY(walk_lane(in, session, &session->shape.lanes[i], own, bytes));
    return KVK_OK;
}

/* A block that only the session and its checkpoints use is its own. */
static kvk_status weigh(const found_session *found, id_list *own, uint64_t *bytes)
{
    txn *in = &found->snapshot->txn;
    stored_session whole = {.id = found->stored.id};
    TRY(session_load_all(in, &found->snapshot->memory, &whole));
    TRY(walk_lanes(in, &whole, own, NULL));
    for (size_t i = 0; i < whole.checkpoints.count; i++) {
        stored_session then = session_at_checkpoint(&whole, &whole.checkpoints.at[i]);
        TRY(walk_lanes(in, &then, own, NULL));
    }
    ids_sort(own);
    return walk_lanes(in, &found->stored, own, bytes);
}

kvk_status kvk_shared_bytes(const kvk_session *session, uint64_t *bytes)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(bytes);
    id_list own = {0};
    *bytes = 0;
    kvk_status status = weigh(found, &own, bytes);
    ids_free(&own);
    return error_in_session(status, session->name);
}
