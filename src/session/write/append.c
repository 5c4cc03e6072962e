/* An append, from kvk_append() to LMDB. Trims, rewinds, forks, copies and saves take this path too.
 *
 * 1. update_check.c checks what needs no store.
 * 2. txn_write() (storage/env/txn.c) takes the writer's lock, and runs attempt_in() in a
 * transaction.
 * 3. start.c loads the session. plan.c works out what each lane will hold, with the pure functions
 *    of core/retention.c, and plan_runs.c cuts the new rows into runs. Nothing is written yet.
 * 4. apply.c writes the runs (storage/blocks/tail.c for a few rows, run.c for many; record.c adds
 *    the checksums, and storage/env/table.c calls LMDB), evicts, and writes the header.
 * 5. space/make_room.c evicts for the budget and the margin, and txn_write() commits.
 *
 * A large update has its room made first, by evictions that are a commit of their own, and
 * again as it is staged, if others have taken it. A prompt with no name that lacks room is
 * shortened, and planned again.
 *
 * If there is too much for one transaction, step 4 begins a stage instead (storage/blocks/stage.c).
 * The rows go into that, a few MiB to a commit, and a second attempt publishes them. */
#include "session/write/append.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "session/reuse/base.h"
#include "session/space/budget.h"
#include "session/space/make_room.h"
#include "session/write/continuity.h"
#include "storage/blocks/stage.h"
#include "storage/index/lookup.h"

/* The plans of one attempt. */
typedef struct attempt {
    arena memory;
    update_plan *plans;
    row_run **large; /* the runs that are staged, or have to be */
    size_t large_count;
    stage stage;
    drop_log drops;
    int64_t left_out; /* tokens that there is no room for */
    kvk_base base;
} attempt;

typedef struct append {
    const kvk_store *store;
    const kvk_update *updates;
    size_t count;
    operation how;
    bool wants_base;
    attempt current;
    attempt staged; /* the attempt whose stage has been written, if any */
    enum {
        APPLIED,
        ROOM_REHEARSED,
        ROOM_MADE,
        STAGE_BEGUN,
        STAGE_OUTDATED
    } outcome;
    room_fit fit;
    bool has_room;
    bool counted; /* in the env's own_stages */
    int64_t dropped_sessions;
} append;

static kvk_status plan_all(txn *in, void *context)
{
    append *work = context;
    attempt *current = &work->current;
    arena_free(&current->memory);
    *current = (attempt){0};
    ALLOC(&current->memory, current->plans, work->count);
    for (size_t i = 0; i < work->count; i++)
        TRY(plan_make(in, &work->updates[i], work->how, &current->memory, &current->plans[i]));
    return KVK_OK;
}

/* A source may be slow, so it is never called under the writer's lock. */
static kvk_status choose_large_runs(attempt *current, size_t count)
{
    size_t runs = 0;
    for (size_t i = 0; i < count; i++)
        runs += current->plans[i].run_count;
    current->large = arena_alloc(&current->memory, runs, sizeof(row_run *));
    if (!current->large)
        return FAIL_MEMORY();
    uint64_t room = TRANSACTION_BUDGET;
    for (const update_plan *plan = current->plans; plan < current->plans + count; plan++)
        for (row_run *added = plan->runs; added < plan->runs + plan->run_count; added++) {
            bool fits = !added->feed.source && run_bytes(added) <= room;
            room -= fits ? run_bytes(added) : 0;
            if (!fits)
                current->large[current->large_count++] = added;
        }
    return KVK_OK;
}

static bool same_rows(const row_run *a, const row_run *b)
{
    return a->feed.update == b->feed.update && a->checkpoint == b->checkpoint &&
           a->feed.lane->number == b->feed.lane->number &&
           a->feed.state_index == b->feed.state_index && a->rows.begin == b->rows.begin &&
           a->rows.end == b->rows.end && (!a->feed.update->pages || a->origin == b->origin);
}

/* Others may have changed the sessions during staging. The blocks still serve if the same rows
 * are wanted, even at other positions, unless those chose the rows from pages. */
