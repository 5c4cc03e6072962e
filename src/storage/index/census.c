#include "storage/index/census.h"

#include "storage/blocks/block.h"
#include "storage/blocks/stage.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"
#include "storage/index/links.h"
#include "storage/index/trie.h"

static bool is_owner(const census *taken, uint64_t id)
{
    return ids_count(&taken->sessions, id) > 0 || ids_count(&taken->checkpoints, id) > 0;
}

static kvk_status count_checkpoints(txn *in, census *taken, uint64_t id)
{
    arena memory = {0};
    checkpoint_list list = {0};
    uint64_t seal = 0;
    kvk_status status = KVK_OK;
    if (ids_count(&taken->sessions, id) > 0)
        status = checkpoints_get(in, id, &memory, &list, &seal);
    for (size_t i = 0; i < list.count && status == KVK_OK; i++)
        status = ids_add(&taken->checkpoints, list.at[i].owner);
    arena_free(&memory);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

static kvk_status count_record(txn *in, census *taken, const scan *at)
{
    uint64_t id = 0;
    index_entry user;
    stage staged;
    switch (at->key.bytes[0]) {
    case KIND_NAME:
        return name_parse(&at->key, at->value, &id) == KVK_OK ? ids_add(&taken->sessions, id)
                                                              : KVK_OK;
    case KIND_CHECKPOINTS:
        return count_checkpoints(in, taken, key_number(&at->key, 1));
    case KIND_ENTRY:
        if (entry_parse(at, &user) != KVK_OK || !is_owner(taken, user.owner))
            return KVK_OK;
        TRY(ids_add(&taken->ends, references_end_id(user.block, entry_end_row(&user))));
        return ids_add(&taken->blocks, user.block);
    default:
        if (stage_parse(&at->key, at->value, &staged) != KVK_OK)
            return KVK_OK;
        taken->staged_bytes += staged.bytes;
        TRY(ids_add(&taken->stage_bounds, staged.first_block));
        return ids_add(&taken->stage_bounds, staged.first_block + staged.block_count);
    }
}

static kvk_status count_kind(txn *in, census *taken, uint8_t kind, id_list *filled)
{
    key prefix = key_kind(kind);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        TRY(count_record(in, taken, &at));
        TRY(scan_next(in, &at));
    }
    ids_sort(filled);
    return KVK_OK;
}

kvk_status census_take(txn *in, census *taken)
{
    *taken = (census){0};
    TRY(count_kind(in, taken, KIND_NAME, &taken->sessions));
    TRY(count_kind(in, taken, KIND_CHECKPOINTS, &taken->checkpoints));
    TRY(count_kind(in, taken, KIND_ENTRY, &taken->blocks));
    ids_sort(&taken->ends);
    return count_kind(in, taken, KIND_STAGE, &taken->stage_bounds);
}

void census_free(census *taken)
{
    ids_free(&taken->sessions);
    ids_free(&taken->checkpoints);
    ids_free(&taken->blocks);
    ids_free(&taken->ends);
    ids_free(&taken->stage_bounds);
}

static bool census_is_staged(const census *taken, uint64_t block)
{
    return ids_below(&taken->stage_bounds, block + 1) % 2 == 1;
}

/* Whether the record that a scan is at belongs to a session, a block in use or a stage. */
static bool census_owns(const census *taken, const scan *at)
{
    const key *name = &at->key;
    if (name->table == TABLE_DATA) {
        uint64_t block = key_number(name, 0);
        return name->size == KEY_RECORD_END &&
               (ids_count(&taken->blocks, block) > 0 || census_is_staged(taken, block));
    }
    uint64_t id = key_number(name, 1);
    stage staged;
    session_link link;
    if (name->size == 0 || key_kind(name->bytes[0]).table != name->table ||
        (name->bytes[0] != KIND_NAME && name->size < KEY_ID_END))
        return false;
    switch (name->bytes[0]) {
    case KIND_NAME:
        return name_parse(name, at->value, &id) == KVK_OK;
    case KIND_STAGE:
        return stage_parse(name, at->value, &staged) == KVK_OK;
    case KIND_BLOCK:
        return (name->size == KEY_ID_END || name->size == key_block_end(id, 0).size) &&
               ids_count(&taken->blocks, id) > 0;
    case KIND_LINK:
        return link_parse(at, &link) && link_is_between(&link, &taken->sessions);
    case KIND_OWNER:
    case KIND_USE:
    case KIND_EDGE:
    case KIND_NODE:
        return true; /* derived.c accounts for these */
    case KIND_ENTRY:
        return entry_parse(at, &(index_entry){0}) != KVK_DAMAGED && is_owner(taken, id);
    case KIND_HEADER:
        return key_is_mark(name) ? is_owner(taken, id) : ids_count(&taken->sessions, id) > 0;
    case KIND_CHECKPOINTS:
    case KIND_SHAPE:
    case KIND_METADATA:
    case KIND_SPAN:
        return ids_count(&taken->sessions, id) > 0;
    default:
        return false;
    }
}

kvk_status census_weigh(txn *in, const census *taken, bool sweep, uint64_t *bytes, uint64_t *strays)
{
    const key own = key_store();
    *bytes = *strays = 0;
    for (table which = 0; which < TABLE_COUNT; which++) {
        key all = key_empty(which);
        scan at;
        TRY(scan_begin(in, &at, &all));
        while (at.value.data) {
            bool counted = !keys_equal(&at.key, &own) &&
                           (which != TABLE_INDEX || at.key.bytes[0] != KIND_RETURNS);
            bool stray = counted && !census_owns(taken, &at);
            *strays += stray;
            if (stray && sweep)
                TRY(table_delete(in, &at.key));
            else if (counted)
                *bytes += at.key.size + at.value.size;
            TRY(scan_next(in, &at));
        }
    }
    return KVK_OK;
}
