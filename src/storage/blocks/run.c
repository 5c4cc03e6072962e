#include "storage/blocks/run.h"

#include "base/ranges.h"
#include "storage/blocks/block.h"

uint64_t run_bytes(const row_run *run)
{
    return (uint64_t)range_size(run->rows) * run->feed.lane->bytes;
}

uint64_t run_block_count(const row_run *run)
{
    return (uint64_t)((range_size(run->rows) - 1) / run->geometry.block_rows + 1);
}

static kvk_range block_rows(const row_run *run, uint64_t block)
{
    int64_t begin =
        run->rows.begin + (int64_t)(block - run->first_block) * run->geometry.block_rows;
    return (kvk_range){begin, min64(begin + run->geometry.block_rows, run->rows.end)};
}

bool run_next_record(const row_run *run, block_record *at)
{
    uint64_t layers = run->geometry.group_layers;
    size_t number = at->group.number;
    int64_t begin = at->rows.end;
    if (at->block == 0 || begin == block_rows(run, at->block).end) {
        if (at->block == 0 || ++number == group_count(run->feed.lane, layers)) {
            at->block = at->block == 0 ? run->first_block : at->block + 1;
            number = 0;
        }
        begin = block_rows(run, at->block).begin;
    }
    at->group = group_of(run->feed.lane, layers, number);
    at->rows = range_overlap((kvk_range){begin, begin + run->geometry.record_rows},
                             block_rows(run, at->block));
    return range_size(at->rows) > 0;
}

kvk_status run_write(txn *in, row_run *written)
{
    written->first_block = txn_new_ids(in, run_block_count(written));
    for (block_record at = {0}; run_next_record(written, &at);) {
        key name = record_key(&at);
        uint8_t *value = NULL;
        TRY(table_reserve(in, &name, record_size(&at), &value));
        TRY(record_build(&at, NULL, &written->feed, 0, value));
    }
    return KVK_OK;
}

kvk_status run_publish(txn *in, const row_run *published, uint64_t owner)
{
    assert(published->first_block != 0 && range_size(published->rows) > 0);
    index_entry added = {.owner = owner,
                         .lane = published->feed.lane->number,
                         .origin = published->origin,
                         .group_layers = published->geometry.group_layers};
    for (uint64_t i = 0; i < run_block_count(published); i++) {
        added.block = published->first_block + i;
        added.positions = range_shift(block_rows(published, added.block), published->origin);
        TRY(entry_add(in, &added));
    }
    return KVK_OK;
}
