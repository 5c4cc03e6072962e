#include "session/read/snapshot.h"

#include "base/ranges.h"
#include "core/layout.h"
#include "core/model.h"
#include "session/digest.h"
#include "storage/env/processes.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"
#include "storage/index/salvage.h"
#include "storage/index/spans.h"

#include <stdlib.h>

kvk_status kvk_snapshot_begin(kvk_store *store, const kvk_read_options *options,
                              kvk_snapshot **snapshot)
{
    REQUIRE(snapshot);
    *snapshot = NULL;
    REQUIRE(store);
    kvk_snapshot begun = {.options = kvk_read_options_init(), .store = *store};
    TRY(options_take(&begun.options, options, "kvk_read_options"));
    if (begun.options.threads < 1 || begun.options.threads > KVK_MAX_THREADS)
        return FAIL(KVK_INVALID, "a read takes 1 to %d threads, not %" PRIu32, KVK_MAX_THREADS,
                    begun.options.threads);
    TRY(txn_begin_read(store, &begun.txn));
    *snapshot = malloc(sizeof **snapshot);
    if (!*snapshot) {
        txn_end_read(&begun.txn);
        return FAIL_MEMORY();
    }
    env_retain(store->env);
    **snapshot = begun;
    return KVK_OK;
}

void kvk_snapshot_end(kvk_snapshot *snapshot)
{
    if (!snapshot)
        return;
    txn_end_read(&snapshot->txn);
    env_release(snapshot->txn.env);
    arena_free(&snapshot->memory);
    free(snapshot);
}

kvk_status snapshot_check(const kvk_snapshot *snapshot)
{
    REQUIRE(snapshot);
    return env_check_owner(snapshot->txn.env);
}

kvk_status kvk_store_usage(kvk_snapshot *snapshot, const kvk_usage **usage)
{
    TRY(snapshot_check(snapshot));
    REQUIRE(usage);
    kvk_usage *found = NULL;
    ALLOC(&snapshot->memory, found, 1);
    found->sessions = snapshot->txn.totals.sessions;
    found->live_bytes = snapshot->txn.totals.live_bytes;
    found->budget = snapshot->txn.totals.budget;
    found->format_version = KVK_FORMAT_VERSION;
    kvk_counters *counters = NULL;
    ALLOC(&snapshot->memory, counters, 1);
    *counters = snapshot->txn.totals.counters;
    pending_add_counts_to(&snapshot->store.env->pending, counters);
    found->counters = counters;
    *usage = found;
    return txn_measure(&snapshot->txn, found);
}

kvk_status kvk_list(kvk_snapshot *snapshot, const char *const **names, size_t *count)
{
    TRY(snapshot_check(snapshot));
    REQUIRE(names);
    REQUIRE(count);
    bool salvaging = snapshot->store.options.access == KVK_SALVAGE;
    return (salvaging ? salvage_names : session_names)(&snapshot->txn, &snapshot->memory, names,
                                                       count);
}

kvk_status kvk_list_processes(kvk_snapshot *snapshot, const kvk_process *const **processes,
                              size_t *count)
{
    TRY(snapshot_check(snapshot));
    REQUIRE(processes);
    REQUIRE(count);
    kvk_process *found = NULL;
    TRY(processes_list(&snapshot->txn, &snapshot->memory, &found, count));
    const kvk_process **pointers = arena_alloc(&snapshot->memory, *count, sizeof(kvk_process *));
    if (!pointers)
        return FAIL_MEMORY();
    for (size_t i = 0; i < *count; i++)
        pointers[i] = &found[i];
    *processes = pointers;
    return KVK_OK;
}

static kvk_session describe(const stored_session *stored)
{
    const session_shape *shape = &stored->shape;
    const extent *at = &stored->extent;
    kvk_session public = {
        .model = shape->model,
        .layout = shape->layout,
        .tensor_count = shape->tensor_count,
        .state_count = shape->state_count,
        .seq_len = retention_seq_len(shape, at),
        .position = at->position,
        .revision = stored->header.revision,
        .epoch = stored->header.epoch,
        .sinks = at->sinks,
        .inexact_from = at->inexact_from,
        .state_position = at->state_position,
        .resume_position =
            shape->state_count == 0
                ? at->position
                : retention_nearest_resume(shape, at, &stored->checkpoints, at->position + 1),
        .history = {.kept = at->kept, .digest_end = stored->header.digest_end},
        .has_ids = at->has_ids,
        .bytes = retention_bytes(shape, at) + stored->header.metadata.bytes,
        .created_ms = stored->header.created_ms,
        .changed_ms = stored->header.changed_ms,
        .used_ms = stored->header.used_ms,
        .scope = shape->scope,
        .pinned = (stored->header.flags & SESSION_PINNED) != 0,
        .unnamed = (stored->header.flags & SESSION_UNNAMED) != 0,
        .checkpoint_count = stored->checkpoints.count,
        .max_checkpoints = stored->header.max_checkpoints,
    };
    memcpy(public.history.digest, stored->header.digest, KVK_DIGEST_BYTES);
    return public;
}

