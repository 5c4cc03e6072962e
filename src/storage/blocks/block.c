#include "storage/blocks/block.h"

#include "base/ranges.h"
#include "storage/blocks/record.h"

typedef struct stored_entry {
    int64_t begin;
    uint64_t block;
    int64_t origin;
    uint32_t group_layers;
    uint32_t codec; /* 0: the records are as record.h describes them */
} stored_entry;

#define ENTRY_KEY_BYTES (KEY_ID_END + 9)

key entry_key(const index_entry *entry)
{
    return key_entry(entry->owner, entry->lane, entry->positions.end - 1);
}

kvk_status entry_parse(const scan *at, index_entry *found)
{
    stored_entry stored;
    uint64_t last = key_number(&at->key, KEY_ID_END + 1);
    if (at->key.size != ENTRY_KEY_BYTES ||
        !unseal_into(&at->key, at->value, &stored, sizeof stored) || last >= TAIL_END ||
        stored.begin < 0 || stored.begin > (int64_t)last || stored.origin < 0 ||
        stored.origin > stored.begin || stored.block == 0 || stored.group_layers == 0)
        return FAIL_DAMAGED("an index entry");
    if (stored.codec != 0)
        return FAIL(KVK_UNSUPPORTED, "a block has the unknown codec %" PRIu32 "; upgrade kvkeep",
                    stored.codec);
    *found = (index_entry){.owner = key_number(&at->key, 1),
                           .lane = at->key.bytes[KEY_ID_END],
                           .positions = {stored.begin, (int64_t)last + 1},
                           .block = stored.block,
                           .origin = stored.origin,
                           .group_layers = stored.group_layers};
    return KVK_OK;
}

kvk_status entry_find(txn *in, uint64_t owner, uint8_t lane_number, int64_t position,
                      index_entry *found)
{
    key from = key_entry(owner, lane_number, position);
    scan at;
    *found = (index_entry){0};
    TRY(scan_seek(in, &at, &from, KEY_ID_END + 1));
    return at.value.data ? entry_parse(&at, found) : KVK_OK;
}

void entry_encode(const index_entry *entry, uint8_t *value)
{
    _Static_assert(sizeof(stored_entry) + SEAL_BYTES == ENTRY_BYTES, "ENTRY_BYTES is outdated");
    key name = entry_key(entry);
    stored_entry stored = {entry->positions.begin, entry->block, entry->origin,
                           (uint32_t)entry->group_layers, 0};
    memcpy(value, &stored, sizeof stored);
    store_u64(value + sizeof stored, seal_for(&name, &stored, sizeof stored));
}

static kvk_status entry_put(txn *in, const index_entry *put)
{
    assert(put->block != 0 && put->group_layers > 0);
    assert(0 <= put->origin && put->origin <= put->positions.begin);
    key name = entry_key(put);
    uint8_t *value = NULL;
    TRY(table_reserve(in, &name, ENTRY_BYTES, &value));
    entry_encode(put, value);
    return KVK_OK;
}

kvk_status entry_add(txn *in, const index_entry *added)
{
    TRY(entry_put(in, added));
    return references_begin(in, added->block);
}

kvk_status entry_share(txn *in, const index_entry *shared, uint64_t owner, int64_t end)
{
    index_entry added = *shared;
    added.owner = owner;
    added.positions.end = end;
    TRY(references_add(in, added.block, entry_end_row(shared), entry_end_row(&added)));
    return entry_put(in, &added);
}

kvk_status entry_close(txn *in, index_entry *tail, int64_t end)
{
    key name = entry_key(tail);
    TRY(table_delete(in, &name));
    tail->positions.end = end;
    return entry_put(in, tail);
}

kvk_status entry_release(txn *in, const index_entry *released)
{
    TRY(references_remove(in, released->block, entry_end_row(released)));
    key name = entry_key(released);
    return table_delete(in, &name);
}

static kvk_status scan_entries(txn *in, uint64_t owner, int lane_number, scan *at)
{
    key prefix = lane_number == ALL_LANES ? key_id(KIND_ENTRY, owner)
                                          : key_lane(KIND_ENTRY, owner, (uint8_t)lane_number);
    return scan_begin(in, at, &prefix);
}

static kvk_status take_entry(entry_walk *walk)
{
    walk->entry.block = 0;
    return walk->at.value.data ? entry_parse(&walk->at, &walk->entry) : KVK_OK;
}

kvk_status entries_begin(txn *in, uint64_t owner, int lane_number, entry_walk *walk)
{
    TRY(scan_entries(in, owner, lane_number, &walk->at));
    return take_entry(walk);
}

kvk_status entries_next(txn *in, entry_walk *walk)
{
    TRY(scan_next(in, &walk->at));
    return take_entry(walk);
}

kvk_status entries_release(txn *in, uint64_t owner, int lane_number)
{
    scan at;
    TRY(scan_entries(in, owner, lane_number, &at));
    while (at.value.data) {
        index_entry found;
        kvk_status status = entry_parse(&at, &found);
        if (status == KVK_OK)
            status = entry_release(in, &found);
        in->counts_in_doubt |= status == KVK_DAMAGED;
        TRY(status == KVK_DAMAGED ? table_delete(in, &at.key) : status);
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status entries_drop_damaged(txn *in, uint64_t owner)
{
    scan at;
    TRY(scan_entries(in, owner, ALL_LANES, &at));
    while (at.value.data) {
        index_entry found;
        if (entry_parse(&at, &found) == KVK_DAMAGED)
            TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

static kvk_status group_prune(txn *in, const index_entry *user, uint16_t group_number,
                              kvk_range gone, const kvk_ranges *kept)
{
    key from = key_record(user->block, group_number, gone.begin - user->origin);
    scan at;
    TRY(scan_seek(in, &at, &from, KEY_GROUP_END));
    while (at.value.data) {
        uint64_t last = key_number(&at.key, KEY_GROUP_END);
        if (last >= (uint64_t)KVK_MAX_POSITION)
            break;
        int64_t end = (int64_t)last + 1 + user->origin;
        /* The key alone tells that a record ends in a kept row, which spares touching its page. */
        if (!ranges_cover(kept, (kvk_range){end - 1, end})) {
            kvk_range rows = record_rows_of(at.value, (int64_t)last + 1);
            if (!ranges_touch(kept, range_shift(rows, user->origin)))
                TRY(scan_delete(in, &at));
        }
        if (end >= gone.end)
            break;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status block_prune(txn *in, const index_entry *user, size_t groups, kvk_range gone,
                       const kvk_ranges *kept)
{
    uint64_t references = 1;
    if (!entry_is_tail(user))
        TRY(block_references(in, user->block, &references));
    if (references > 1)
        return KVK_OK;
    kvk_ranges own = ranges_within(kept, user->positions);
    gone.begin = max64(gone.begin, user->origin);
    for (size_t number = 0; number < groups; number++)
        TRY(group_prune(in, user, (uint16_t)number, gone, &own));
    return KVK_OK;
}
