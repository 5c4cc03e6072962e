#include "formats/prompt.h"

#include "base/fields.h"
#include "formats/overlap.h"

#define STATE_PIECE (INT64_C(17) * 9 << 10U) /* whole elements of every dtype */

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
    prompt->model = &cache->model;
    prompt->ids = file->ids;
    prompt->count = cache->position;
    prompt->layout = &cache->layout;
    prompt->scope = cache->scope;
    prompt->spans = cache->spans;
    prompt->span_count = cache->span_count;
    return KVK_OK;
}

kvk_status kvk_file_describe(kvk_file *file, const kvk_store *store, kvk_prompt *prompt)
{
    REQUIRE(prompt);
    REQUIRE(file);
    REQUIRE(store);
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    TRY(check_whole(&file->cache));
    TRY(kvf_file_prepare(file, store));
    TRY(describe(file, &taken));
    taken.size = prompt->size;
    memcpy(prompt, &taken, taken.size);
    return KVK_OK;
}

static kvk_status check_finite(kvk_dtype dtype, const void *data, uint64_t bytes, uint32_t layer)
{
    uint64_t group = kvk_dtype_bytes(dtype, 1) > 0 ? 1 : 32;
    if (kvk_is_finite(dtype, data, bytes / kvk_dtype_bytes(dtype, group) * group))
        return KVK_OK;
    return FAIL(KVK_INVALID,
                "layer %" PRIu32 " has a NaN or an infinity, so nothing was stored; the model "
                "may need a wider cache type",
                layer);
}

static kvk_status check_rows(const kvk_file *file, size_t index, kvk_range range, const void *rows)
{
    size_t first = index;
    while (first > 0 && file->layer_of[first - 1] == file->layer_of[index])
        first--;
    const kvk_layer *layer = &file->cache.layout.layers[file->layer_of[index]];
    const kvk_tensor *tensor = &layer->tensors[index - first];
    return check_finite(tensor->dtype, rows, kvk_row_bytes(tensor) * (uint64_t)range_size(range),
                        layer->number);
}

/* A save's own pieces of the state may end within a number. */
static kvk_status check_state(kvk_file *file)
{
    const kvk_layout *layout = &file->cache.layout;
    uint8_t *piece = NULL;
    size_t index = 0;
    ALLOC(&file->memory, piece, STATE_PIECE);
    for (const kvk_layer *at = layout->layers; at < layout->layers + layout->layer_count; at++)
        for (size_t t = 0; t < at->state_count; t++, index++) {
            kvk_ranges all = {1, {{0, (int64_t)kvk_state_bytes(&at->states[t])}}};
            for (kvk_range run = {0}; ranges_next_run(&all, STATE_PIECE, &run);) {
                TRY(kvf_file_fetch(file, NULL, KVK_PART_STATE, index, run, piece));
                TRY(check_finite(at->states[t].dtype, piece, (uint64_t)range_size(run),
                                 at->number));
            }
        }
    return KVK_OK;
}

static kvk_status fetch_sound(void *context, kvk_part part, size_t index, kvk_range range,
                              void *out)
{
    const kvk_file *file = ((const kvf_feed *)context)->file;
    TRY(kvf_feed_fetch(context, part, index, range, out));
    return file->finite_only && part == KVK_PART_ROWS ? check_rows(file, index, range, out)
                                                      : KVK_OK;
}

/* A save that ends short of a tensor's last row would not complete its checksum. */
static kvk_status fetch_checked(void *context, kvk_part part, size_t index, kvk_range range,
                                void *out)
{
    kvk_file *file = ((const kvf_feed *)context)->file;
    TRY(fetch_sound(context, part, index, range, out));
    return kvf_checksums_finish(&file->checksums, &file->input, NULL);
}

