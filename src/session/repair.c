/* Repair. Sessions are checked in a snapshot, and only the damaged ones again under the lock. */
#include "core/ranges.h"
#include "session/lookup.h"
#include "session/metadata.h"
#include "session/plan.h"
#include "session/spans.h"
#include "session/verify.h"
#include "storage/block.h"
#include "storage/stage.h"

#include <stdio.h>

/* A misfiled record can hide others until it is gone. */
#define ROUNDS 3

typedef struct patient {
    struct patient *next;
    const char *name;
} patient;

typedef struct repair {
    kvk_store *store;
    kvk_verify_options options;
    arena memory;
    patient *patients, **last;
    kvk_status noting; /* of the callback that lists them */
    const char *name;  /* of the one being mended */
    char outcome[512]; /* what a transaction did; empty for nothing */
} repair;

static void report(repair *work, const char *name)
{
    if (work->outcome[0] != '\0' && work->options.problem)
        work->options.problem(work->options.context, name, work->outcome);
}

static void describe_loss(repair *work, const stored_session *before, int64_t position,
                          uint64_t lost_keys)
{
    size_t used = 0;
    if (position < before->extent.position) {
        kvk_ranges lost = ranges_within(&before->extent.kept, (kvk_range){position, INT64_MAX});
        used = (size_t)snprintf(
            work->outcome, sizeof work->outcome,
            "rewound from %" PRId64 " to %" PRId64 ", losing positions %s%s",
            before->extent.position, position, ranges_describe(&lost).text,
            position == 0 && before->extent.state_position > 0 ? " and its state" : "");
    }
    if (lost_keys > 0)
        (void)snprintf(work->outcome + used, sizeof work->outcome - used,
                       "%slost %" PRIu64 " of its %" PRIu64 " metadata keys", used > 0 ? "; " : "",
                       lost_keys, before->header.metadata.count);
    else if (used == 0)
        (void)snprintf(work->outcome, sizeof work->outcome, "mended its records; nothing was lost");
}

static kvk_status mend_session(txn *in, repair *work, damage found, arena *memory)
{
    stored_session of = {0};
    TRY(session_find(in, work->name, memory, &of));
    const stored_session before = of;
    key entries = key_id(KIND_ENTRY, of.id);
    TRY(entries_drop_damaged(in, &entries));
    if (found.metadata)
        TRY(metadata_mend(in, &of));
    if (found.spans)
        TRY(spans_mend(in, &of, &found.sound_end));
    TRY(session_touch(in, &of));

    kvk_update update = kvk_update_init(work->name);
    if (found.sound_end < of.extent.position)
        update.rewind_to = retention_nearest_rewind(&of.shape, &of.extent, found.sound_end + 1);
    plan rewind;
    TRY(plan_make(in, &update, memory, &rewind));
    TRY(plan_apply(in, &rewind));
    uint64_t keys = before.header.metadata.count;
    describe_loss(work, &before, rewind.after.position,
                  keys > of.header.metadata.count ? keys - of.header.metadata.count : 0);
    return KVK_OK;
}

static kvk_status treat(txn *in, repair *work, arena *memory)
{
    verifier check = {.in = in, .options = kvk_verify_options_init()};
    kvk_status status = verify_session(&check, work->name, memory);
    if (status != KVK_OK || check.problems == 0)
        return status == KVK_NOT_FOUND ? KVK_OK : status;
    if (!check.damage.unreadable)
        return mend_session(in, work, check.damage, memory);
    (void)snprintf(work->outcome, sizeof work->outcome,
                   "deleted, since its name, header or layout was unreadable");
    return session_delete(in, work->name);
}

static kvk_status treat_in(txn *in, void *context)
{
    repair *work = context;
    arena memory = {0};
    work->outcome[0] = '\0';
    kvk_status status = treat(in, work, &memory);
    arena_free(&memory);
    return status;
}

static kvk_status rebuild_in(txn *in, void *context)
{
    repair *work = context;
    uint64_t sessions = in->totals.sessions;
    work->outcome[0] = '\0';
    TRY(bookkeeping_rebuild(in, !work->options.sessions));
    if (in->totals.sessions < sessions)
        (void)snprintf(work->outcome, sizeof work->outcome,
                       "deleted %" PRIu64 " of the sessions, whose names were unreadable",
                       sessions - in->totals.sessions);
    else if (in->changed)
        (void)snprintf(work->outcome, sizeof work->outcome, "put the store's bookkeeping right");
    return KVK_OK;
}

static kvk_status admit(repair *work, const char *name)
{
    patient *added = NULL;
    ALLOC(&work->memory, added, 1);
    TRY(arena_text(&work->memory, name, strlen(name), &added->name));
    *work->last = added;
    work->last = &added->next;
    work->name = added->name;
    return KVK_OK;
}

static void note_problem(void *context, const char *name, const char *message)
{
    repair *work = context;
    (void)message;
    if (name && work->noting == KVK_OK && (!work->name || strcmp(work->name, name) != 0))
        work->noting = admit(work, name);
}

static kvk_status examine(repair *work)
{
    kvk_verify_options options = work->options;
    options.problem = note_problem;
    options.context = work;
    work->patients = NULL;
    work->last = &work->patients;
    work->name = NULL;
    kvk_status status = kvk_verify(work->store, &options);
    if (work->noting != KVK_OK)
        return FAIL_MEMORY();
    return status;
}

/* Rewinding relies on the reference counts, and may leave records with no owner. */
static kvk_status mend_all(repair *work)
{
    TRY(txn_write(work->store, rebuild_in, work));
    report(work, NULL);
    for (const patient *at = work->patients; at; at = at->next) {
        work->name = at->name;
        TRY(txn_write(work->store, treat_in, work));
        report(work, at->name);
    }
    return txn_write(work->store, rebuild_in, work);
}

static kvk_status pages_in(txn *in, void *context)
{
    (void)context;
    return txn_check_pages(in);
}

static kvk_status repair_all(repair *work)
{
    TRY(txn_read(work->store, pages_in, NULL));
    stage_reclaim(work->store);
    for (int round = 0;; round++) {
        kvk_status status = examine(work);
        if (status != KVK_DAMAGED || round == ROUNDS)
            return status;
        TRY(mend_all(work));
    }
}

kvk_status kvk_repair(kvk_store *store, const kvk_verify_options *options)
{
    REQUIRE(store);
    repair work = {.store = store, .options = kvk_verify_options_init()};
    TRY(options_take(&work.options, options, "kvk_verify_options"));
    TRY(store_check_writable(store));
    kvk_status status = repair_all(&work);
    arena_free(&work.memory);
    return status;
}
