/* Stores a file of any format: as a new session, an extension or a replacement. */
#include "base/fields.h"
#include "formats/checkpoints.h"
#include "formats/overlap.h"
#include "formats/prompt.h"
#include "formats/slot/slot.h"

typedef struct transfer {
    kvk_store *store;
    const char *session;
    kvk_file *file;
    kvk_model model;
    bool replace;
    const char *scope;
    kvk_drops drops;
    progress_meter meter; /* of the comparison */
    arena memory;
} transfer;

/* What a file adds to a session. */
typedef struct plan {
    int64_t from;     /* the session's position */
    int64_t revision; /* to expect; 0 for a new session, or KVK_UNSET to replace one */
    bool is_new;
    bool rewrite, pin; /* the file continues the session, but cannot be added to it */
    int64_t sinks, inexact_from;
    int64_t state_position; /* of the state that the session has */
    const kvk_field *metadata;
    size_t metadata_count;
    kvf_checkpoint_plan checkpoints;
} plan;

/* Storing goes on from where comparing ended, so that progress never falls. */
static bool report(void *context, uint64_t done, uint64_t total)
{
    const progress_meter *meter = context;
    return meter->progress.report(meter->progress.context, meter->done + done, meter->done + total);
}

typedef struct checkpoint_feeds {
    kvf_feed feeds[KVK_MAX_CHECKPOINTS];
    kvk_source sources[KVK_MAX_CHECKPOINTS];
    kvk_checkpoint checkpoints[KVK_MAX_CHECKPOINTS];
} checkpoint_feeds;

static void add_checkpoints(kvk_file *file, const kvf_checkpoint_plan *how, checkpoint_feeds *room,
                            kvk_update *update)
{
    for (size_t i = 0; i < file->cache.checkpoint_count; i++) {
        const kvk_checkpoint *at = &file->cache.checkpoints[i];
        if (!how->store[i])
            continue;
        room->feeds[i] = (kvf_feed){file, at, 0};
        room->sources[i] = (kvk_source){.fetch = kvf_feed_fetch, .context = &room->feeds[i]};
        room->checkpoints[update->checkpoint_count++] =
            (kvk_checkpoint){at->position, at->label, &room->sources[i]};
    }
    update->checkpoints = room->checkpoints;
    update->max_checkpoints = how->limit;
    update->drop_checkpoint = how->drop;
}

static int64_t earliest(int64_t one, int64_t other)
{
    return one == KVK_UNSET || other == KVK_UNSET ? max64(one, other) : min64(one, other);
}

static kvk_status apply(transfer *job, plan how, kvk_change *change)
{
    const kvf_cache *cache = &job->file->cache;
    kvf_feed from = {job->file, NULL, how.from};
    kvk_source source = {kvf_feed_fetch, &from, cache->has_ids,
                         cache->state_position > how.state_position};
    kvk_update update = kvk_update_init(job->session);
    update.flags = how.revision == KVK_UNSET || how.rewrite ? KVK_REPLACE : 0;
    if (cache->pinned || how.pin)
        update.flags |= KVK_PIN;
    else if (job->replace)
        update.flags |= KVK_UNPIN;
    update.scope = job->scope;
    update.drops = job->drops;
    update.expect_revision = how.revision;
    update.model = &job->model;
    update.layout = &cache->layout;
    update.source = &source;
    /* Unless it may replace, an import only adds: what the file has evicted, the session keeps. */
    update.history = job->replace || how.from == 0 ? &cache->history : NULL;
    update.tokens = cache->position - how.from;
    update.sinks = how.sinks;
    update.inexact_from = earliest(cache->inexact_from, how.inexact_from);
    update.state_position = source.has_state ? cache->state_position : KVK_UNSET;
    update.metadata = how.metadata;
    update.metadata_count = how.metadata_count;
    update.spans = cache->spans;
    update.span_count = cache->span_count;
    for (; update.span_count > 0 && update.spans->positions.begin < how.from; update.span_count--)
        update.spans++;
    checkpoint_feeds room;
    add_checkpoints(job->file, &how.checkpoints, &room, &update);
    if (job->meter.progress.report)
        update.progress = (kvk_progress){report, &job->meter};
    return how.is_new ? kvf_append_shared(job->store, job->file, &update, change)
                      : kvk_append(job->store, &update, change);
}

static int64_t front_of(const kvk_ranges *kept, int64_t position)
{
    int64_t front = kept->count > 0 && kept->at[0].begin == 0 ? kept->at[0].end : 0;
    return front == position ? INT64_MAX : front;
}