static bool adopt_stage(append *work)
{
    attempt *now = &work->current;
    const attempt *then = &work->staged;
    for (size_t i = 0; i < work->count; i++)
        if (now->plans[i].session.shape.checksum != then->plans[i].session.shape.checksum)
            return false;
    if (now->large_count != then->large_count)
        return false;
    for (size_t i = 0; i < now->large_count; i++) {
        if (!same_rows(now->large[i], then->large[i]))
            return false;
        now->large[i]->first_block = then->large[i]->first_block;
        now->large[i]->geometry = then->large[i]->geometry;
    }
    return true;
}

static kvk_status note_base(txn *in, attempt *current)
{
    const stored_session *written = &current->plans[0].session;
    listing filed;
    TRY(catalog_find(in, written->id, &filed));
    current->base = base_of(written, filed.name);
    current->base.opaque[BASE_FLAGS] = current->plans[0].approach != REUSE ? BASE_SAVED : 0;
    return KVK_OK;
}

static kvk_status apply_all(txn *in, append *work, const totals *before)
{
    attempt *current = &work->current;
    for (update_plan *plan = current->plans; plan < current->plans + work->count; plan++)
        TRY(work->how.apply ? work->how.apply(in, work->how.context, plan) : plan_apply(in, plan));
    if (budget_applies(in, before))
        TRY(make_room_after(in, current->plans, work->count, &current->drops, &current->left_out));
    return work->wants_base ? note_base(in, current) : KVK_OK;
}

static kvk_status attempt_in(txn *in, void *context)
{
    append *work = context;
    attempt *current = &work->current;
    current->left_out = 0;
    TRY(uses_flush(in));
    const totals before = in->totals;
    TRY(plan_all(in, work));
    if (!work->has_room && !work->staged.plans) {
        room_fit known = work->fit;
        TRY(make_room_before(in, current->plans, work->count, &current->drops, &current->left_out,
                             &work->fit));
        work->outcome = work->fit == known ? ROOM_MADE : ROOM_REHEARSED;
        if (current->left_out > 0 || in->totals.revision != before.revision ||
            in->totals.sessions != before.sessions) {
            in->changed &= work->outcome == ROOM_MADE;
            return KVK_OK;
        }
    }
    TRY(choose_large_runs(current, work->count));
    if (work->staged.plans) {
        work->outcome = STAGE_OUTDATED;
        if (!adopt_stage(work))
            return KVK_OK;
        TRY(stage_finish(in, &work->staged.stage));
    } else if (current->large_count > 0) {
        if (!work->counted)
            atomic_fetch_add(&in->env->own_stages, 1);
        work->counted = true;
        work->outcome = STAGE_BEGUN;
        return stage_begin(in, current->large, current->large_count, &current->stage);
    }
    work->outcome = APPLIED;
    return apply_all(in, work, &before);
}

static void drop_stage(append *work)
{
    if (work->staged.plans)
        stage_discard(work->store, work->staged.stage.first_block);
    arena_free(&work->staged.memory);
    work->staged = (attempt){0};
}

static void report_drops(append *work, drop_log *drops)
{
    work->dropped_sessions += drops->count;
    drops_report(drops, &work->updates[0].drops);
}

typedef struct staging {
    append *work;
    uint64_t done;
    kvk_status status;
    error_message cause;
} staging;

static kvk_status keep_room_in(txn *in, void *context)
{
    const staging *at = context;
    attempt *staged = &at->work->staged;
    staged->drops = (drop_log){0};
    return make_room_during(in, staged->plans, at->work->count, &staged->drops, at->done);
}

/* Whether the rows fit in the end is for their publication to find. */
static bool between_slabs(void *context, uint64_t done, uint64_t total)
{
    staging *at = context;
    append *work = at->work;
    at->done = done;
    at->status = progress_report(&work->updates[0].progress, done, total);
    bool more = done < total && (done > 0 || total > TRANSACTION_BUDGET);
    if (at->status == KVK_OK && more && work->fit != FIT_DOUBTFUL) {
        kvk_status status = txn_write(work->store, keep_room_in, at);
        if (status == KVK_OK)
            report_drops(work, &work->staged.drops);
        at->status = status == KVK_NO_SPACE ? KVK_OK : status;
    }
    error_save(&at->cause);
    return at->status == KVK_OK;
}

