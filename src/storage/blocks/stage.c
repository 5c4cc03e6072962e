#include "storage/blocks/stage.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "storage/env/admission.h"
#include "storage/env/lock.h"

#include <stdlib.h>

/* Each transaction syncs, so larger ones write faster; but they keep other writers waiting. */
#define FIRST_SLAB_BYTES ((size_t)4 << 20U)
#define SLAB_BYTES ((size_t)16 << 20U)
#define SLAB_RECORDS 512
#define DISCARDS_PER_TRANSACTION 256
#define DISCARD_WAIT_MS 500

kvk_status stage_parse(const key *name, slice value, stage *found)
{
    if (name->size != KEY_ID_END || !unseal_into(name, value, found, sizeof *found) ||
        found->first_block != key_number(name, 1) || found->pid < 0 || found->pid > INT32_MAX)
        return FAIL_DAMAGED("the record of a large append in progress");
    return KVK_OK;
}

static kvk_status stage_put(txn *in, const stage *put)
{
    key name = key_id(KIND_STAGE, put->first_block);
    return table_put_sealed(in, &name, put, sizeof *put);
}

/* An absent stage comes back as zeros. */
static kvk_status stage_get(txn *in, uint64_t id, stage *found)
{
    key name = key_id(KIND_STAGE, id);
    slice value;
    *found = (stage){0};
    TRY(table_get(in, &name, &value));
    return value.data ? stage_parse(&name, value, found) : KVK_OK;
}

static kvk_status stage_delete(txn *in, const stage *deleted)
{
    key name = key_id(KIND_STAGE, deleted->first_block);
    in->totals.stages--;
    in->totals.staged_bytes -= deleted->bytes;
    return table_delete(in, &name);
}

/* Takes into a stage what the store's live bytes have gained or lost since they were `before`. */
static kvk_status stage_account(txn *in, stage *changed, uint64_t before)
{
    changed->bytes += in->totals.live_bytes - before;
    in->totals.staged_bytes += in->totals.live_bytes - before;
    return stage_put(in, changed);
}

kvk_status stage_begin(txn *in, row_run *const *runs, size_t count, stage *begun)
{
    *begun = (stage){.first_block = in->totals.next_id, .pid = in->env->id};
    for (size_t i = 0; i < count; i++) {
        runs[i]->first_block = txn_new_ids(in, run_block_count(runs[i]));
        begun->block_count += run_block_count(runs[i]);
    }
    in->totals.stages++;
    return stage_put(in, begun);
}

static kvk_status stage_check(txn *in, const stage *own, stage *found)
{
    TRY(stage_get(in, own->first_block, found));
    if (found->pid != own->pid)
        return FAIL(KVK_BUSY,
                    "another process took this one for dead and discarded its unfinished append; "
                    "try again");
    return KVK_OK;
}

kvk_status stage_finish(txn *in, const stage *finished)
{
    stage found;
    TRY(stage_check(in, finished, &found));
    return stage_delete(in, &found);
}

/* Records that wait for one transaction. Those from a source are built beforehand, in `bytes`. */
typedef struct slab {
    kvk_store store;
    const stage *stage;
    const kvk_progress *progress;
    uint64_t done, total;
    size_t count, used, limit;
    size_t built;
    block_record records[SLAB_RECORDS];
    const feed *feeds[SLAB_RECORDS];
    uint8_t bytes[];
} slab;

static kvk_status slab_put(txn *in, void *context)
{
    const slab *full = context;
    uint64_t before = in->totals.live_bytes;
    stage found;
    TRY(stage_check(in, full->stage, &found));
    for (size_t i = 0; i < full->count; i++) {
        const block_record *put = &full->records[i];
        key name = record_key(put);
        size_t size = record_size(put);
        uint8_t *value = NULL;
        TRY(table_reserve(in, &name, size, &value));
        if (put->data)
            memcpy(value, put->data, size);
        else
            TRY(record_build(put, NULL, full->feeds[i], 0, value));
    }
    return stage_account(in, &found, before);
}

static kvk_status slab_flush(slab *full)
{
    admission_yield(full->store.env);
    TRY(txn_write(&full->store, slab_put, full));
    full->count = full->used = full->built = 0;
    full->limit = 2 * full->limit < SLAB_BYTES ? 2 * full->limit : SLAB_BYTES;
    return progress_report(full->progress, full->done, full->total);
}

