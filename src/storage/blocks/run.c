#include "storage/blocks/run.h"

#include "base/ranges.h"
#include "storage/blocks/block.h"

uint64_t run_bytes(const run *of)
{
    return (uint64_t)range_size(of->rows) * of->feed.lane->bytes;
}

uint64_t run_block_count(const run *of)
{
    return (uint64_t)((range_size(of->rows) - 1) / of->geometry.block_rows + 1);
}

static kvk_range block_rows(const run *of, uint64_t block)
{
    int64_t begin = of->rows.begin + (int64_t)(block - of->first_block) * of->geometry.block_rows;
    return (kvk_range){begin, min64(begin + of->geometry.block_rows, of->rows.end)};
}

bool run_next_record(const run *of, record *at)
{
    uint64_t layers = of->geometry.part_layers;
    size_t number = at->part.number;
    int64_t begin = at->rows.end;
    if (at->block == 0 || begin == block_rows(of, at->block).end) {
        if (at->block == 0 || ++number == part_count(of->feed.lane, layers)) {
            at->block = at->block == 0 ? of->first_block : at->block + 1;
            number = 0;
        }
        begin = block_rows(of, at->block).begin;
    }
    at->part = part_of(of->feed.lane, layers, number);
    at->rows = range_overlap((kvk_range){begin, begin + of->geometry.record_rows},
                             block_rows(of, at->block));
    return range_size(at->rows) > 0;
}

kvk_status run_write(txn *in, run *written)
{
    written->first_block = txn_new_ids(in, run_block_count(written));
    for (record at = {0}; run_next_record(written, &at);) {
        key name = record_key(&at);
        uint8_t *value = NULL;
        TRY(table_reserve(in, &name, record_bytes(&at.part, range_size(at.rows)), &value));
        TRY(record_build(&at, NULL, &written->feed, 0, value));
    }
    return KVK_OK;
}

kvk_status run_publish(txn *in, const run *published, uint64_t owner)
{
    entry added = {.owner = owner,
                   .lane = published->feed.lane->number,
                   .origin = published->origin,
                   .part_layers = published->geometry.part_layers};
    for (uint64_t i = 0; i < run_block_count(published); i++) {
        added.block = published->first_block + i;
        added.positions = range_shift(block_rows(published, added.block), published->origin);
        TRY(entry_add(in, &added));
    }
    return KVK_OK;
}
