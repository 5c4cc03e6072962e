#include "formats/prompt.h"

#include "base/fields.h"
#include "formats/overlap.h"

static kvk_status check_whole(const kvf_cache *cache)
{
    if (!cache->has_ids || kvk_ranges_size(&cache->history.kept) < cache->position)
        return FAIL(KVK_UNSUPPORTED, "the file has no token ids, or has evicted tokens; import it");
    if (cache->position > KVK_MAX_SLOT_TOKENS)
        return FAIL(KVK_LIMIT, "the file has more than %d tokens; import it", KVK_MAX_SLOT_TOKENS);
    return KVK_OK;
}

static kvk_status describe(kvk_file *file, kvk_prompt *prompt)
{
    const kvf_cache *cache = &file->cache;
    if (!file->ids) {
        int32_t *ids = NULL;
        ALLOC(&file->memory, ids, (size_t)cache->position);
        TRY(kvf_file_fetch(file, NULL, KVK_PART_IDS, 0, (kvk_range){0, cache->position}, ids));
        file->ids = ids;
    }
    *prompt = kvk_prompt_init(&cache->model, file->ids, cache->position);
    prompt->layout = &cache->layout;
    prompt->scope = cache->scope;
    prompt->spans = cache->spans;
    prompt->span_count = cache->span_count;
    return KVK_OK;
}

kvk_status kvk_file_describe(kvk_file *file, const kvk_store *store, const kvk_prompt **prompt)
{
    REQUIRE(prompt);
    *prompt = NULL;
    REQUIRE(file);
    REQUIRE(store);
    kvk_prompt *described = NULL;
    TRY(check_whole(&file->cache));
    TRY(kvf_file_prepare(file, store));
    ALLOC(&file->memory, described, 1);
    TRY(describe(file, described));
    *prompt = described;
    return KVK_OK;
}

/* A save with no name may end short of a tensor's last row, which would complete its checksum. */
static kvk_status fetch_checked(void *context, kvk_part part, size_t index, kvk_range range,
                                void *out)
{
    kvk_file *file = ((const kvf_feed *)context)->file;
    TRY(kvf_feed_fetch(context, part, index, range, out));
    return kvf_checksums_finish(&file->checksums, &file->input, NULL);
}

/* Saves the file's tokens after the base, with all else that `update` says. */
static kvk_status save_rest(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                            kvk_base base, kvk_update update, kvk_change *change)
{
    const kvf_cache *cache = &file->cache;
    kvf_feed from = {file, NULL, base.position};
    update.source = &(kvk_source){prompt->session ? kvf_feed_fetch : fetch_checked, &from, false,
                                  cache->state_position > 0};
    update.tokens = cache->position - base.position;
    update.state_position = cache->state_position > 0 ? cache->state_position : KVK_UNSET;
    update.inexact_from = cache->inexact_from;
    update.metadata = cache->metadata;
    update.metadata_count = cache->metadata_count;
    return kvk_save(store, prompt, &base, &update, change);
}

kvk_status kvk_file_save(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                         const kvk_update *also, kvk_change *change)
{
    REQUIRE(file);
    REQUIRE(prompt);
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    kvk_update update = kvk_update_init(NULL);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    TRY(options_take(&update, also, "kvk_update"));
    if (!file->ids || taken.ids != file->ids || taken.count != file->cache.position ||
        taken.layout != &file->cache.layout || taken.spans != file->cache.spans ||
        taken.span_count != file->cache.span_count)
        return FAIL(KVK_INVALID,
                    "the prompt is not the file's; copy the one from kvk_file_describe()");
    return save_rest(store, file, &taken, (kvk_base){0}, update, change);
}

/* Comparing can be cancelled, but the progress is that of storing. */
static bool report_none(void *context, uint64_t done, uint64_t total)
{
    const kvk_progress *progress = context;
    (void)done;
    return !progress->report || progress->report(progress->context, 0, total);
}

static bool same_notes(const kvk_model *a, const kvk_model *b)
{
    for (size_t i = 0; i < a->note_count; i++)
        if (strcmp(a->notes[i].value, kvf_field_text(b->notes, b->note_count, a->notes[i].key)) !=
            0)
            return false;
    return a->note_count == b->note_count;
}

/* Gives a match's base if it has the file's bytes. The new session would get its notes and its
 * checkpoints too. */
static kvk_status take_if_same(kvk_file *file, const kvk_update *update, const kvk_reuse *found,
                               kvk_base *base)
{
    if (!found->session || found->session->checkpoint_count > 0 ||
        !same_notes(&found->session->model, update->model))
        return KVK_OK;
    progress_meter meter = {{report_none, (void *)&update->progress}, 0, file->input.size};
    kvk_status status = kvf_check_extends(file, found->session, &meter);
    if (status == KVK_OK)
        *base = found->base;
    return status == KVK_CONFLICT ? KVK_OK : status;
}

/* The last token is left out, since reading it from the file completes the file's checksums. */
static kvk_status find_same_prefix(kvk_store *store, kvk_file *file, const kvk_update *update,
                                   kvk_prompt prompt, kvk_base *base)
{
    int64_t inexact_from = file->cache.inexact_from;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *found = NULL;
    prompt.count = min64(prompt.count - 1, inexact_from == KVK_UNSET ? INT64_MAX : inexact_from);
    const kvk_span *cut = span_around(prompt.spans, prompt.span_count, prompt.count);
    prompt.count = cut ? cut->positions.begin : prompt.count;
    prompt.span_count = spans_before(prompt.spans, prompt.span_count, prompt.count);
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_match(snapshot, &prompt, &found);
    if (status == KVK_OK)
        status = take_if_same(file, update, found, base);
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status kvf_append_shared(kvk_store *store, kvk_file *file, const kvk_update *update,
                             kvk_change *change)
{
    const kvf_cache *cache = &file->cache;
    bool has_its_state =
        kvf_state_count(&cache->layout) == 0 || cache->state_position == cache->position;
    kvk_prompt prompt;
    kvk_base base = {0};
    if (update->model->name[0] != '\0' && cache->position > 0 && cache->checkpoint_count == 0 &&
        has_its_state && check_whole(cache) == KVK_OK) {
        TRY(describe(file, &prompt));
        prompt.model = update->model;
        prompt.scope = update->scope;
        TRY(find_same_prefix(store, file, update, prompt, &base));
    }
    if (base.position == 0)
        return kvk_append(store, update, change);
    kvk_update rest = kvk_update_init(NULL);
    rest.flags = (update->flags & KVK_PIN) | KVK_EXPECT_NEW | KVK_OWN_ROWS;
    rest.sinks = update->sinks;
    rest.max_checkpoints = update->max_checkpoints;
    rest.progress = update->progress;
    rest.drops = update->drops;
    prompt.session = update->session;
    kvk_status status = save_rest(store, file, &prompt, base, rest, change);
    return status == KVK_BASE_GONE ? kvk_append(store, update, change) : status;
}