static kvk_status show(kvk_snapshot *snapshot, const stored_session *session, const char *name,
                       const kvk_session **shown)
{
    found_session *found = NULL;
    ALLOC(&snapshot->memory, found, 1);
    *found = (found_session){describe(session), snapshot, *session};
    TRY(arena_text(&snapshot->memory, name, strlen(name), &found->public.name));
    *shown = &found->public;
    return KVK_OK;
}

kvk_status kvk_find(kvk_snapshot *snapshot, const char *name, const kvk_session **session)
{
    REQUIRE(session);
    *session = NULL;
    TRY(snapshot_check(snapshot));
    TRY(session_name_check(name));
    stored_session found = {0};
    TRY(session_find(&snapshot->txn, name, &snapshot->memory, &found));
    TRY(error_in_session(checkpoints_load(&snapshot->txn, &snapshot->memory, &found), name));
    return show(snapshot, &found, name, session);
}

kvk_status snapshot_show_at(kvk_snapshot *snapshot, const stored_session *session, const char *name,
                            int64_t position, const kvk_session **shown)
{
    stored_session then;
    kvk_span last;
    TRY(error_in_session(session_as_at(session, position, &then), name));
    while (then.checkpoints.count > 0 &&
           then.checkpoints.at[then.checkpoints.count - 1].position > position)
        then.checkpoints.count--;
    digest_rewind(&then);
    TRY(error_in_session(spans_find(&snapshot->txn, session, position, &last), name));
    if (last.positions.begin < position && position < last.positions.end)
        retention_mark_inexact(&then.extent, last.positions.begin);
    return show(snapshot, &then, name, shown);
}

kvk_status kvk_find_at(const kvk_session *session, int64_t position, const kvk_session **earlier)
{
    const found_session *found = NULL;
    REQUIRE(earlier);
    *earlier = NULL;
    TRY(found_from(session, &found));
    if (position < 0)
        return FAIL(KVK_INVALID, "the position is %" PRId64 ", but must be 0 or more", position);
    return snapshot_show_at(found->snapshot, &found->stored, session->name, position, earlier);
}

kvk_status kvk_read_checkpoints(const kvk_session *session, const kvk_checkpoint **checkpoints,
                                size_t *count)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(checkpoints);
    REQUIRE(count);
    const checkpoint_list *stored = &found->stored.checkpoints;
    kvk_checkpoint *listed = NULL;
    ALLOC(&found->snapshot->memory, listed, stored->count);
    for (size_t i = 0; i < stored->count; i++)
        listed[i] = (kvk_checkpoint){stored->at[i].position, stored->at[i].label, NULL};
    *checkpoints = listed;
    *count = stored->count;
    return KVK_OK;
}

kvk_status kvk_check(const kvk_session *session, const kvk_model *model, const kvk_layout *layout)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    if (model)
        TRY(model_check(model));
    if (layout)
        TRY(layout_check(layout));
    return error_in_session(shape_compare(&found->stored.shape, NULL, model, layout),
                            session->name);
}

kvk_status kvk_held(const kvk_session *session, uint32_t layer, kvk_ranges *held)
{
    const found_session *found = NULL;
    const kvk_layer *wanted = NULL;
    TRY(found_from(session, &found));
    REQUIRE(held);
    TRY(error_in_session(shape_layer(&found->stored.shape, layer, &wanted), session->name));
    *held = kvk_layer_holds(wanted, &session->history.kept, session->position);
    return KVK_OK;
}

kvk_status kvk_read_spans(const kvk_session *session, const kvk_span **spans, size_t *count)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(spans);
    REQUIRE(count);
    kvk_snapshot *snapshot = found->snapshot;
    kvk_span *all = NULL;
    TRY(error_in_session(spans_load(&snapshot->txn, &found->stored, &snapshot->memory, &all),
                         session->name));
    /* A view of an earlier position has fewer, and may cut one short. */
    size_t stored = found->stored.header.spans.count;
    *count = spans_before(all, stored, session->position);
    if (spans_round_down(all, stored, session->position) < session->position)
        all[(*count)++].positions.end = session->position;
    *spans = all;
    return KVK_OK;
}

kvk_status kvk_read_metadata(const kvk_session *session, const kvk_field **fields, size_t *count)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(fields);
    REQUIRE(count);
    *count = found->stored.header.metadata.count;
    kvk_snapshot *snapshot = found->snapshot;
    return error_in_session(
        metadata_load(&snapshot->txn, &found->stored, &snapshot->memory, fields), session->name);
}