/* The file's sinks if it has a say, as far as both still hold them. */
static int64_t sinks_after(const kvf_cache *cache, const kvk_session *session)
{
    int64_t wanted = cache->sinks == KVK_UNSET ? session->sinks : cache->sinks;
    return min64(wanted, min64(front_of(&session->history.kept, session->position),
                               front_of(&cache->history.kept, cache->position)));
}

static bool holds_all(const kvk_ranges *holder, const kvk_ranges *wanted, int64_t end)
{
    for (size_t i = 0; i < wanted->count; i++) {
        kvk_range range = {wanted->at[i].begin, min64(wanted->at[i].end, end)};
        if (ranges_count_within(holder, range) < range_size(range))
            return false;
    }
    return true;
}

static bool has_probe(const kvk_model *model)
{
    return kvf_field_text(model->notes, model->note_count, KVK_PROBE_NOTE)[0] != '\0';
}

/* An engine takes a session's probe for proof of all its rows, and checks one that has none. */
static bool would_borrow_probe(const kvk_session *session, const kvf_cache *cache)
{
    return has_probe(&session->model) && !has_probe(&cache->model) &&
           (cache->position > session->position || cache->state_position > session->state_position);
}

/* Whether adding to the session can give just what is in the file. */
static bool can_become(const kvk_session *session, const kvf_cache *cache)
{
    if (!holds_all(&session->history.kept, &cache->history.kept, session->position) ||
        would_borrow_probe(session, cache))
        return false;
    bool less_exact =
        session->inexact_from != KVK_UNSET &&
        (cache->inexact_from == KVK_UNSET || session->inexact_from < cache->inexact_from);
    bool lost_digest = session->history.digest_end == KVK_UNSET && cache->history.digest_end > 0;
    return !less_exact && !lost_digest && session->state_position <= cache->state_position;
}

/* Keeps, or else removes, the session's metadata that the file does not set. */
static kvk_status plan_metadata(transfer *job, const kvk_session *session, bool keep, plan *how)
{
    const kvk_field *held = NULL, *given = how->metadata;
    size_t held_count = 0, given_count = how->metadata_count;
    TRY(kvk_read_metadata(session, &held, &held_count));
    kvk_field *changes = arena_alloc(&job->memory, given_count + held_count, sizeof *changes);
    if (!changes)
        return FAIL_MEMORY();
    for (size_t i = 0; i < given_count; i++)
        changes[i] = given[i];
    how->metadata = changes;
    for (size_t i = 0, j = 0; i < held_count; i++) {
        while (j < given_count && strcmp(given[j].key, held[i].key) < 0)
            j++;
        if (j < given_count && strcmp(given[j].key, held[i].key) == 0)
            continue;
        kvk_field *change = &changes[how->metadata_count++];
        change->key = arena_string(&job->memory, held[i].key);
        change->value = keep ? arena_string(&job->memory, held[i].value) : NULL;
        if (!change->key || (keep && !change->value))
            return FAIL_MEMORY();
    }
    return KVK_OK;
}

static bool take_shape(kvk_file *file, const kvk_session *session)
{
    return !file->take_shape || file->take_shape(file, session);
}

static kvk_status plan_rewrite(transfer *job, const kvk_session *session, plan *how)
{
    take_shape(job->file, NULL);
    how->rewrite = true;
    how->revision = session->revision;
    how->pin = session->pinned;
    how->inexact_from = session->inexact_from;
    how->sinks = sinks_after(&job->file->cache, session);
    how->checkpoints.limit = (int64_t)session->max_checkpoints;
    return plan_metadata(job, session, true, how);
}

