#include "common/dropped.h"
#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/table.h"
#include "common/text.h"
#include "kvkeep/progress.h"
#include "kvkeep/remote/new_store.h"
#include "kvkeep/remote/remote.h"

#include <inttypes.h>
#include <kvkeep_remote.h>
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static kvk_remote *remote;

static kvk_status with_remote(const char *url, const invocation *call,
                              kvk_status (*work)(const invocation *call))
{
    kvk_remote_options options = kvk_remote_options_init();
    if (remote_flags.connections != KVK_UNSET)
        options.connections = (uint32_t)remote_flags.connections;
    if (remote_flags.retries != KVK_UNSET)
        options.retries = (uint32_t)remote_flags.retries;
    if (remote_flags.stall_ms != KVK_UNSET)
        options.timeout_ms = remote_flags.stall_ms;
    TRY(kvk_remote_open(url, &options, &remote));
    kvk_status status = work(call);
    kvk_remote_close(remote);
    return status;
}

/* ---- push and pull ------------------------------------------------------ */

static kvk_sync_options sync_options(const char *label)
{
    kvk_sync_options options = kvk_sync_options_init();
    options.force = remote_flags.force;
    options.follow = remote_flags.follow;
    options.repair = remote_flags.repair;
    options.wait_ms = remote_flags.wait_ms;
    options.drops = dropped_collector();
    options.progress = progress_begin(label);
    return options;
}

static void report(const invocation *call, const char *verb, const kvk_transfer *transfer)
{
    json_t *dropped = dropped_report();
    if (call->json) {
        output_json(json_pack(
            "{sI sI ss sI sI so}", "bytes_transferred", (json_int_t)transfer->bytes,
            "objects_transferred", (json_int_t)transfer->objects, "outcome",
            kvk_outcome_name(transfer->outcome), "position", (json_int_t)transfer->position,
            "revision", (json_int_t)transfer->revision, "dropped_sessions", dropped));
        return;
    }
    json_decref(dropped);
    output_escaped(call->operands[1]);
    if (transfer->outcome == KVK_TRANSFERRED)
        output_format(": %s %s in %s", verb, human_size(transfer->bytes).text,
                      human_count((int64_t)transfer->objects, "object").text);
    else
        output_text(transfer->outcome == KVK_LOCAL_AHEAD ? ": ahead of the remote"
                                                         : ": up to date");
    output_format(", position %" PRId64 "\n", transfer->position);
}

static kvk_status push_front(kvk_store *store, const kvk_session *session,
                             const kvk_sync_options *options, kvk_transfer *transfer)
{
    kvk_range front = session->history.kept.at[0];
    if (!session->has_ids || front.begin > 0 || front.end == 0)
        return kvk_fail(
            KVK_NOT_HELD,
            "cannot push \"%s\" by prefix: it has no token ids from position 0; push it by name",
            session->name);
    kvk_prompt prompt = kvk_prompt_init(&session->model, NULL, front.end);
    prompt.layout = &session->layout;
    prompt.scope = session->scope;
    TRY(kvk_read_spans(session, &prompt.spans, &prompt.span_count));
    while (prompt.span_count > 0 && prompt.spans[prompt.span_count - 1].positions.end > front.end)
        if (prompt.spans[--prompt.span_count].positions.begin < prompt.count)
            prompt.count = prompt.spans[prompt.span_count].positions.begin;
    int32_t *ids = calloc((size_t)front.end, sizeof *ids);
    if (!ids)
        return FAIL_MEMORY();
    prompt.ids = ids;
    kvk_status status = kvk_read_ids(session, &front, ids);
    if (status == KVK_OK)
        status = kvk_push_prefix(remote, store, &prompt, options, transfer);
    free(ids);
    return status;
}

