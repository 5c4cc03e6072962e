#include "serve/cache/cache.h"

#include "base/fields.h"
#include "base/ranges.h"
#include "kvkeep_formats.h"
#include "serve/cache/identity.h"
#include "serve/guard.h"

#include <stdio.h>
#include <unistd.h>

#define LABEL "label"
#define BOUNDARY "boundary"

enum {
    /* The builds in between want n_swa + 1 rows of a window, of which the next token reads all but
     * two. Later ones would take those for real, and go back into them. */
    BUILD_BEFORE_MASKED_ROWS = 9222,
    LAST_BUILD_WITH_MASKED_ROWS = 11434,
    CHECKPOINTS_IN_BUDGET = 4 /* a session's take at most one part in so many */
};

struct cache {
    identity server;
    int64_t window; /* for kvk_file_use_engine() */
    kvk_export_options export;
    bool needs_boundaries;
};

int64_t ids_common(ids a, ids b)
{
    int64_t count = 0;
    while (count < a.count && count < b.count && a.at[count] == b.at[count])
        count++;
    return count;
}

ids cache_probe_ids(void)
{
    static int32_t at[] = {40, 97, 61, 113, 52, 88, 105, 73};
    return (ids){at, sizeof at / sizeof *at};
}

static kvk_status suit_server(cache *kept, const server_facts *facts, cache_traits *traits)
{
    const kvk_slot *slot = kept->server.slot;
    const server_options *options = &kept->server.options;
    if (slot->slides && options->swa_full && slot->version > KVK_FIRST_SLOT_VERSION)
        return FAIL(KVK_UNSUPPORTED, "with --swa-full, this llama.cpp saves only a part of the "
                                     "rows that it would read later; leave that option out");
    kept->window = options->swa_full       ? KVK_NO_WINDOW
                   : options->other_window ? KVK_UNSET
                                           : kept->server.gguf.window;
    const char *build = json_string_value(json_object_get(facts->props, "build_info"));
    long number = build && build[0] == 'b' ? strtol(build + 1, NULL, 10) : 0;
    kept->export = kvk_export_options_init();
    kept->export.format = KVK_FORMAT_LLAMA_SLOT;
    kept->export.slot_version = slot->version;
    kept->export.streams = slot->streams;
    kept->export.flash_attention = slot->flash_attention;
    kept->export.continued = true;
    if (number > BUILD_BEFORE_MASKED_ROWS && number <= LAST_BUILD_WITH_MASKED_ROWS &&
        kept->window > 1)
        kept->export.masked_rows = 2;
    bool slides = slot->slides && kept->window != KVK_NO_WINDOW;
    kept->needs_boundaries = slot->recurs || slides;
    *traits = (cache_traits){options->shifting, kept->needs_boundaries, 0, slides};
    if (slot->slides && !slot->recurs && slot->version == KVK_LAST_SLOT_VERSION)
        traits->fewest_held = max64(kept->server.gguf.window - 1, 0);
    return KVK_OK;
}

kvk_status cache_open(kvk_store *store, const server_facts *facts, cache **opened,
                      cache_traits *traits)
{
    cache *kept = *opened = calloc(1, sizeof *kept);
    if (!kept)
        return FAIL_MEMORY();
    kvk_status status = identity_make(store, facts, &kept->server);
    if (status == KVK_OK)
        status = suit_server(kept, facts, traits);
    if (status != KVK_OK) {
        cache_close(kept);
        *opened = NULL;
    }
    return status;
}

void cache_close(cache *kept)
{
    if (kept)
        identity_free(&kept->server);
    free(kept);
}

bool cache_serves(const cache *kept, const owner *whose)
{
    return kept && !identity_is_activated(&kept->server, whose->adapters);
}

/* What one call holds. */
typedef struct errand {
    cache *kept;
    arena memory;
    kvk_model model;
    kvk_snapshot *snapshot;
    kvk_file *file;
    int64_t held; /* as for cache_find() */
    int fd;
} errand;

static kvk_status begin(errand *job, const owner *whose)
{
    kvk_read_options reading = kvk_read_options_init();
    reading.finite_only = true;
    TRY(identity_model(&job->kept->server, whose->adapters, &job->memory, &job->model));
    return kvk_snapshot_begin(job->kept->server.store, &reading, &job->snapshot);
}

static kvk_status end(errand *job, kvk_status status)
{
    kvk_snapshot_end(job->snapshot);
    kvk_file_close(job->file);
    arena_free(&job->memory);
    return status;
}