static kvk_status write_stage(append *work)
{
    work->staged = work->current;
    work->current = (attempt){0};
    attempt *staged = &work->staged;
    for (size_t i = 0; i < work->count; i++)
        staged->plans[i].memory = &staged->memory;
    staging at = {.work = work};
    kvk_status status = stage_write(work->store, &staged->stage, staged->large, staged->large_count,
                                    &(kvk_progress){between_slabs, &at});
    if (at.status == KVK_OK)
        return status;
    error_restore(&at.cause);
    return at.status;
}

static kvk_status attempt_until_applied(append *work)
{
    for (;;) {
        attempt *current = &work->current;
        kvk_status status = txn_write(work->store, attempt_in, work);
        if (status != KVK_OK && (status != KVK_NO_SPACE || current->left_out == 0))
            return status;
        if (status == KVK_OK && work->outcome != ROOM_REHEARSED) {
            report_drops(work, &current->drops);
            work->has_room |= work->outcome == ROOM_MADE;
        }
        if (current->left_out > 0)
            TRY(current->plans->shorten(work->how.context, current->left_out));
        else if (work->outcome == APPLIED)
            return KVK_OK;
        if (current->left_out > 0 || work->outcome != STAGE_BEGUN) {
            drop_stage(work);
            continue;
        }
        TRY(write_stage(work));
    }
}

static kvk_status append_all(append *work)
{
    stage_reclaim(work->store);
    kvk_status status = attempt_until_applied(work);
    if (status != KVK_OK)
        drop_stage(work);
    arena_free(&work->staged.memory);
    if (work->counted)
        atomic_fetch_sub(&work->store->env->own_stages, 1);
    if (status == KVK_OK)
        stage_reclaim(work->store);
    return status;
}

kvk_status append_run(const kvk_store *store, const kvk_update *updates, size_t count,
                      operation how, kvk_change *changes, kvk_base *base)
{
    append work = {store, updates, count, how, .wants_base = base != NULL};
    bool dry = (updates[0].flags & KVK_DRY_RUN) != 0;
    kvk_status status = dry ? txn_read(store, plan_all, &work) : append_all(&work);
    for (size_t i = 0; status == KVK_OK && changes && i < count; i++)
        changes[i] = work.current.plans[i].change;
    for (size_t i = 0; status == KVK_OK && !dry && i < count; i++)
        if (!work.current.plans[i].leaves_gap)
            continuity_note(store->env, updates[i].session, work.current.plans[i].change.position);
    if (status == KVK_OK && base && !dry)
        *base = work.current.base;
    if (status == KVK_OK && changes)
        changes[0].dropped_sessions = work.dropped_sessions;
    arena_free(&work.current.memory);
    return status;
}

static kvk_status distinct_check(const kvk_update *updates, size_t count, arena *memory)
{
    const char **names = NULL;
    ALLOC(memory, names, count);
    for (size_t i = 0; i < count; i++)
        names[i] = updates[i].session;
    names_sort(names, count);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return FAIL(KVK_INVALID, "session \"%s\" is updated twice; join the two updates",
                        names[i]);
    return KVK_OK;
}

/* The caller's array has the caller's idea of the struct's size. */
static kvk_status updates_take(const kvk_update *given, size_t count, arena *memory,
                               const kvk_update **taken)
{
    kvk_update *updates = NULL;
    ALLOC(memory, updates, count);
    for (size_t i = 0; i < count; i++) {
        updates[i] = kvk_update_init(NULL);
        TRY(options_take(&updates[i], (const char *)given + i * given->size, "kvk_update"));
        TRY(session_name_check(updates[i].session));
        TRY(update_check(&updates[i]));
        if (updates[i].flags & ~updates[0].flags & KVK_DRY_RUN)
            return FAIL(KVK_INVALID, "KVK_DRY_RUN stands for all updates; set it on the first");
    }
    *taken = updates;
    return count > 1 ? distinct_check(updates, count, memory) : KVK_OK;
}

kvk_status kvk_append_many(kvk_store *store, const kvk_update *updates, size_t count,
                           kvk_change *changes)
{
    REQUIRE(store);
    if (count == 0)
        return KVK_OK;
    REQUIRE(updates);
    arena memory = {0};
    const kvk_update *taken = NULL;
    kvk_status status = updates_take(updates, count, &memory, &taken);
    if (status == KVK_OK)
        status = append_run(store, taken, count, (operation){.start = start_named}, changes, NULL);
    arena_free(&memory);
    return status;
}