/* With `replace` the session must end as the file has it, so extending is only a short cut. */
static kvk_status plan_extension(transfer *job, kvk_snapshot *snapshot, plan *how)
{
    const kvf_cache *cache = &job->file->cache;
    const kvk_session *session = NULL;
    TRY(kvk_find(snapshot, job->session, &session));
    /* The message must not tell one tenant of another. */
    if (strcmp(session->scope, job->scope) != 0)
        return FAIL(KVK_WRONG_MODEL, "the session's scope is not \"%s\"", job->scope);
    bool can_add = job->replace || take_shape(job->file, session);
    TRY(kvk_check(session, &job->model, &cache->layout));
    if (job->replace && !can_become(session, cache))
        return KVK_CONFLICT;
    if (job->replace)
        TRY(kvf_checkpoints_match(cache, session, &how->checkpoints));
    TRY(kvf_check_extends(job->file, session, &job->meter));
    bool borrows = would_borrow_probe(session, cache);
    if (borrows && !holds_all(&cache->history.kept, &session->history.kept, session->position))
        return FAIL(KVK_CONFLICT, "nothing shows that the session's engine computed the file's "
                                  "new rows, and the file lacks some of the session's");
    if (!can_add || borrows)
        return plan_rewrite(job, session, how);
    how->from = session->position;
    how->revision = session->revision;
    how->state_position = session->state_position;
    how->sinks = job->replace ? max64(cache->sinks, 0) : sinks_after(cache, session);
    return job->replace ? plan_metadata(job, session, false, how)
                        : kvf_checkpoints_add(cache, session, &how->checkpoints);
}

static bool replacing_helps(kvk_status status)
{
    return status == KVK_CONFLICT || status == KVK_WRONG_MODEL || status == KVK_WRONG_LAYOUT ||
           status == KVK_DAMAGED;
}

static kvk_status store_file(transfer *job, kvk_change *change)
{
    const kvf_cache *cache = &job->file->cache;
    plan whole = {.revision = job->replace ? KVK_UNSET : 0,
                  .sinks = cache->sinks,
                  .inexact_from = KVK_UNSET,
                  .metadata = cache->metadata,
                  .metadata_count = cache->metadata_count,
                  .checkpoints = kvf_checkpoints_all(cache)};
    plan how = whole;
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(job->store, NULL, &snapshot));
    kvk_status status = plan_extension(job, snapshot, &how);
    kvk_snapshot_end(snapshot);

    if (status == KVK_OK) {
        status = apply(job, how, change);
        return job->replace && replacing_helps(status) ? apply(job, whole, change) : status;
    }
    whole.is_new = status == KVK_NOT_FOUND;
    if (whole.is_new || (job->replace && replacing_helps(status)))
        return apply(job, whole, change);
    if (replacing_helps(status))
        return FAIL(status, "%s; to overwrite the session, import with --replace", kvk_error());
    return status;
}

static kvk_status prepare(transfer *job, const char *model)
{
    TRY(kvf_file_prepare(job->file, job->store));
    job->model = job->file->cache.model;
    if (model)
        job->model.name = model;
    return KVK_OK;
}

kvk_status kvk_file_check_model(const kvk_file *file, const char *model)
{
    if (!file)
        return FAIL(KVK_INVALID, "kvk_file_check_model needs a file");
    const char *in_file = file->cache.model.name;
    if (model && in_file[0] && strcmp(model, in_file) != 0)
        return FAIL(KVK_WRONG_MODEL,
                    "the file's model is \"%s\", not \"%s\"; leave the model's name out", in_file,
                    model);
    return kvf_slot_check_paired(file);
}

kvk_status kvk_file_check_scope(const kvk_file *file, const char *scope)
{
    if (!file)
        return FAIL(KVK_INVALID, "kvk_file_check_scope needs a file");
    const char *in_file = file->cache.scope;
    if (scope && in_file[0] && strcmp(scope, in_file) != 0)
        return FAIL(KVK_WRONG_MODEL, "the file's scope is \"%s\", not \"%s\"; leave the scope out",
                    in_file, scope);
    return KVK_OK;
}

kvk_status kvk_import(kvk_store *store, const char *session, kvk_file *file,
                      const kvk_import_options *options, kvk_change *change)
{
    if (!store || !session || !file)
        return FAIL(KVK_INVALID, "kvk_import needs a store, a session's name and a file");
    kvk_import_options taken = kvk_import_options_init();
    TRY(options_take(&taken, options, "kvk_import_options"));
    options = &taken;

    transfer job = {store,
                    session,
                    file,
                    .replace = options->replace,
                    .scope = options->scope ? options->scope : file->cache.scope,
                    .drops = options->drops,
                    .meter = {options->progress, 0, file->input.size}};
    kvk_status status = kvk_file_check_model(file, options->model);
    if (status == KVK_OK)
        status = kvk_file_check_scope(file, options->scope);
    if (status == KVK_OK)
        status = prepare(&job, options->model);
    if (status == KVK_OK)
        status = store_file(&job, change);
    arena_free(&job.memory);
    if (status != KVK_OK)
        return FAIL(status, "cannot import %s into \"%s\": %s", file->path, session, kvk_error());
    return KVK_OK;
}
