/* Telling the bytes that a session shares from its own. */
#include "core/ids.h"
#include "core/ranges.h"
#include "session/snapshot.h"
#include "storage/block.h"

static kvk_status list_blocks(txn *in, uint64_t owner, id_list *blocks)
{
    key prefix = key_id(KIND_ENTRY, owner);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        entry found;
        TRY(entry_parse(&at, &found));
        TRY(ids_add(blocks, found.block));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

static kvk_status weigh_lane(txn *in, const stored_session *of, const lane *which,
                             const id_list *own, uint64_t *bytes)
{
    kvk_ranges held = retention_holds(&of->shape, &of->extent, which);
    key prefix = key_lane(KIND_ENTRY, lane_owner(of, which), which->number);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        entry found;
        uint64_t references = 0;
        TRY(entry_parse(&at, &found));
        TRY(block_references(in, found.block, &references));
        kvk_ranges rows = ranges_within(&held, found.positions);
        if (references > ids_count(own, found.block))
            *bytes += (uint64_t)kvk_ranges_size(&rows) * which->bytes;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

/* A block that only the session and its checkpoints use is its own. */
static kvk_status weigh(const found_session *found, id_list *own, uint64_t *bytes)
{
    txn *in = &found->snapshot->txn;
    const stored_session *of = &found->stored;
    checkpoint_list all;
    uint64_t seal = 0;
    TRY(checkpoints_get(in, of->id, &found->snapshot->memory, &all, &seal));
    TRY(list_blocks(in, of->id, own));
    for (size_t i = 0; i < all.count; i++)
        TRY(list_blocks(in, all.at[i].owner, own));
    ids_sort(own);
    for (size_t i = 0; i < of->shape.lane_count; i++)
        TRY(weigh_lane(in, of, &of->shape.lanes[i], own, bytes));
    return KVK_OK;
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
