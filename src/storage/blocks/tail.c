#include "storage/blocks/tail.h"

#include "base/ranges.h"
#include "storage/blocks/block.h"

#include <stdlib.h>

static kvk_status close_tail(txn *in, index_entry *tail, int64_t end)
{
    key open_name = key_lane(KIND_HEADER, tail->owner, tail->lane);
    slice open;
    TRY(table_get(in, &open_name, &open));
    /* An open record that makes no sense is dropped, and reading finds its rows missing. */
    if (open.data && range_size(record_rows_of(open, end - tail->origin)) > 0) {
        key name = key_record(tail->block, 0, end - tail->origin - 1);
        uint8_t *value = NULL;
        TRY(table_reserve(in, &name, open.size, &value));
        memcpy(value, open.data, open.size);
    }
    TRY(table_delete(in, &open_name));
    return entry_close(in, tail, end);
}

kvk_status tail_close(txn *in, uint64_t owner, uint8_t lane_number, int64_t end)
{
    index_entry tail;
    TRY(entry_find(in, owner, lane_number, TAIL_END - 1, &tail));
    if (tail.block != 0)
        return close_tail(in, &tail, end);
    /* A repair may have dropped the tail's entry. */
    key open_name = key_lane(KIND_HEADER, owner, lane_number);
    return table_delete(in, &open_name);
}

typedef struct growth {
    txn *in;
    const stored_session *session;
    const row_run *run;
    index_entry tail;
    int64_t end;  /* the position up to which the tail is written */
    int64_t stop; /* and the one at which the run ends */
} growth;

static kvk_status write_record(growth *grown, const block_record *record, const block_record *start,
                               bool open)
{
    key name =
        open ? key_lane(KIND_HEADER, grown->tail.owner, grown->tail.lane) : record_key(record);
    uint8_t *value = NULL;
    TRY(table_reserve(grown->in, &name, record_size(record), &value));
    return record_build(record, start, &grown->run->feed, grown->run->origin - grown->tail.origin,
                        value);
}

/* Writes the next rows, after those of the open record `start` if that is not NULL. */
static kvk_status write_rows(growth *grown, const block_record *start)
{
    const session_lane *lane = grown->run->feed.lane;
    size_t groups = group_count(lane, grown->tail.group_layers);
    int64_t first = start ? start->rows.begin : grown->end - grown->tail.origin;
    /* An open record from a machine with other pages may be longer than any here. */
    int64_t full = max64(grown->run->geometry.record_rows, start ? range_size(start->rows) + 1 : 1);
    int64_t count = min64(grown->stop - grown->tail.origin - first, full);
    assert(count > 0);
    bool open = groups == 1 && count < full;
    for (size_t number = 0; number < groups; number++) {
        block_record record = {grown->tail.block, group_of(lane, grown->tail.group_layers, number),
                               .rows = {first, first + count}};
        TRY(write_record(grown, &record, start, open));
    }
    grown->end = grown->tail.origin + first + count;
    if (!start || open)
        return KVK_OK;
    key open_name = key_lane(KIND_HEADER, grown->tail.owner, grown->tail.lane);
    return table_delete(grown->in, &open_name);
}

static kvk_status extend_open_record(growth *grown, slice value)
{
    const session_lane *lane = grown->run->feed.lane;
    block_record start = {.block = grown->tail.block,
                          .group = group_of(lane, grown->tail.group_layers, 0)};
    size_t damaged = 0;
    /* Its rows are about to get a new checksum, which must not vouch for damage. */
    if (!record_parse(&start, value, grown->end - grown->tail.origin))
        return record_fail_damaged(&grown->session->shape, lane, lane->layers,
                                   (kvk_range){grown->end - 1, grown->end});
    if (record_find_damage(&start, &damaged))
        return record_fail_damaged(&grown->session->shape, lane, &lane->layers[damaged],
                                   range_shift(start.rows, grown->tail.origin));
    /* Writing may move it. */
    uint8_t *copy = malloc(value.size);
    if (!copy)
        return FAIL_MEMORY();
    start.data = memcpy(copy, value.data, value.size);
    kvk_status status = write_rows(grown, &start);
    free(copy);
    return status;
}

static kvk_status start_tail(growth *grown)
{
    grown->tail = (index_entry){.owner = grown->session->id,
                                .lane = grown->run->feed.lane->number,
                                .positions = {grown->end, TAIL_END},
                                .block = txn_new_ids(grown->in, 1),
                                .origin = grown->end,
                                .group_layers = grown->run->geometry.group_layers};
    return entry_add(grown->in, &grown->tail);
}

kvk_status tail_append(txn *in, const stored_session *to, const row_run *added)
{
    kvk_range positions = range_shift(added->rows, added->origin);
    growth grown = {in, to, added, .end = positions.begin, .stop = positions.end};
    key open_name = key_lane(KIND_HEADER, to->id, added->feed.lane->number);
    slice open;
    TRY(entry_find(in, to->id, added->feed.lane->number, TAIL_END - 1, &grown.tail));
    TRY(table_get(in, &open_name, &open));
    if (grown.tail.block == 0)
        TRY(start_tail(&grown));
    else if (open.data)
        TRY(extend_open_record(&grown, open));
    /* A full tail is sealed between records, so that none is left short. */
    while (grown.end < grown.stop) {
        if (grown.end - grown.tail.origin >= added->geometry.block_rows) {
            TRY(close_tail(in, &grown.tail, grown.end));
            TRY(start_tail(&grown));
        }
        TRY(write_rows(&grown, NULL));
    }
    return KVK_OK;
}
