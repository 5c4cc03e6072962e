/* A snapshot tells which rows are held, and then the others are taken out. What happens in between
 * does no harm: a row that nothing holds is never held again, and a row's address never changes. */
#include "storage/blocks/shed.h"

#include "storage/blocks/block.h"
#include "storage/blocks/pieces.h"
#include "storage/blocks/tail.h"
#include "storage/env/admission.h"

#include <stdlib.h>

#define RECORDS_PER_TRANSACTION 128

/* A block, and what is to stay of it. */
typedef struct shed_block {
    struct shed_block *next;
    uint64_t block, group_layers;
    const session_lane *lane;
    kvk_range *held; /* ascending and apart */
    size_t held_count;
    uint64_t open_owner; /* the session whose open record has rows to lose, or 0 */
} shed_block;

/* The first held range that ends after `row`, or NULL. */
static const kvk_range *held_after(const shed_block *work, int64_t row)
{
    size_t low = 0;
    for (size_t high = work->held_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (work->held[middle].end <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return low < work->held_count ? &work->held[low] : NULL;
}

/* Whether a record that ends at `end` has only rows of `held`. Its size tells without a look at its
 * pages, unless padding gives two numbers of rows the same size. */
static bool lies_within(slice value, const layer_group *group, int64_t end, const kvk_range *held)
{
    if (!held || held->begin >= end)
        return false;
    int64_t most = end - held->begin;
    if (held->begin == 0 || (uint64_t)most > value.size ||
        value.size < record_bytes(group, most + 1))
        return true;
    return value.size == record_bytes(group, most) &&
           record_rows_of(value, end).begin >= held->begin;
}

/* Moves a scan of a block on to the first record that has a row to lose, and sets that record's
 * block, group and end. It skips each held range with one seek. */
static kvk_status find_excess(txn *in, const shed_block *work, scan *at, block_record *found)
{
    while (at->value.data) {
        uint64_t last = key_number(&at->key, KEY_GROUP_END);
        if (at->key.size != KEY_RECORD_END || last >= (uint64_t)KVK_MAX_POSITION ||
            key_record_group(&at->key) >= group_count(work->lane, work->group_layers)) {
            TRY(scan_next(in, at));
            continue;
        }
        *found = (block_record){
            work->block, group_of(work->lane, work->group_layers, key_record_group(&at->key)),
            .rows.end = (int64_t)last + 1};
        const kvk_range *held = held_after(work, (int64_t)last);
        if (!lies_within(at->value, &found->group, found->rows.end, held))
            break;
        key from = key_record(work->block, found->group.number, held->end);
        TRY(scan_seek(in, at, &from, KEY_BLOCK_END));
    }
    return KVK_OK;
}

typedef struct known_shape {
    struct known_shape *next;
    session_shape shape;
} known_shape;

typedef struct survey {
    arena memory;
    known_shape *shapes;
    piece_list pieces;
    kvk_range *held; /* room for any block's */
    shed_block *first, **last;
    bool in_doubt;
} survey;

/* The lane outlasts the snapshot, and its session. One shape serves all that have its layout. */
static kvk_status find_lane(txn *in, survey *all, const piece *held, const session_lane **lane)
{
    stored_session session = {.id = held->session};
    arena memory = {0};
    kvk_status status = session_load(in, &memory, &session);
    arena_free(&memory);
    TRY(status);
    known_shape *known = all->shapes;
    while (known && known->shape.layout_checksum != session.shape.layout_checksum)
        known = known->next;
    if (!known) {
        TRY(session_load(in, &all->memory, &session));
        ALLOC(&all->memory, known, 1);
        *known = (known_shape){all->shapes, session.shape};
        all->shapes = known;
    }
    if (held->lane >= known->shape.lane_count)
        return FAIL_DAMAGED("an index entry");
    *lane = &known->shape.lanes[held->lane];
    return KVK_OK;
}

/* Joins the rows of a block's pieces, and counts their entries. */
static uint64_t join_pieces(const piece *first, const piece *end, shed_block *work)
{
    uint64_t entries = 0;
    for (const piece *at = first; at < end; at++) {
        kvk_range *next = work->held + work->held_count;
        entries += at->begins_entry;
        if (work->held_count > 0 && at->rows.begin <= next[-1].end)
            next[-1].end = max64(next[-1].end, at->rows.end);
        else if (range_size(at->rows) > 0)
            work->held[work->held_count++] = at->rows;
    }
    return entries;
}

/* A tail goes on growing, so all that follows its newest row is held too. */
static kvk_status survey_tail(txn *in, const piece *tail, shed_block *work)
{
    if (work->held_count == 0)
        return KVK_OK;
    kvk_range *newest = &work->held[work->held_count - 1];
    key name = key_lane(KIND_HEADER, tail->session, tail->lane);
    layer_group group = group_of(work->lane, work->group_layers, 0);
    slice open;
    TRY(table_get(in, &name, &open));
    if (open.data && !lies_within(open, &group, newest->end, newest))
        work->open_owner = tail->session;
    newest->end = KVK_MAX_POSITION;
    return KVK_OK;
}

static kvk_status survey_keep(survey *all, const shed_block *work)
{
    shed_block *kept = NULL;
    ALLOC(&all->memory, kept, 1);
    *kept = *work;
    ALLOC(&all->memory, kept->held, work->held_count);
    memcpy(kept->held, work->held, work->held_count * sizeof *work->held);
    *all->last = kept;
    all->last = &kept->next;
    return KVK_OK;
}

static kvk_status survey_block(txn *in, survey *all, const piece *first, const piece *end)
{
    shed_block work = {
        .block = first->block, .group_layers = first->group_layers, .held = all->held};
    uint64_t entries = join_pieces(first, end, &work);
    TRY(find_lane(in, all, first, &work.lane));
    if (first->in_tail)
        TRY(survey_tail(in, first, &work));
    key records = key_block_data(work.block);
    block_record excess;
    scan at;
    TRY(scan_begin(in, &at, &records));
    TRY(find_excess(in, &work, &at, &excess));
    if (!at.value.data && work.open_owner == 0)
        return KVK_OK;
    /* An entry that was not met is a damaged session's, and may hold anything. */
    uint64_t references = 0;
    TRY(block_references(in, work.block, &references));
    return references == entries ? survey_keep(all, &work) : KVK_DAMAGED;
}

static kvk_status survey_in(txn *in, void *context)
{
    survey *all = context;
    TRY(pieces_collect(in, true, &all->pieces));
    if (all->pieces.count == 0)
        return KVK_OK;
    ALLOC(&all->memory, all->held, all->pieces.count);
    const piece *const end = all->pieces.at + all->pieces.count;
    for (const piece *first = all->pieces.at, *next = first; first < end; first = next) {
        while (next < end && next->block == first->block)
            next++;
        kvk_status status = survey_block(in, all, first, next);
        all->in_doubt |= status == KVK_DAMAGED;
        TRY(status == KVK_DAMAGED ? KVK_OK : status);
    }
    return KVK_OK;
}

/* An open record cannot have a gap, so it becomes an ordinary one. */
static kvk_status close_open_record(txn *in, const shed_block *work)
{
    stored_session owner = {.id = work->open_owner};
    index_entry tail;
    TRY(entry_find(in, owner.id, work->lane->number, TAIL_END - 1, &tail));
    if (tail.block != work->block)
        return KVK_OK;
    TRY(header_load(in, &owner));
    return tail_close(in, owner.id, work->lane->number, owner.extent.position);
}

static kvk_status write_held_parts(txn *in, const shed_block *work, const block_record *whole)
{
    for (const kvk_range *held = held_after(work, whole->rows.begin);
         held && held->begin < whole->rows.end; held = held_after(work, held->end)) {
        block_record part = {whole->block, whole->group, .rows = range_overlap(whole->rows, *held)};
        key name = record_key(&part);
        uint8_t *value = NULL;
        TRY(table_reserve(in, &name, record_size(&part), &value));
        record_build_part(&part, whole, value);
    }
    return KVK_OK;
}

static kvk_status shed_record(txn *in, const shed_block *work, const scan *at, block_record *record,
                              bool may_rewrite)
{
    bool readable = record_parse(record, at->value, record->rows.end);
    const kvk_range *held = held_after(work, record->rows.begin);
    if (!readable || !held || held->begin >= record->rows.end)
        return table_delete(in, &at->key);
    if (!may_rewrite)
        return KVK_OK;
    /* Its key may be what is damaged, and then its parts could land on sound records. */
    if (!record_has_sound_layer(record))
        return table_delete(in, &at->key);
    /* Writing may move it. */
    uint8_t *copy = malloc(at->value.size);
    if (!copy)
        return FAIL_MEMORY();
    record->data = memcpy(copy, at->value.data, at->value.size);
    kvk_status status = table_delete(in, &at->key);
    if (status == KVK_OK)
        status = write_held_parts(in, work, record);
    free(copy);
    return status;
}

typedef struct shed_place {
    const shed_block *work; /* NULL at the end */
    key from;               /* empty at a block's start */
} shed_place;

typedef struct shed_pass {
    bool may_rewrite;
    int limit;
    shed_place start, stop; /* of a transaction */
} shed_pass;

/* Deals with the next record that has rows to lose, or else goes on to the next block. */
static kvk_status shed_next(txn *in, bool may_rewrite, shed_place *place)
{
    const shed_block *work = place->work;
    if (place->from.size == 0) {
        place->from = key_block_data(work->block);
        if (may_rewrite && work->open_owner != 0)
            TRY(close_open_record(in, work));
    }
    block_record record = {0};
    scan at;
    TRY(scan_seek(in, &at, &place->from, KEY_BLOCK_END));
    TRY(find_excess(in, work, &at, &record));
    if (!at.value.data) {
        *place = (shed_place){.work = work->next};
        return KVK_OK;
    }
    place->from = key_record(work->block, record.group.number, record.rows.end);
    return shed_record(in, work, &at, &record, may_rewrite);
}

static kvk_status shed_some(txn *in, void *context)
{
    shed_pass *pass = context;
    pass->stop = pass->start;
    for (int i = 0; i < pass->limit && pass->stop.work; i++)
        TRY(shed_next(in, pass->may_rewrite, &pass->stop));
    return KVK_OK;
}

/* What a transaction frees serves only later ones, so on a full disk they start small. */
static kvk_status shed_all(const kvk_store *store, const shed_block *first, bool may_rewrite)
{
    shed_pass pass = {may_rewrite, RECORDS_PER_TRANSACTION, .start.work = first};
    while (pass.start.work) {
        kvk_status status = txn_write(store, shed_some, &pass);
        if (status == KVK_NO_SPACE && pass.limit > 1) {
            pass.limit /= 2;
            continue;
        }
        TRY(status);
        pass.start = pass.stop;
        pass.limit += pass.limit < RECORDS_PER_TRANSACTION;
        admission_yield(store->env);
    }
    return KVK_OK;
}

static kvk_status survey_and_shed(const kvk_store *store, survey *all)
{
    TRY(txn_read(store, survey_in, all));
    /* Whole records go first, which makes the room to rewrite the others. */
    TRY(shed_all(store, all->first, false));
    TRY(shed_all(store, all->first, true));
    if (all->in_doubt)
        return FAIL(KVK_DAMAGED, "some deleted rows are still stored, because a damaged session "
                                 "may share them; repair the store, and run gc again");
    return KVK_OK;
}

kvk_status shed_unheld_rows(const kvk_store *store)
{
    survey all = {0};
    all.last = &all.first;
    kvk_status status = survey_and_shed(store, &all);
    free(all.pieces.at);
    arena_free(&all.memory);
    return status;
}
