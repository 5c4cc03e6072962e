#include "session/space/budget.h"

#include "base/arguments.h"
#include "session/lifetime.h"
#include "storage/blocks/stage.h"
#include "storage/platform.h"

typedef struct drop {
    struct drop *next;
    const char *name;
    uint64_t bytes;
} drop;

typedef struct sweep {
    uint64_t max_bytes;
    int64_t unused_since_ms; /* those last used at or before this date go, whatever the size */
    spared written;
    arena *memory;
    drop_log *log;
} sweep;

static kvk_status drop_session(txn *in, const sweep *work, const char *name)
{
    drop *added = NULL;
    ALLOC(work->memory, added, 1);
    TRY(arena_text(work->memory, name, strlen(name), &added->name));
    uint64_t before = in->totals.live_bytes;
    TRY(session_delete(in, name));
    added->bytes = before - in->totals.live_bytes;
    *(work->log->last ? &work->log->last->next : &work->log->first) = added;
    work->log->last = added;
    work->log->count++;
    return KVK_OK;
}

static bool is_spared(const sweep *work, uint64_t id)
{
    for (size_t i = 0; i < work->written.count; i++)
        if (work->written.ids[i] == id)
            return true;
    return false;
}

/* Deals with the session at one place in the order of use. */
static kvk_status consider(txn *in, const sweep *work, const use_walk *place)
{
    listing filed;
    stored_session found = {.id = place->id};
    uint64_t named = 0;
    kvk_status status = catalog_find(in, found.id, &filed);
    if (status == KVK_OK && filed.id == 0)
        return uses_remove(in, place);
    if (status == KVK_OK)
        status = header_load(in, &found);
    if (status == KVK_OK)
        status = name_find(in, filed.name, &named);
    /* A session that cannot be read may be pinned. */
    if (status != KVK_OK)
        return status == KVK_DAMAGED ? KVK_OK : status;
    if (named != found.id || (found.header.flags & SESSION_PINNED) || is_spared(work, found.id))
        return KVK_OK;
    /* Filing it again keeps the order true, so that it is met once more in its turn. */
    if (found.header.used > filed.filed) {
        TRY(uses_remove(in, place));
        filed.filed = found.header.used;
        return catalog_put(in, &filed);
    }
    if (budget_used(&in->totals) > work->max_bytes || found.header.used_ms <= work->unused_since_ms)
        return drop_session(in, work, filed.name);
    return KVK_OK;
}

static kvk_status sweep_sessions(txn *in, const sweep *work)
{
    use_walk place;
    TRY(uses_begin(in, &place));
    while (!place.ended &&
           (budget_used(&in->totals) > work->max_bytes || work->unused_since_ms != INT64_MIN)) {
        TRY(consider(in, work, &place));
        TRY(uses_next(in, &place));
    }
    return KVK_OK;
}

static kvk_status fail_budget(const txn *in, uint64_t needed)
{
    return FAIL(KVK_NO_SPACE,
                "the store's budget is %" PRIu64 " bytes, but this change and the sessions that "
                "cannot be dropped need at least %" PRIu64
                "; raise the budget, unpin sessions, or append under a window",
                in->totals.budget, needed);
}

kvk_status budget_check(const txn *in, uint64_t new_bytes)
{
    return in->totals.budget != 0 && new_bytes > in->totals.budget ? fail_budget(in, new_bytes)
                                                                   : KVK_OK;
}

kvk_status budget_enforce(txn *in, const totals *before, spared written, arena *memory,
                          drop_log *log)
{
    uint64_t budget = in->totals.budget;
    uint64_t used = budget_used(&in->totals);
    if (budget == 0 || used <= budget || used <= budget_used(before))
        return KVK_OK;
    TRY(sweep_sessions(in, &(sweep){budget, INT64_MIN, written, memory, log}));
    used = budget_used(&in->totals);
    return used <= budget ? KVK_OK : fail_budget(in, used);
}

void drops_report(const drop_log *log, const kvk_drops *to)
{
    for (const drop *at = log->first; at && to && to->report; at = at->next)
        to->report(to->context, at->name, at->bytes);
}

static kvk_status set_budget_in(txn *in, void *bytes)
{
    in->changed = in->totals.budget != *(const uint64_t *)bytes;
    in->totals.budget = *(const uint64_t *)bytes;
    return KVK_OK;
}

kvk_status kvk_set_budget(kvk_store *store, uint64_t bytes)
{
    REQUIRE(store);
    if (bytes > INT64_MAX)
        return FAIL(KVK_LIMIT, "the budget is past the limit of %" PRId64 " bytes", INT64_MAX);
    return txn_write(store, set_budget_in, &bytes);
}

static kvk_status set_margin_in(txn *in, void *stored)
{
    in->changed = in->totals.margin != *(const uint64_t *)stored;
    in->totals.margin = *(const uint64_t *)stored;
    return KVK_OK;
}

kvk_status kvk_set_margin(kvk_store *store, int64_t bytes)
{
    REQUIRE(store);
    if (bytes < KVK_UNSET)
        return FAIL(KVK_INVALID, "the margin must be 0 or more, or KVK_UNSET");
    return txn_write(store, set_margin_in, &(uint64_t){(uint64_t)bytes + 1});
}

typedef struct collection {
    kvk_gc_options options;
    arena memory;
    drop_log log;
    uint64_t left;
} collection;

static kvk_status collect_in(txn *in, void *context)
{
    collection *work = context;
    const kvk_gc_options *options = &work->options;
    sweep rule = {UINT64_MAX, INT64_MIN, {0}, &work->memory, &work->log};
    if (options->max_bytes != KVK_UNSET || in->totals.budget != 0)
        rule.max_bytes =
            options->max_bytes != KVK_UNSET ? (uint64_t)options->max_bytes : in->totals.budget;
    if (options->older_than_ms != KVK_UNSET)
        rule.unused_since_ms = platform_date() - options->older_than_ms;
    work->log = (drop_log){0};
    TRY(sweep_sessions(in, &rule));
    work->left = budget_used(&in->totals);
    /* Only doing it tells which shared blocks would go, so a dry run does it and commits nothing.
     */
    in->changed = work->log.count > 0 && !options->dry_run;
    return KVK_OK;
}

kvk_status kvk_gc(kvk_store *store, const kvk_gc_options *options, uint64_t *live_bytes)
{
    REQUIRE(store);
    collection work = {.options = kvk_gc_options_init()};
    TRY(options_take(&work.options, options, "kvk_gc_options"));
    if (work.options.max_bytes < KVK_UNSET || work.options.older_than_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the size and the age must be 0 or more, or KVK_UNSET");
    if (!work.options.dry_run)
        stage_reclaim(store);
    kvk_status status = txn_write(store, collect_in, &work);
    if (status == KVK_OK)
        drops_report(&work.log, &work.options.drops);
    if (status == KVK_OK && live_bytes)
        *live_bytes = work.left;
    arena_free(&work.memory);
    return status;
}