static kvk_status slab_add(slab *to, const row_run *from, block_record record)
{
    size_t size = record_size(&record);
    if (to->count == SLAB_RECORDS || (to->count > 0 && to->used + size > to->limit))
        TRY(slab_flush(to));
    if (from->feed.source) {
        record.data = to->bytes + to->built;
        TRY(record_build(&record, NULL, &from->feed, 0, to->bytes + to->built));
        to->built += size;
    }
    to->feeds[to->count] = &from->feed;
    to->records[to->count++] = record;
    to->used += size;
    for (size_t i = 0; i < record.group.count; i++)
        to->done += record.group.layers[i].bytes * (uint64_t)range_size(record.rows);
    return KVK_OK;
}

static kvk_status slab_run(slab *work, row_run *const *runs, size_t count)
{
    TRY(progress_report(work->progress, 0, work->total));
    for (size_t i = 0; i < count; i++)
        for (block_record at = {0}; run_next_record(runs[i], &at);)
            TRY(slab_add(work, runs[i], at));
    return slab_flush(work);
}

kvk_status stage_write(const kvk_store *store, const stage *into, row_run *const *runs,
                       size_t count, const kvk_progress *progress)
{
    _Static_assert(KVK_MAX_ROW_BYTES + RECORD_TARGET <= SLAB_BYTES, "a record must fit a slab");
    bool fetches = false;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        fetches |= runs[i]->feed.source != NULL;
        total += run_bytes(runs[i]);
    }
    slab *work = malloc(sizeof *work + (fetches ? SLAB_BYTES : 0));
    if (!work)
        return FAIL_MEMORY();
    *work = (slab){*store, into, progress, .total = total, .limit = FIRST_SLAB_BYTES};
    /* Nothing is promised until the stage is published, and that syncs what came before. */
    if (store->options.durability == KVK_DURABLE)
        work->store.options.durability = KVK_RELAXED;
    kvk_status status = slab_run(work, runs, count);
    free(work);
    return status;
}

typedef struct discard {
    uint64_t id;
    bool done;
} discard;

static kvk_status discard_some(txn *in, void *context)
{
    discard *work = context;
    stage found;
    TRY(stage_get(in, work->id, &found));
    work->done = true;
    if (found.first_block == 0)
        return KVK_OK;
    uint64_t before = in->totals.live_bytes;
    key from = key_block_data(found.first_block);
    scan at;
    TRY(scan_seek(in, &at, &from, 0));
    for (int deleted = 0;
         at.value.data && key_number(&at.key, 0) - found.first_block < found.block_count;
         deleted++) {
        if (deleted == DISCARDS_PER_TRANSACTION) {
            work->done = false;
            found.pid = 0;
            return stage_account(in, &found, before);
        }
        TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    return stage_delete(in, &found);
}

/* The caller may have just given up waiting, and a later writer can do this as well. */
static kvk_status discard_all(const kvk_store *store, uint64_t id)
{
    kvk_store brief = *store;
    brief.options.waiting = (kvk_waiting){0};
    if (brief.options.timeout_ms < 0 || brief.options.timeout_ms > DISCARD_WAIT_MS)
        brief.options.timeout_ms = DISCARD_WAIT_MS;
    for (discard work = {id, false}; !work.done;) {
        TRY(txn_write(&brief, discard_some, &work));
        admission_yield(store->env);
    }
    return KVK_OK;
}

void stage_discard(const kvk_store *store, uint64_t id)
{
    error_message cause;
    error_save(&cause);
    (void)discard_all(store, id);
    error_restore(&cause);
}

static bool is_abandoned(env *shared, const stage *found)
{
    if (found->pid == shared->id)
        return atomic_load(&shared->own_stages) == 0;
    return found->pid == 0 || !lock_is_owned(shared->file, lock_of_process(found->pid));
}

static kvk_status find_abandoned(txn *in, void *context)
{
    uint64_t *id = context;
    key prefix = key_kind(KIND_STAGE);
    scan at;
    *id = 0;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data && *id == 0) {
        stage found;
        if (stage_parse(&at.key, at.value, &found) == KVK_OK && is_abandoned(in->env, &found))
            *id = found.first_block;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

void stage_reclaim(const kvk_store *store)
{
    uint64_t id = 0;
    while (atomic_load(&store->env->stages_seen) &&
           txn_read(store, find_abandoned, &id) == KVK_OK && id != 0)
        if (discard_all(store, id) != KVK_OK)
            break;
}