static kvk_status push_by_prefix(kvk_store *store, const char *name,
                                 const kvk_sync_options *options, kvk_transfer *transfer)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_find(snapshot, name, &session);
    if (status == KVK_OK)
        status = push_front(store, session, options, transfer);
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status push_from(const invocation *call, kvk_store *store)
{
    kvk_transfer transfer = {0};
    kvk_sync_options options = sync_options("pushing");
    kvk_status status = progress_end(
        remote_flags.by_prefix ? push_by_prefix(store, call->operands[1], &options, &transfer)
                               : kvk_push(remote, store, call->operands[1], &options, &transfer));
    if (status == KVK_CANCELLED)
        return kvk_fail(status, "cancelled; push again to go on from here");
    TRY(store_explain(status, store, call->operands + 1, 1));
    report(call, "pushed", &transfer);
    return KVK_OK;
}

static kvk_status pull_into(const invocation *call, kvk_store *store)
{
    kvk_transfer transfer;
    kvk_sync_options options = sync_options("pulling");
    kvk_status status =
        progress_end(kvk_pull(remote, store, call->operands[1], &options, &transfer));
    if (status == KVK_CANCELLED)
        return kvk_fail(status, "cancelled; pull again to go on from here");
    TRY(status);
    report(call, "pulled", &transfer);
    return KVK_OK;
}

static kvk_status push(const invocation *call)
{
    return store_use(call, push_from);
}

/* LMDB frees a transaction's pages at each commit, and glibc would fault them in anew. */
static void keep_freed_memory(void)
{
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
#endif
}

static kvk_status pull(const invocation *call)
{
    keep_freed_memory();
    TRY(store_check_names(call->operands[1], NULL, NULL));
    return new_store_use(call, pull_into);
}

kvk_status remote_push(const invocation *call)
{
    return with_remote(call->operands[2], call, push);
}

kvk_status remote_pull(const invocation *call)
{
    return with_remote(call->operands[2], call, pull);
}

/* ---- remote-ls ---------------------------------------------------------- */

typedef struct roll {
    json_t *entries; /* NULL for the table */
    table grid;
    int64_t unreadable;
} roll;

static json_t *session_json(const kvk_remote_session *session)
{
    if (session->problem)
        return json_pack("{so so}", "name", text_json(session->name), "error",
                         text_json(session->problem));
    return json_pack("{so so sI sI sI sI}", "name", text_json(session->name), "model",
                     text_json(session->model), "seq_len", (json_int_t)session->seq_len, "position",
                     (json_int_t)session->position, "bytes", (json_int_t)session->bytes,
                     "pushed_ms", (json_int_t)session->pushed_ms);
}

static void add_row(table *grid, const kvk_remote_session *session)
{
    if (grid->count == 0)
        table_row(grid,
                  (const char *[]){"SESSION", "TOKENS", "POSITION", "SIZE", "MODEL", "PUSHED"});
    if (session->problem) {
        table_row(grid, (const char *[]){session->name, "-", "-", "-", "-", "unreadable"});
        return;
    }
    table_cell(grid, "%s", session->name);
    table_cell(grid, "%" PRId64, session->seq_len);
    table_cell(grid, "%" PRId64, session->position);
    table_cell(grid, "%s", human_size(session->bytes).text);
    table_cell(grid, "%s", session->model[0] ? session->model : "-");
    table_cell(grid, "%s", human_age(session->pushed_ms).text);
}

static bool note_session(void *context, const kvk_remote_session *session)
{
    roll *seen = context;
    if (session->problem) {
        seen->unreadable++;
        output_message(session->problem);
    }
    if (seen->entries)
        json_array_append_new(seen->entries, session_json(session));
    else
        add_row(&seen->grid, session);
    return true;
}

static kvk_status list(const invocation *call)
{
    roll seen = {.entries = call->json ? json_array() : NULL, .grid = {.columns = "lrrrll"}};
    kvk_status status = kvk_remote_list(remote, &(kvk_remote_listener){note_session, &seen});
    if (seen.entries)
        output_json(seen.entries);
    else
        table_print(&seen.grid);
    if (status != KVK_OK) {
        output_discard();
        return status;
    }
    if (seen.unreadable == 0)
        return KVK_OK;
    return kvk_fail(KVK_DAMAGED, "%s cannot be read", human_count(seen.unreadable, "session").text);
}