static kvk_status export_candidate(void *context, const kvk_session *candidate)
{
    const errand *job = context;
    if (candidate->position <= job->held)
        return KVK_OK;
    if (ftruncate(job->fd, 0) != 0)
        return fail_errno("cannot empty the slot's file");
    return kvk_export_to(candidate, job->fd, &job->kept->export);
}

static bool goes_on(errand *job, const kvk_reuse *reuse, ids prompt)
{
    kvk_range rest = {reuse->tokens, prompt.count};
    const kvk_session *whole = NULL;
    if (!reuse->session || kvk_find(job->snapshot, reuse->session->name, &whole) != KVK_OK ||
        whole->position <= rest.end)
        return false;
    size_t count = (size_t)range_size(rest);
    int32_t *stored = arena_alloc(&job->memory, count, sizeof *stored);
    return stored && kvk_read_ids(whole, &rest, stored) == KVK_OK &&
           memcmp(stored, prompt.at + rest.begin, count * sizeof *stored) == 0;
}

static kvk_prompt prompt_of(const errand *job, const owner *whose, ids asked)
{
    const identity *server = &job->kept->server;
    kvk_prompt prompt = kvk_prompt_init(&job->model, asked.at, asked.count);
    prompt.scope = whose->scope;
    /* A probe is too short to show a window. */
    prompt.layout = server->slot->slides ? NULL : server->layout;
    return prompt;
}

static kvk_status find(errand *job, const owner *whose, ids asked, cache_offer *offer)
{
    const kvk_reuse *reuse = NULL;
    TRY(begin(job, whose));
    kvk_prompt prompt = prompt_of(job, whose, asked);
    TRY(kvk_restore(job->snapshot, &prompt, &(kvk_loader){export_candidate, job}, &reuse));
    *offer = (cache_offer){reuse->tokens, reuse->session && reuse->tokens > job->held, false,
                           reuse->reason, ""};
    bool is_first = reuse->reason == KVK_OTHER_MODEL && strstr(reuse->why, "layout and scope");
    (void)snprintf(offer->why, sizeof offer->why, "%s",
                   is_first ? "nothing is stored yet for this model, its settings and this API key"
                            : reuse->why);
    offer->goes_on = goes_on(job, reuse, asked);
    return KVK_OK;
}

kvk_status cache_find(cache *kept, const owner *whose, ids prompt, int64_t held, int fd,
                      cache_offer *offer)
{
    errand job = {kept, .held = held, .fd = fd};
    *offer = (cache_offer){.reason = KVK_UNSOUND};
    kvk_status status = KVK_OK;
    GUARD(status, end(&job, find(&job, whose, prompt, offer)));
    return status;
}

kvk_status cache_lend(cache *kept, const owner *whose, ids prompt,
                      kvk_status (*use)(kvk_store *, const kvk_prompt *, void *), void *context)
{
    errand job = {kept, .fd = -1};
    kvk_prompt known = prompt_of(&job, whose, prompt);
    kvk_status status = KVK_OK;
    GUARD(status, identity_model(&kept->server, whose->adapters, &job.memory, &job.model));
    if (status == KVK_OK)
        GUARD(status, use(kept->server.store, &known, context));
    return end(&job, status);
}

/* Neither the ids nor the order of the cells can tell where a shift began: the tokens that moved
 * may equal those that they replaced, and land in order. Both together do show one that nobody told
 * of. */
static int64_t exact_front(const kvk_slot *slot, ids file, const cache_entry *entry)
{
    int64_t limit = min64(entry->prompt.count, file.count);
    int64_t common = ids_common(entry->prompt, file);
    int64_t front = min64(slot->text, max64(entry->trusted, 0));
    if (entry->prompt.at &&
        (entry->trusted != ALL_EXACT || (entry->uncounted && common < entry->prompt.count)))
        front = min64(front, common);
    return common < limit && slot->in_order <= common ? min64(front, slot->in_order) : front;
}

/* A long conversation keeps as many boundaries as a session can, unless they would crowd the
 * budget, which cannot take them from a session that is being written. */
