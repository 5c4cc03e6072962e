/* kvk_gc(): evicts by age and then by size, in short transactions, and erases all that was ever
 * deleted. */
#include "base/arguments.h"
#include "session/space/budget.h"
#include "session/space/remote_files.h"
#include "storage/blocks/shed.h"
#include "storage/blocks/stage.h"
#include "storage/env/admission.h"
#include "storage/env/holes.h"
#include "storage/env/scrub.h"
#include "storage/platform.h"

/* The most that one transaction does, beyond its last session. */
#define BATCH_SESSIONS 256
#define FULL_DISK_SESSIONS 8 /* whose pages the reserve has room for */
#define BATCH_BYTES ((uint64_t)256 << 20U)

typedef struct progress {
    use_place place; /* how far the search by age has come */
    bool aged, done;
    uint64_t left;
} progress;

typedef struct collection {
    kvk_gc_options options;
    int64_t unused_since_ms;
    progress committed, now;
    arena memory;
    drop_log log;
} collection;

static kvk_status step_by_age(txn *in, collection *work, eviction *batch)
{
    use_place *place = &work->now.place;
    victim found;
    TRY(uses_after(in, place));
    work->now.aged = place->id == 0;
    if (work->now.aged)
        return KVK_OK;
    TRY(victim_at(in, place, &found));
    /* One that was filed anew may now lie behind the search. */
    if (found.session.id == 0 && found.filed.id != 0)
        TRY(victim_at(in, &(use_place){found.filed.list, found.filed.filed, found.filed.id},
                      &found));
    bool stale = found.session.id != 0 && found.session.header.used_ms <= work->unused_since_ms;
    return stale ? evict(in, batch, &found, UINT64_MAX) : KVK_OK;
}

static kvk_status step_by_size(txn *in, collection *work, eviction *batch)
{
    uint64_t limit = in->totals.budget != 0 ? in->totals.budget : UINT64_MAX;
    if (work->options.max_bytes != KVK_UNSET)
        limit = (uint64_t)work->options.max_bytes;
    uint64_t bytes = excess(budget_used(&in->totals), limit);
    victim found = {0};
    if (bytes > 0)
        TRY(eviction_next(in, batch, true, &found));
    work->now.done = found.session.id == 0;
    return work->now.done ? KVK_OK : evict(in, batch, &found, bytes);
}

/* Only doing it tells which shared blocks would go, so a dry run does it all in one transaction,
 * and commits nothing. */
static kvk_status collect_in(txn *in, void *context)
{
    collection *work = context;
    bool dry = work->options.dry_run;
    eviction batch = {.memory = &work->memory, .log = &work->log, .rehearsal = dry};
    uint64_t before = in->totals.live_bytes;
    int most = in->attempts->disk_was_full ? FULL_DISK_SESSIONS : BATCH_SESSIONS;
    work->now = work->committed;
    work->log = (drop_log){0};
    TRY(uses_flush(in));
    for (int steps = 0; !work->now.done; steps++) {
        if (!dry && (steps == most || excess(before, in->totals.live_bytes) > BATCH_BYTES))
            break;
        TRY((work->now.aged ? step_by_size : step_by_age)(in, work, &batch));
    }
    work->now.left = budget_used(&in->totals);
    in->changed &= !dry;
    return KVK_OK;
}

static kvk_status collect(const kvk_store *store, collection *work)
{
    while (!work->committed.done) {
        TRY(txn_write(store, collect_in, work));
        work->committed = work->now;
        drops_report(&work->log, &work->options.drops);
        arena_free(&work->memory);
        admission_yield(store->env);
    }
    return KVK_OK;
}

static kvk_status weigh_in(txn *in, void *left)
{
    *(uint64_t *)left = budget_used(&in->totals);
    return KVK_OK;
}

/* Rows or files that could not be removed keep nothing else from being erased. But a failed scrub
 * may mean that a page in use is listed as free. */
static kvk_status erase(const kvk_store *store, uint64_t *left)
{
    kvk_status status = shed_unheld_rows(store);
    if (status != KVK_OK && status != KVK_NO_SPACE && status != KVK_DAMAGED)
        return status;
    error_message cause;
    error_save(&cause);
    kvk_status removal = remote_files_erase(store);
    if (removal != KVK_OK) {
        status = removal;
        error_save(&cause);
    }
    TRY(txn_read(store, weigh_in, left));
    size_t clean = 0;
    TRY(scrub_pages(store, &clean));
    TRY(holes_give_back(store, clean));
    error_restore(&cause);
    return status;
}

kvk_status kvk_gc(kvk_store *store, const kvk_gc_options *options, uint64_t *live_bytes)
{
    REQUIRE(store);
    collection work = {.options = kvk_gc_options_init()};
    TRY(options_take(&work.options, options, "kvk_gc_options"));
    if (work.options.max_bytes < KVK_UNSET || work.options.older_than_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the size and the age must be 0 or more, or KVK_UNSET");
    work.unused_since_ms = platform_date() - work.options.older_than_ms;
    work.committed.aged = work.options.older_than_ms == KVK_UNSET;
    if (!work.options.dry_run) {
        TRY(store_check_writable(store));
        TRY(scrub_check(store));
        stage_reclaim(store);
        kvk_status status = uses_commit(store);
        TRY(status == KVK_NO_SPACE ? KVK_OK : status);
    }
    kvk_status status = collect(store, &work);
    arena_free(&work.memory);
    TRY(status);
    status = work.options.dry_run ? KVK_OK : erase(store, &work.committed.left);
    if (live_bytes)
        *live_bytes = work.committed.left;
    return status;
}
