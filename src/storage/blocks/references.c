#include "storage/blocks/references.h"

#include "storage/blocks/record.h"

/* Most entries end with the furthest, so only the others have records of their own. */
typedef struct counts {
    uint64_t references;
    /* These are stored only if the ends are counted. */
    int64_t reach;     /* the furthest end, or 0 */
    uint64_t at_reach; /* how many entries end there */
} counts;

static kvk_status fail_counts(uint64_t block)
{
    return FAIL_DAMAGED("the reference count of block %" PRIu64, block);
}

static kvk_status counts_get(txn *in, uint64_t block, counts *found)
{
    key name = key_id(KIND_BLOCK, block);
    slice value;
    *found = (counts){0};
    TRY(table_get(in, &name, &value));
    size_t size = value.size > sizeof *found ? sizeof *found : sizeof found->references;
    if (!unseal_into(&name, value, found, size) || found->references == 0 || found->reach < 0 ||
        (found->reach == 0) != (found->at_reach == 0))
        return fail_counts(block);
    return KVK_OK;
}

static kvk_status counts_put(txn *in, uint64_t block, counts put)
{
    key name = key_id(KIND_BLOCK, block);
    bool ends = put.references > 1 && put.reach > 0;
    return table_put_sealed(in, &name, &put, ends ? sizeof put : sizeof put.references);
}

kvk_status block_references(txn *in, uint64_t block, uint64_t *references)
{
    counts found;
    TRY(counts_get(in, block, &found));
    *references = found.references;
    return KVK_OK;
}

kvk_status references_begin(txn *in, uint64_t block)
{
    return counts_put(in, block, (counts){.references = 1});
}

kvk_status references_reset(txn *in, uint64_t block, uint64_t references)
{
    key all = key_id(KIND_BLOCK, block);
    TRY(table_delete_prefix(in, &all));
    return references > 0 ? counts_put(in, block, (counts){.references = references}) : KVK_OK;
}

static kvk_status ends_begin(txn *in, uint64_t block, scan *at)
{
    key furthest = key_block_end(block, INT64_MAX);
    return scan_seek(in, at, &furthest, KEY_ID_END);
}

/* Reads the count that a scan is at, which is of an end short of `reach`. */
static bool end_parse(const scan *at, int64_t reach, int64_t *end, uint64_t *count)
{
    uint64_t inverse = key_number(&at->key, KEY_ID_END);
    *end = inverse < INT64_MAX ? INT64_MAX - (int64_t)inverse : 0;
    return *end > 0 && *end < reach && unseal_into(&at->key, at->value, count, sizeof *count) &&
           *count > 0;
}

static kvk_status end_count(txn *in, uint64_t block, counts *all, int64_t end, int change)
{
    if (end == all->reach) {
        all->at_reach += (uint64_t)change;
        return KVK_OK;
    }
    key name = key_block_end(block, end);
    uint64_t count = 0;
    slice value;
    TRY(table_get(in, &name, &value));
    if (end > all->reach || (value.data && !unseal_into(&name, value, &count, sizeof count)) ||
        (change < 0 && count == 0))
        return fail_counts(block);
    count += (uint64_t)change;
    return count > 0 ? table_put_sealed(in, &name, &count, sizeof count) : table_delete(in, &name);
}

/* Moves the reach back to the next end. A damaged key could hide an end, and with it the rows of
 * sound sessions, so the record before the one that is found must be sound too. */
static kvk_status retreat(txn *in, uint64_t block, counts *all)
{
    scan at;
    bool sound = false;
    TRY(ends_begin(in, block, &at));
    if (end_parse(&at, all->reach, &all->reach, &all->at_reach))
        TRY(table_check_neighbours(in, &at.key, &sound));
    return sound ? table_delete(in, &at.key) : fail_counts(block);
}

/* Deletes the records that begin at `row` or later. */
static kvk_status records_cut(txn *in, uint64_t block, int64_t row)
{
    key from = key_record(block, 0, row);
    scan at;
    TRY(scan_seek(in, &at, &from, KEY_BLOCK_END));
    while (at.value.data) {
        uint64_t last = key_number(&at.key, KEY_GROUP_END);
        if (at.key.size == KEY_RECORD_END && last < (uint64_t)row) {
            from = key_record(block, key_record_group(&at.key), row);
            TRY(scan_seek(in, &at, &from, KEY_BLOCK_END));
            continue;
        }
        if (last < (uint64_t)KVK_MAX_POSITION &&
            record_rows_of(at.value, (int64_t)last + 1).begin >= row)
            TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

/* Without its ends a block only stays whole for longer, so damage to them fails nothing. */
static kvk_status counts_settle(txn *in, uint64_t block, counts all, kvk_status counting)
{
    if (counting == KVK_DAMAGED)
        return references_reset(in, block, all.references);
    TRY(counting);
    return counts_put(in, block, all);
}

kvk_status references_add(txn *in, uint64_t block, int64_t whole, int64_t end)
{
    assert(0 < end && end <= whole);
    counts all;
    TRY(counts_get(in, block, &all));
    if (all.references == 1)
        all = (counts){1, whole, 1};
    all.references++;
    kvk_status counting = all.reach > 0 ? end_count(in, block, &all, end, 1) : KVK_OK;
    return counts_settle(in, block, all, counting);
}

static kvk_status end_remove(txn *in, uint64_t block, counts *all, int64_t end)
{
    TRY(end_count(in, block, all, end, -1));
    if (all->at_reach > 0)
        return KVK_OK;
    TRY(retreat(in, block, all));
    return records_cut(in, block, all->reach);
}

kvk_status references_remove(txn *in, uint64_t block, int64_t end)
{
    counts all;
    TRY(counts_get(in, block, &all));
    if (--all.references == 0) {
        key records = key_block_data(block);
        TRY(table_delete_prefix(in, &records));
        return references_reset(in, block, 0);
    }
    kvk_status counting = all.reach > 0 ? end_remove(in, block, &all, end) : KVK_OK;
    return counts_settle(in, block, all, counting);
}

kvk_status references_check_ends(txn *in, uint64_t block, const id_list *ends)
{
    counts all;
    scan at;
    TRY(counts_get(in, block, &all));
    TRY(ends_begin(in, block, &at));
    uint64_t counted = all.at_reach;
    while (at.value.data) {
        int64_t end = 0;
        uint64_t count = 0;
        if (!end_parse(&at, all.reach, &end, &count) ||
            count != ids_count(ends, references_end_id(block, end)))
            return fail_counts(block);
        counted += count;
        TRY(scan_next(in, &at));
    }
    if (all.reach > 0 && (counted != all.references ||
                          all.at_reach != ids_count(ends, references_end_id(block, all.reach))))
        return fail_counts(block);
    return KVK_OK;
}
