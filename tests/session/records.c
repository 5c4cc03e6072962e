#include "session/records.h"

#include "storage/blocks/block.h"
#include "storage/blocks/pieces.h"
#include "storage/blocks/record.h"
#include "support/expect.h"

#include <stdlib.h>

static int64_t unheld_among(const piece_list *all, uint64_t block, kvk_range rows)
{
    const piece *first = pieces_find(all, block);
    int64_t unheld = 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        bool held = false;
        for (const piece *at = first; at && at < all->at + all->count && at->block == block; at++)
            held |= at->rows.begin <= row && row < at->rows.end;
        unheld += !held;
    }
    return unheld;
}

static kvk_status count_unheld(txn *in, void *context)
{
    int64_t *unheld = context;
    piece_list all = {0};
    key data = key_empty(TABLE_DATA);
    scan at;
    assert_ok(pieces_collect(in, false, &all));
    for (assert_ok(scan_begin(in, &at, &data)); at.value.data; assert_ok(scan_next(in, &at))) {
        int64_t end = (int64_t)key_number(&at.key, KEY_GROUP_END) + 1;
        *unheld += unheld_among(&all, key_number(&at.key, 0), record_rows_of(at.value, end));
    }
    for (size_t i = 0; i < all.count; i++) {
        const piece *tail = &all.at[i];
        if (!tail->in_tail || !tail->begins_entry)
            continue;
        stored_session owner = {.id = tail->session};
        key name = key_lane(KIND_HEADER, owner.id, tail->lane);
        slice open;
        assert_ok(header_load(in, &owner));
        assert_ok(table_get(in, &name, &open));
        *unheld += unheld_among(&all, tail->block,
                                record_rows_of(open, owner.extent.position - tail->origin));
    }
    free(all.at);
    return KVK_OK;
}

int64_t unheld_rows(kvk_store *handle)
{
    int64_t unheld = 0;
    assert_ok(txn_read(handle, count_unheld, &unheld));
    return unheld;
}

static kvk_status find_bytes(txn *in, void *context)
{
    const slice *wanted = context;
    for (table each = 0; each < TABLE_COUNT; each++) {
        key all = key_empty(each);
        scan at;
        for (assert_ok(scan_begin(in, &at, &all)); at.value.data; assert_ok(scan_next(in, &at)))
            if (memmem(at.value.data, at.value.size, wanted->data, wanted->size) ||
                memmem(at.key.bytes, at.key.size, wanted->data, wanted->size))
                return KVK_OK;
    }
    return KVK_NOT_FOUND;
}

bool records_have(kvk_store *handle, const void *bytes, size_t size)
{
    return txn_read(handle, find_bytes, &(slice){bytes, size}) == KVK_OK;
}

static kvk_status read_written(txn *in, void *bytes)
{
    *(uint64_t *)bytes = in->totals.counters.bytes_written;
    return KVK_OK;
}

uint64_t bytes_written(kvk_store *handle)
{
    uint64_t bytes = 0;
    assert_ok(txn_read(handle, read_written, &bytes));
    return bytes;
}

static kvk_status forget(txn *in, void *context)
{
    (void)context;
    key links = key_kind(KIND_LINK), blocks = key_kind(KIND_BLOCK);
    scan at;
    for (assert_ok(scan_begin(in, &at, &blocks)); at.value.data; assert_ok(scan_next(in, &at))) {
        uint64_t references = 0;
        assert_ok(block_references(in, key_number(&at.key, 1), &references));
        assert_ok(references_reset(in, key_number(&at.key, 1), references));
    }
    return table_delete_prefix(in, &links);
}

void forget_format_2(kvk_store *handle)
{
    assert_ok(txn_write(handle, forget, NULL));
}