static int64_t checkpoint_limit(errand *job, const kvk_layout *layout)
{
    const kvk_usage *usage = NULL;
    uint64_t bytes = 1;
    for (const kvk_layer *at = layout->layers; at < layout->layers + layout->layer_count; at++) {
        for (size_t t = 0; t < at->tensor_count; t++)
            bytes += kvk_row_bytes(&at->tensors[t]) * (uint64_t)at->window;
        for (size_t t = 0; t < at->state_count; t++)
            bytes += kvk_state_bytes(&at->states[t]);
    }
    if (kvk_store_usage(job->snapshot, &usage) != KVK_OK || usage->budget == 0)
        return KVK_MAX_CHECKPOINTS;
    uint64_t fitting = usage->budget / CHECKPOINTS_IN_BUDGET / bytes;
    return max64(2, min64((int64_t)fitting, KVK_MAX_CHECKPOINTS));
}

/* A save with no name continues a session only if it sets all of that one's metadata anew. */
static const char *label_for(errand *job, const char *given, const kvk_session *earlier)
{
    const kvk_field *fields = NULL;
    size_t count = 0;
    if (given[0] != '\0' && text_check(given, KVK_MAX_MODEL_VALUE, LABEL) == KVK_OK)
        return given;
    if (!earlier || kvk_read_metadata(earlier, &fields, &count) != KVK_OK)
        return NULL;
    const char *label = kvf_field_text(fields, count, LABEL);
    return label[0] != '\0' ? arena_string(&job->memory, label) : NULL;
}

/* The match checks the stored prefix while no writer waits, and passes over what is damaged. */
static kvk_status store_front(errand *job, kvk_prompt prompt, const cache_entry *entry,
                              int64_t *added)
{
    kvk_store *store = job->kept->server.store;
    const kvk_reuse *reuse = NULL;
    TRY(begin(job, &entry->owner));
    prompt.model = &job->model;
    prompt.scope = entry->owner.scope;
    TRY(kvk_match(job->snapshot, &prompt, &reuse));
    if (reuse->tokens == prompt.count)
        return KVK_OK;
    kvk_base base = reuse->base;
    kvk_update also = kvk_update_init(NULL);
    also.metadata = &(kvk_field){LABEL, label_for(job, entry->label, reuse->session)};
    also.metadata_count = 1;
    if (job->kept->needs_boundaries)
        also.max_checkpoints = checkpoint_limit(job, prompt.layout);
    /* Labelled checkpoints outlast those at the ends of answers. */
    if (job->kept->needs_boundaries && entry->prompt.count == prompt.count) {
        also.flags = KVK_CHECKPOINT;
        also.checkpoint_label = BOUNDARY;
    }
    kvk_snapshot_end(job->snapshot);
    job->snapshot = NULL;
    int64_t known = base.position;
    kvk_status status = kvk_file_save_on(store, job->file, &prompt, &base, &also, NULL);
    if (status == KVK_BASE_GONE) {
        base = (kvk_base){0};
        known = 0;
        status = kvk_file_save_on(store, job->file, &prompt, &base, &also, NULL);
    }
    *added = status == KVK_OK ? base.position - known : 0;
    return status;
}

static kvk_status save(errand *job, const char *path, const cache_entry *entry, ids *all,
                       int64_t *added)
{
    const identity *server = &job->kept->server;
    kvk_prompt prompt = kvk_prompt_init(NULL, NULL, 0);
    const kvk_slot *slot = NULL;
    TRY(kvk_file_open(path, &job->file));
    TRY(kvk_file_use_engine(job->file, server->probe, job->kept->window));
    TRY(kvk_file_describe(job->file, server->store, &prompt));
    TRY(kvk_file_slot(job->file, &slot));
    if (!(all->at = calloc((size_t)prompt.count, sizeof *all->at)))
        return FAIL_MEMORY();
    memcpy(all->at, prompt.ids, (size_t)prompt.count * sizeof *all->at);
    all->count = prompt.count;
    prompt.count = exact_front(slot, *all, entry);
    kvk_status status = prompt.count > 0 ? store_front(job, prompt, entry, added) : KVK_OK;
    /* Windows and state do not reach back to an exact front. */
    bool is_front = prompt.count < all->count || slot->has_media;
    return status == KVK_NOT_HELD && is_front ? KVK_OK : status;
}

kvk_status cache_save(cache *kept, const char *path, const cache_entry *entry, ids *all,
                      int64_t *added)
{
    errand job = {kept, .fd = -1};
    *all = (ids){0};
    *added = 0;
    kvk_status status = KVK_OK;
    GUARD(status, end(&job, save(&job, path, entry, all, added)));
    return status;
}
