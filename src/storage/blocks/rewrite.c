#include "storage/blocks/rewrite.h"

#include "base/ranges.h"
#include "storage/blocks/block.h"
#include "storage/blocks/loader.h"
#include "storage/blocks/pieces.h"
#include "storage/blocks/rows.h"
#include "storage/blocks/run.h"
#include "storage/index/lookup.h"
#include "storage/index/trie.h"

#include <stdlib.h>

typedef struct rewrite {
    txn *from;
    const kvk_progress *progress;
    loader *out;
    piece_list pieces;
    arena memory; /* of `session` */
    stored_session session;
    stored_session view; /* the session or the checkpoint that holds `current` */
    const piece *current;
} rewrite;

static kvk_status view_piece(rewrite *work, const piece *held)
{
    if (work->session.id != held->session) {
        arena_free(&work->memory);
        work->session = (stored_session){.id = held->session};
        TRY(session_load_all(work->from, &work->memory, &work->session));
    }
    const checkpoint *kept = checkpoint_at(&work->session.checkpoints, held->checkpoint);
    work->view = kept ? session_at_checkpoint(&work->session, kept) : work->session;
    work->current = held;
    return KVK_OK;
}

static kvk_status fetch(void *context, kvk_part kind, size_t index, kvk_range rows, void *out)
{
    rewrite *work = context;
    kvk_status status =
        rows_read(work->from, &work->view, &work->view.shape.lanes[work->current->lane],
                  kind == KVK_PART_ROWS ? index : 0, range_shift(rows, work->current->origin), out);
    listing filed;
    if (status == KVK_DAMAGED && catalog_find(work->from, work->view.id, &filed) == KVK_OK)
        error_in_session(status, filed.name);
    return status;
}

static geometry geometry_for(const rewrite *work, int64_t rows)
{
    const session_lane *lane = &work->view.shape.lanes[work->current->lane];
    const extent *at = &work->view.extent;
    size_t page_size = work->from->env->page_size;
    /* A session that has been under a window probably still is. */
    int64_t kept = kvk_ranges_size(&at->kept);
    geometry chosen;
    if (lane->part == KVK_PART_STATE)
        chosen = geometry_of_state(page_size);
    else if (!geometry_of_bulk(lane, rows, kept < at->position ? kept : KVK_NO_WINDOW, page_size,
                               &chosen))
        chosen = geometry_of_tail(lane, page_size);
    chosen.block_rows = KVK_MAX_POSITION;
    return chosen;
}

static kvk_status rewrite_run(rewrite *work, const row_run *rows)
{
    for (block_record at = {0}; run_next_record(rows, &at);) {
        key name = record_key(&at);
        uint8_t *value = NULL;
        TRY(loader_reserve(work->out, &name, record_size(&at), &value));
        TRY(record_build(&at, NULL, &rows->feed, 0, value));
    }
    return KVK_OK;
}

static kvk_status rewrite_block(rewrite *work, piece *first, const piece *end)
{
    const kvk_source source = {.fetch = fetch, .context = work};
    row_run rows = {.feed.source = &source, .first_block = first->block};
    int64_t last = 0;
    for (const piece *held = first; held < end; held++)
        last = max64(last, held->rows.end);
    TRY(view_piece(work, first));
    rows.geometry = geometry_for(work, last - first->rows.begin);
    first->group_layers = rows.geometry.group_layers;
    for (const piece *held = first; held < end; held++) {
        if (held->rows.end <= rows.rows.end)
            continue;
        TRY(view_piece(work, held));
        rows.feed.lane = &work->view.shape.lanes[held->lane];
        rows.rows = (kvk_range){max64(held->rows.begin, rows.rows.end), held->rows.end};
        TRY(rewrite_run(work, &rows));
    }
    return KVK_OK;
}

static kvk_status rewrite_blocks(rewrite *work)
{
    piece *const end = work->pieces.at + work->pieces.count;
    uint64_t total = work->from->totals.live_bytes;
    for (piece *first = work->pieces.at, *next = first; first < end; first = next) {
        while (next < end && next->block == first->block)
            next++;
        TRY(rewrite_block(work, first, next));
        uint64_t done = loader_bytes(work->out);
        TRY(progress_report(work->progress, done < total ? done : total, total));
    }
    return KVK_OK;
}

/* Tails end, since their open records are now ordinary ones. */
static kvk_status rewrite_entry(rewrite *work, const scan *at)
{
    index_entry user;
    TRY(entry_parse(at, &user));
    const piece *first = pieces_find(&work->pieces, user.block);
    user.group_layers = first ? first->group_layers : user.group_layers;
    if (entry_is_tail(&user)) {
        stored_session owner = {.id = user.owner};
        TRY(header_load(work->from, &owner));
        user.positions.end = owner.extent.position;
    }
    key name = entry_key(&user);
    uint8_t *value = NULL;
    TRY(loader_reserve(work->out, &name, ENTRY_BYTES, &value));
    entry_encode(&user, value);
    return KVK_OK;
}

static kvk_status rewrite_record(rewrite *work, const scan *at)
{
    const key *name = &at->key;
    bool header = name->size == KEY_ID_END && name->bytes[0] == KIND_HEADER;
    if (name->table == TABLE_HEADS ? !header && !key_is_mark(name) : name->bytes[0] == KIND_STAGE)
        return KVK_OK;
    if (name->bytes[0] == KIND_ENTRY)
        return rewrite_entry(work, at);
    uint8_t *value = NULL;
    TRY(loader_reserve(work->out, name, at->value.size, &value));
    memcpy(value, at->value.data, at->value.size);
    return KVK_OK;
}

static kvk_status rewrite_table(rewrite *work, table which)
{
    key all = key_empty(which);
    scan at;
    TRY(scan_begin(work->from, &at, &all));
    while (at.value.data) {
        TRY(rewrite_record(work, &at));
        TRY(scan_next(work->from, &at));
    }
    return KVK_OK;
}

static kvk_status rewrite_all(rewrite *work)
{
    uint64_t total = work->from->totals.live_bytes;
    TRY(progress_report(work->progress, 0, total));
    TRY(pieces_collect(work->from, false, &work->pieces));
    if (work->pieces.count > 0)
        TRY(rewrite_blocks(work));
    for (table which = 0; which < TABLE_COUNT; which++)
        if (which != TABLE_DATA)
            TRY(rewrite_table(work, which));
    TRY(loader_finish(work->out, &work->from->totals));
    return progress_report(work->progress, total, total);
}

kvk_status rewrite_into(txn *from, const kvk_store *to, const kvk_progress *progress)
{
    rewrite work = {.from = from, .progress = progress, .out = loader_new(to)};
    kvk_status status = work.out ? rewrite_all(&work) : KVK_NO_MEMORY;
    if (!work.out)
        status = FAIL_MEMORY();
    arena_free(&work.memory);
    free(work.pieces.at);
    free(work.out);
    return status;
}