kvk_status remote_ls(const invocation *call)
{
    return with_remote(call->operands[0], call, list);
}

/* ---- remote-rm and remote-gc -------------------------------------------- */

static kvk_status remove_sessions(const invocation *call)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    for (size_t i = 0; i < count; i++) {
        kvk_status status = kvk_remote_delete(remote, names[i]);
        if (status != KVK_OK && i > 0)
            return kvk_fail(status, "%s; those before \"%s\" were removed", kvk_error(), names[i]);
        TRY(status);
    }
    output_names("removed", names, count, call->json);
    return KVK_OK;
}

kvk_status remote_rm(const invocation *call)
{
    return with_remote(call->operands[0], call, remove_sessions);
}

static void note_dropped(void *dropped, const char *session, uint64_t bytes)
{
    json_array_append_new(
        dropped, json_pack("{so sI}", "name", text_json(session), "bytes", (json_int_t)bytes));
}

static void print_collection(const kvk_collection *found, const json_t *dropped, bool finished)
{
    bool dry_run = remote_flags.dry_run;
    for (size_t i = 0; i < json_array_size(dropped); i++) {
        const json_t *entry = json_array_get(dropped, i);
        json_int_t bytes = json_integer_value(json_object_get(entry, "bytes"));
        output_text(dry_run ? "would drop " : "dropped ");
        output_escaped(json_string_value(json_object_get(entry, "name")));
        output_format(" (%s)\n", human_size((uint64_t)bytes).text);
    }
    output_format("%s %s (%s), leaving %s (%s) and %s%s\n", dry_run ? "would remove" : "removed",
                  human_count((int64_t)found->removed_objects, "object").text,
                  human_size(found->removed_bytes).text,
                  human_count((int64_t)found->kept_objects, "object").text,
                  human_size(found->kept_bytes).text,
                  human_count((int64_t)found->sessions, "session").text,
                  dry_run ? " (dry run: nothing changed)" : "");
    if (found->retained_bytes > 0)
        output_format("the bucket keeps versions, so %s of that is not freed; give it a lifecycle "
                      "rule that expires noncurrent versions\n",
                      human_size(found->retained_bytes).text);
    int64_t max = remote_flags.max.bytes;
    if (finished && max != KVK_UNSET && found->kept_bytes > (uint64_t)max)
        output_text("that is above --max-size, but the rest is pinned or being pushed\n");
}

/* One that fails may have deleted sessions too. */
static kvk_status collect(const invocation *call)
{
    kvk_collection found = {0};
    json_t *dropped = json_array();
    kvk_remote_gc_options options = kvk_remote_gc_options_init();
    if (remote_flags.grace_ms != KVK_UNSET)
        options.grace_ms = remote_flags.grace_ms;
    options.max_bytes = remote_flags.max.bytes;
    options.older_than_ms = remote_flags.older_than_ms;
    options.dry_run = remote_flags.dry_run;
    options.drops = (kvk_drops){note_dropped, dropped};
    options.progress = progress_begin("collecting");
    kvk_status status = progress_end(kvk_remote_gc(remote, &options, &found));
    bool has_result = status == KVK_OK || json_array_size(dropped) > 0;
    if (has_result && call->json)
        output_json(json_pack(
            "{sI sO sI sI sI sI sI sb}", "sessions", (json_int_t)found.sessions, "dropped", dropped,
            "removed_objects", (json_int_t)found.removed_objects, "removed_bytes",
            (json_int_t)found.removed_bytes, "retained_bytes", (json_int_t)found.retained_bytes,
            "kept_objects", (json_int_t)found.kept_objects, "kept_bytes",
            (json_int_t)found.kept_bytes, "dry_run", options.dry_run));
    else if (has_result)
        print_collection(&found, dropped, status == KVK_OK);
    json_decref(dropped);
    return status;
}

kvk_status remote_gc(const invocation *call)
{
    return with_remote(call->operands[0], call, collect);
}