/* Saves the prompt's tokens after the base, with all else that `update` says. */
static kvk_status save_rest(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                            kvk_base *base, kvk_update update, kvk_change *change)
{
    const kvf_cache *cache = &file->cache;
    kvf_feed from = {file, NULL, base->position};
    bool whole = prompt->session && prompt->count == cache->position;
    update.source =
        &(kvk_source){whole ? fetch_sound : fetch_checked, &from, false, cache->state_position > 0};
    update.tokens = prompt->count - base->position;
    update.state_position = cache->state_position > 0 ? cache->state_position : KVK_UNSET;
    update.inexact_from = cache->inexact_from < prompt->count ? cache->inexact_from : KVK_UNSET;
    kvk_field *metadata = NULL;
    ALLOC(&file->memory, metadata, cache->metadata_count + update.metadata_count);
    for (size_t i = 0; i < cache->metadata_count; i++)
        metadata[i] = cache->metadata[i];
    for (size_t i = 0; i < update.metadata_count; i++)
        metadata[cache->metadata_count + i] = update.metadata[i];
    update.metadata = metadata;
    update.metadata_count += cache->metadata_count;
    return kvk_save(store, prompt, base, &update, change);
}

static kvk_status check_front(const kvf_cache *cache, int64_t count)
{
    bool held = cache->state_position <= count;
    for (size_t i = 0; held && count < cache->position && i < cache->layout.layer_count; i++) {
        const kvk_layer *layer = &cache->layout.layers[i];
        kvk_ranges has = kvf_cache_holds(cache, NULL, layer);
        kvk_ranges needs = kvk_layer_holds(layer, &(kvk_ranges){1, {{0, count}}}, count);
        for (size_t r = 0; r < needs.count; r++)
            held &= ranges_count_within(&has, needs.at[r]) == range_size(needs.at[r]);
    }
    if (held)
        return KVK_OK;
    return FAIL(KVK_NOT_HELD, "the file lacks the windows or the state of position %" PRId64,
                count);
}

static kvk_status check_own(const kvk_file *file, const kvk_prompt *prompt, int64_t fewest)
{
    const kvf_cache *cache = &file->cache;
    if (!file->ids || prompt->ids != file->ids || prompt->count < fewest ||
        prompt->count > cache->position || prompt->layout != &cache->layout ||
        prompt->spans != cache->spans ||
        prompt->span_count != spans_before(cache->spans, cache->span_count, prompt->count))
        return FAIL(KVK_INVALID, "the prompt is not the file's; fill it with kvk_file_describe()");
    return check_front(cache, prompt->count);
}

/* With no base, it saves all of the file, and only the file's metadata. */
static kvk_status save_file(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                            kvk_base *base, const kvk_update *also, kvk_change *change)
{
    REQUIRE(file);
    REQUIRE(prompt);
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    kvk_update update = kvk_update_init(NULL);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    TRY(options_take(&update, also, "kvk_update"));
    TRY(check_own(file, &taken, base ? 1 : file->cache.position));
    update.metadata_count = base ? update.metadata_count : 0;
    if (update.metadata_count > 0)
        REQUIRE(update.metadata);
    if (file->finite_only && file->cache.state_position > 0)
        TRY(check_state(file));
    return save_rest(store, file, &taken, base ? base : &(kvk_base){0}, update, change);
}

kvk_status kvk_file_save(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                         const kvk_update *also, kvk_change *change)
{
    return save_file(store, file, prompt, NULL, also, change);
}

kvk_status kvk_file_save_on(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                            kvk_base *base, const kvk_update *also, kvk_change *change)
{
    REQUIRE(base);
    return save_file(store, file, prompt, base, also, change);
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
    prompt.count = spans_round_down(prompt.spans, prompt.span_count, prompt.count);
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
    kvk_prompt prompt = kvk_prompt_init(NULL, NULL, 0);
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
    kvk_status status = save_rest(store, file, &prompt, &base, rest, change);
    return status == KVK_BASE_GONE ? kvk_append(store, update, change) : status;
}
