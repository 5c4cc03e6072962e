/* Telling the bytes that a session shares from its own. */
#include "base/ranges.h"
#include "core/ids.h"
#include "session/read/snapshot.h"
#include "storage/blocks/block.h"

/* Adds a lane's blocks to `own`; or, given `bytes`, adds up the rows in blocks that others use. */
static kvk_status walk_lane(txn *in, const stored_session *of, const lane *which, id_list *own,
                            uint64_t *bytes)
{
    kvk_ranges held = retention_holds(&of->shape, &of->extent, which);
    int64_t missing = kvk_ranges_size(&held);
    key prefix = key_lane(KIND_ENTRY, lane_owner(of, which), which->number);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        entry found;
        uint64_t references = 0;
        TRY(entry_parse(&at, &found));
        TRY(bytes ? block_references(in, found.block, &references) : ids_add(own, found.block));
        kvk_ranges rows = ranges_within(&held, found.positions);
        if (bytes && references > ids_count(own, found.block))
            *bytes += (uint64_t)kvk_ranges_size(&rows) * which->bytes;
        missing -= kvk_ranges_size(&rows);
        TRY(scan_next(in, &at));
    }
    /* A damaged key can end the walk early, and then the count would be wrong. */
    return missing == 0 ? KVK_OK : FAIL_DAMAGED("an index entry");
}

/* Of a checkpoint, only the lanes that are its own, unless they are being weighed. */
static kvk_status walk_lanes(txn *in, const stored_session *of, id_list *own, uint64_t *bytes)
{
    for (size_t i = 0; i < of->shape.lane_count; i++)
        if (bytes || of->checkpoint_owner == 0 || lane_forgets(&of->shape.lanes[i]))
            TRY(walk_lane(in, of, &of->shape.lanes[i], own, bytes));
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
