/* Repair. Sessions are checked in a snapshot, and only the damaged ones again under the lock. */
#include "base/ranges.h"
#include "session/check/bookkeeping.h"
#include "session/check/derived.h"
#include "session/check/verify.h"
#include "session/checkpoint.h"
#include "session/lifetime.h"
#include "session/write/plan.h"
#include "storage/blocks/block.h"
#include "storage/blocks/stage.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"
#include "storage/index/spans.h"
#include "storage/index/trie.h"

#include <stdarg.h>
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
    kvk_status noting;  /* of the callback that lists them */
    const char *name;   /* of the one being mended */
    char outcome[1024]; /* what a transaction did; empty for nothing */
} repair;

static void report(repair *work, const char *name)
{
    if (work->outcome[0] != '\0' && work->options.problem)
        work->options.problem(work->options.context, name, work->outcome);
}

static __attribute__((format(printf, 2, 3))) void say(repair *work, const char *format, ...)
{
    size_t used = strlen(work->outcome);
    if (used > 0)
        used += (size_t)snprintf(work->outcome + used, sizeof work->outcome - used, "; ");
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(work->outcome + used, sizeof work->outcome - used, format, arguments);
    va_end(arguments);
}

static kvk_status mend_checkpoints(txn *in, repair *work, stored_session *session, uint64_t damaged,
                                   arena *memory)
{
    kvk_status status = checkpoints_load(in, memory, session);
    if (status == KVK_DAMAGED) {
        say(work, "lost all its checkpoints");
        return checkpoints_discard(in, session);
    }
    TRY(status);
    size_t count = session->checkpoints.count;
    for (size_t i = count; i-- > 0;)
        if (damaged >> i & 1U)
            TRY(checkpoint_drop(in, session, i));
    if (session->checkpoints.count < count)
        say(work, "lost %zu of its %zu checkpoints", count - session->checkpoints.count, count);
    return checkpoints_put(in, session);
}

static kvk_status mend_metadata(txn *in, repair *work, stored_session *session)
{
    uint64_t keys = session->header.metadata.count;
    TRY(metadata_mend(in, session));
    if (session->header.metadata.count < keys)
        say(work, "lost %" PRIu64 " of its %" PRIu64 " metadata keys",
            keys - session->header.metadata.count, keys);
    return KVK_OK;
}

/* Without its state, a session has only its checkpoints to go back to. */
static int64_t newest_sound_position(const stored_session *session, damage found)
{
    int64_t below = min64(found.sound_end, session->extent.position) + 1;
    if (found.state)
        return checkpoint_below(&session->checkpoints,
                                min64(below, session->extent.state_position));
    return found.sound_end < session->extent.position
               ? retention_nearest_rewind(&session->shape, &session->extent, &session->checkpoints,
                                          below)
               : KVK_UNSET;
}

static kvk_status mend_session(txn *in, repair *work, damage found, arena *memory)
{
    stored_session session = {0};
    TRY(session_find(in, work->name, memory, &session));
    TRY(entries_drop_damaged(in, session.id));
    TRY(mend_checkpoints(in, work, &session, found.checkpoints, memory));
    if (found.metadata)
        TRY(mend_metadata(in, work, &session));
    if (found.spans)
        TRY(spans_mend(in, &session, &found.sound_end));
    session.header.flags &= ~(uint64_t)SESSION_WITHDRAWN;
    TRY(session_touch(in, &session));

    kvk_update update = kvk_update_init(work->name);
    update.rewind_to = newest_sound_position(&session, found);
    update_plan rewind;
    TRY(trie_remove(in, session.id));
    TRY(plan_make(in, &update, (operation){.start = start_named}, memory, &rewind));
    TRY(plan_apply(in, &rewind));
    int64_t position = rewind.after.position;
    kvk_ranges lost = ranges_within(&session.extent.kept, (kvk_range){position, INT64_MAX});
    if (lost.count > 0)
        say(work, "rewound from %" PRId64 " to %" PRId64 ", losing positions %s%s",
            session.extent.position, position, ranges_describe(&lost).text,
            position == 0 && session.extent.state_position > 0 ? " and its state" : "");
    if (work->outcome[0] == '\0')
        say(work, "mended its records; nothing was lost");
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

static kvk_status reindex_in(txn *in, void *context)
{
    (void)context;
    return derived_rebuild(in);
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
    bool whole = !work->options.sessions;
    TRY(txn_write(work->store, rebuild_in, work));
    if (whole)
        TRY(txn_write(work->store, reindex_in, NULL));
    if (whole && !work->patients && work->outcome[0] == '\0')
        say(work, "made the store's indexes anew; nothing was lost");
    report(work, NULL);
    for (const patient *at = work->patients; at; at = at->next) {
        work->name = at->name;
        TRY(txn_write(work->store, treat_in, work));
        report(work, at->name);
    }
    if (whole && work->patients)
        TRY(txn_write(work->store, reindex_in, NULL));
    TRY(txn_write(work->store, rebuild_in, work));
    report(work, NULL);
    return KVK_OK;
}

static kvk_status pages_in(txn *in, void *context)
{
    (void)context;
    return txn_check_pages(in);
}

static kvk_status mend_until_sound(repair *work)
{
    for (int round = 0;; round++) {
        kvk_status status = examine(work);
        if (status != KVK_DAMAGED || round == ROUNDS)
            return status;
        TRY(mend_all(work));
    }
}

static kvk_status repair_all(repair *work)
{
    const kvk_verify_options given = work->options;
    TRY(txn_read(work->store, pages_in, NULL));
    stage_reclaim(work->store);
    if (!given.sessions)
        return mend_until_sound(work);
    /* A missing name is refused before any change. Afterwards it is one that had to be deleted. */
    kvk_status status = examine(work);
    if (status != KVK_DAMAGED)
        return status;
    work->options.session_count = 1;
    for (size_t i = 0; i < given.session_count; i++) {
        work->options.sessions = &given.sessions[i];
        status = mend_until_sound(work);
        TRY(status == KVK_NOT_FOUND ? KVK_OK : status);
    }
    return KVK_OK;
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
