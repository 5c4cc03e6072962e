/* Writes a session as one of mlx-lm's prompt caches. */
#include "formats/mlx/mlx.h"

#include "base/fields.h"

#include <stdio.h>

#define TOKENIZER_KEY "tokenizer_config"

typedef struct writing {
    kvf_export *job;
    const kvk_session *session;
    const char *chosen_model; /* or NULL */
    const kvk_field *metadata;
    size_t metadata_count;
    mlx_plan plan;
    uint64_t next; /* the offset of the next tensor to fill */
    size_t listed; /* scalars */
    kvf_st_writer writer;
} writing;

static const char *recorded(const writing *w, const char *key)
{
    return kvf_field_text(w->metadata, w->metadata_count, key);
}

/* ---- Tensors that the session lacks ------------------------------------- */

typedef struct extra {
    mlx_name path;
    const char *type; /* of the Python value that it stands for; NULL for values of no width */
    kvf_st_shape shape;
    int32_t numbers[sizeof "ConcatenateKVCache"];
} extra;

typedef kvk_status extra_step(writing *w, const extra *tensor);

static kvk_status place_extra(writing *w, const extra *tensor)
{
    uint64_t offset = 0;
    return kvf_st_add_tensor(&w->writer, tensor->path.text, &tensor->shape, &offset);
}

static kvk_status list_extra(writing *w, const extra *tensor)
{
    if (!tensor->type)
        return KVK_OK;
    size_t at = ++w->listed;
    TRY(kvf_st_add_entry(&w->writer, kvf_mlx_name("2.%zu.0", at).text, tensor->path.text));
    return kvf_st_add_entry(&w->writer, kvf_mlx_name("2.%zu.1", at).text, tensor->type);
}

static kvk_status fill_extra(writing *w, const extra *tensor)
{
    uint64_t bytes = 0;
    kvf_st_bytes(&tensor->shape, &bytes);
    w->next += bytes;
    return kvf_export_bytes(w->job, w->next - bytes, tensor->numbers, bytes);
}

static kvk_status visit_none(writing *w, mlx_name path, extra_step *step)
{
    return step(w, &(extra){path, "none", {KVK_F32, 1, {0}}, {0}});
}

static kvk_status visit_scalars(writing *w, const mlx_cache *cache, extra_step *step)
{
    const mlx_class *class = &kvf_mlx_classes[cache->kind];
    for (size_t slot = 0; cache->kind == MLX_ARRAYS && slot < cache->parts; slot++)
        if (!(cache->filled >> slot & 1))
            TRY(visit_none(w, kvf_mlx_path(KVK_MLX_0_32, cache, slot), step));
    for (size_t n = 0; cache->kind == MLX_ARRAYS && n < 2; n++)
        TRY(visit_none(w, kvf_mlx_scalar_path(KVK_MLX_0_32, cache, n), step));
    for (size_t n = 0; n < class->scalars.count; n++)
        TRY(step(w, &(extra){kvf_mlx_scalar_path(KVK_MLX_0_32, cache, n),
                             "scalar",
                             {KVK_I32, 0, {0}},
                             {(int32_t)cache->numbers[class->scalars.at[n]]}}));
    if (!cache->listed)
        return KVK_OK;
    extra name = {kvf_mlx_member_class(KVK_MLX_0_32, cache), "string", {KVK_I32, 1, {0}}, {0}};
    for (const char *letter = class->name; *letter; letter++)
        name.numbers[name.shape.sizes[0]++] = (unsigned char)*letter;
    return step(w, &name);
}

static kvk_status visit_extras(writing *w, extra_step *step)
{
    for (size_t i = 0; i < w->plan.cache_count; i++) {
        const mlx_cache *cache = &w->plan.caches[i];
        size_t side = kvf_mlx_classes[cache->kind].side;
        for (size_t t = 0; cache->parts == 1 && t < side; t++) {
            const kvk_tensor *like =
                &w->session->layout.layers[cache->layer].tensors[cache->first_tensor + t];
            TRY(step(w, &(extra){.path = kvf_mlx_path(w->plan.layout, cache, side + t),
                                 .shape = {
                                     like->dtype, 4, {1, like->heads, (uint64_t)cache->rows, 0}}}));
        }
        if (w->plan.layout == KVK_MLX_0_32)
            TRY(visit_scalars(w, cache, step));
    }
    return KVK_OK;
}

/* ---- The header --------------------------------------------------------- */

/* mlx-lm knows a model by its name alone. That is enough only if the session has nothing else that
 * must agree. Even a digest of the weights does not say that the name still loads them. */
static bool name_says_all(const kvk_session *session)
{
    for (size_t i = 0; i < session->model.field_count; i++) {
        const kvk_field *field = &session->model.fields[i];
        if (strcmp(field->key, MLX_CLASSES_FIELD) != 0 &&
            (strcmp(field->key, MLX_ENGINE_FIELD) != 0 || strcmp(field->value, MLX_ENGINE) != 0))
            return false;
    }
    return true;
}

/* Other than by a ring, which the file shows. */
static bool is_inexact(const kvk_session *session)
{
    return session->inexact_from != KVK_UNSET &&
           session->inexact_from != kvf_mlx_ring_inexact_from(&session->layout, session->position);
}

static const char *model_to_load(const writing *w)
{
    if (w->chosen_model)
        return w->chosen_model;
    if (!name_says_all(w->session) || is_inexact(w->session))
        return MLX_UNKNOWN_MODEL;
    return *recorded(w, MLX_MODEL_KEY) ? recorded(w, MLX_MODEL_KEY) : w->session->model.name;
}

static kvk_status add_user_entry(writing *w, const char *key, const char *value)
{
    char path[sizeof "0." + KVK_MAX_NAME];
    (void)snprintf(path, sizeof path, "%s%s", user_prefix_of(w->plan.layout), key);
    return kvf_st_add_entry(&w->writer, path, value);
}

/* mlx-lm's command line needs the last two. */
static kvk_status add_user_entries(writing *w)
{
    const char *tokenizer = "{}";
    for (size_t i = 0; i < w->metadata_count; i++) {
        const kvk_field *field = &w->metadata[i];
        if (strcmp(field->key, TOKENIZER_KEY) == 0)
            tokenizer = field->value;
        else if (!is_mlx_bookkeeping(field->key) && strcmp(field->key, MLX_MODEL_KEY) != 0 &&
                 strcmp(field->key, MLX_INEXACT_KEY) != 0)
            TRY(add_user_entry(w, field->key, field->value));
    }
    if (is_inexact(w->session))
        TRY(add_user_entry(w, MLX_INEXACT_KEY,
                           kvf_mlx_name("%" PRId64, w->session->inexact_from).text));
    if (*model_to_load(w))
        TRY(add_user_entry(w, MLX_MODEL_KEY, model_to_load(w)));
    return add_user_entry(w, TOKENIZER_KEY, tokenizer);
}

static kvk_status add_numbers(writing *w, const mlx_cache *cache)
{
    const mlx_class *class = &kvf_mlx_classes[cache->kind];
    mlx_name prefix = kvf_mlx_entries(cache);
    if (cache->listed)
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_member_class(KVK_MLX_0_31, cache).text,
                             class->name));
    if (class->entries.count == 0)
        return kvf_st_add_entry(&w->writer, prefix.text, "");
    for (size_t n = 0; n < class->entries.count; n++)
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_name("%s.%zu", prefix.text, n).text,
                             kvf_mlx_name("%" PRId64, cache->numbers[class->entries.at[n]]).text));
    return KVK_OK;
}

static kvk_status add_entries(writing *w)
{
    TRY(add_user_entries(w));
    for (size_t i = 0; i < w->plan.cache_count; i++) {
        const mlx_cache *cache = &w->plan.caches[i];
        const char *class = cache->listed ? MLX_LIST_CLASS : kvf_mlx_classes[cache->kind].name;
        if (cache->member == 0)
            TRY(kvf_st_add_entry(&w->writer, kvf_mlx_class_key(w->plan.layout, cache->layer).text,
                                 class));
        if (w->plan.layout == KVK_MLX_0_31)
            TRY(add_numbers(w, cache));
    }
    return visit_extras(w, list_extra);
}

/* All per-token tensors come in layout order, and then all state. */
static kvk_status place_cache(writing *w, const mlx_cache *cache, bool state)
{
    const kvk_layer *stored = &w->session->layout.layers[cache->layer];
    uint64_t offset = 0;
    for (size_t t = 0; !state && t < tensor_count_of(cache); t++) {
        const kvk_tensor *tensor = &stored->tensors[cache->first_tensor + t];
        kvf_st_shape shape = {
            tensor->dtype, 4, {1, tensor->heads, (uint64_t)cache->rows, tensor->head_size}};
        TRY(kvf_st_add_tensor(&w->writer, kvf_mlx_path(w->plan.layout, cache, t).text, &shape,
                              &offset));
    }
    for (size_t slot = 0, s = cache->first_state; state && cache->filled >> slot; slot++) {
        if (!(cache->filled >> slot & 1))
            continue;
        const kvk_state_tensor *array = &stored->states[s++];
        kvf_st_shape shape = {array->dtype, 1 + array->rank, {1}};
        memcpy(shape.sizes + 1, array->shape, array->rank * sizeof *array->shape);
        TRY(kvf_st_add_tensor(&w->writer, kvf_mlx_path(w->plan.layout, cache, slot).text, &shape,
                              &offset));
    }
    return KVK_OK;
}

/* A place that mlx-lm passes over, so that it never hands on the checksums of a cache that it has
 * changed: the first of the scalars, or the settings of a layer after the last. */
static mlx_name checksums_key(const writing *w)
{
    return w->plan.layout == KVK_MLX_0_32 ? (mlx_name){MLX_LAYOUT_MARK}
                                          : kvf_mlx_name("0.%zu", w->session->layout.layer_count);
}

static kvk_status write_header(writing *w)
{
    kvf_st_begin(&w->writer, &w->job->output, &w->job->checksums);
    TRY(visit_extras(w, place_extra));
    for (size_t i = 0; i < w->plan.cache_count; i++)
        TRY(place_cache(w, &w->plan.caches[i], false));
    for (size_t i = 0; i < w->plan.cache_count; i++)
        TRY(place_cache(w, &w->plan.caches[i], true));
    TRY(add_entries(w));
    w->job->meter.total = w->writer.data_bytes;
    return kvf_st_end(&w->writer, checksums_key(w).text, &w->next);
}

/* ---- The data ----------------------------------------------------------- */

/* The first of them may be ones that the layer has dropped, and mlx-lm will not attend to. */
static kvk_status write_positions(kvf_export *job, const kvk_layer *stored, const kvf_array *arrays,
                                  kvk_range positions, uint64_t *row)
{
    kvk_ranges held;
    TRY(kvk_held(job->session, stored->number, &held));
    int64_t step = (int64_t)(job->room / kvf_layer_bytes(stored));
    int64_t first_held = positions.end - ranges_count_within(&held, positions);
    for (int64_t at = positions.begin, rows = 0; at < positions.end; at += rows) {
        rows = min64((at < first_held ? first_held : positions.end) - at, step);
        if (at < first_held)
            memset(job->buffer, 0, (size_t)rows * kvf_layer_bytes(stored));
        else
            TRY(kvf_export_run(job, job->session, stored, arrays, &(kvk_range){at, at + rows},
                               *row));
        for (size_t t = 0; at < first_held && t < stored->tensor_count; t++)
            TRY(kvf_export_rows(job, &arrays[t], *row, (uint64_t)rows, job->buffer));
        *row += (uint64_t)rows;
    }
    return KVK_OK;
}

/* A layer's caches all have their rows where its first has. */
static kvk_status write_rows(writing *w, const mlx_cache *cache)
{
    const kvk_layer *stored = &w->session->layout.layers[cache->layer];
    kvf_array arrays[KVK_MAX_TENSORS];
    for (size_t t = 0; t < stored->tensor_count; t++) {
        const kvk_tensor *tensor = &stored->tensors[t];
        arrays[t] =
            (kvf_array){w->next, tensor->heads, (uint64_t)cache->rows, head_bytes_of(tensor)};
        w->next += (uint64_t)cache->rows * kvk_row_bytes(tensor);
    }
    /* A ring has its sinks, its newest rows up to the index, and then its oldest. */
    int64_t end = w->session->position, sinks = min64(cache->numbers[MLX_KEEP], end);
    int64_t index = cache->kind == MLX_ROTATING ? cache->numbers[MLX_INDEX] : cache->rows;
    int64_t newest = end - (index - sinks), oldest = end - (cache->rows - sinks);
    uint64_t row = 0;
    TRY(write_positions(w->job, stored, arrays, (kvk_range){0, sinks}, &row));
    TRY(write_positions(w->job, stored, arrays, (kvk_range){newest, end}, &row));
    return write_positions(w->job, stored, arrays, (kvk_range){oldest, newest}, &row);
}

static kvk_status write_all(writing *w)
{
    const kvk_layout *layout = &w->session->layout;
    TRY(write_header(w));
    TRY(visit_extras(w, fill_extra));
    for (size_t i = 0; i < w->plan.cache_count; i++)
        if (w->plan.caches[i].kind != MLX_ARRAYS && w->plan.caches[i].first_tensor == 0)
            TRY(write_rows(w, &w->plan.caches[i]));
    for (size_t i = 0, index = 0; i < layout->layer_count; i++) {
        for (size_t s = 0; s < layout->layers[i].state_count; s++) {
            uint64_t bytes = kvk_state_bytes(&layout->layers[i].states[s]);
            TRY(kvf_export_state(w->job, w->session, index++, bytes, w->next));
            w->next += bytes;
        }
    }
    return kvf_st_finish(&w->writer, checksums_key(w).text);
}

kvk_status kvf_mlx_write(kvf_export *job, const kvk_export_options *options)
{
    writing w = {job, job->session, options->model, .plan.layout = options->mlx_layout};
    TRY(kvk_read_metadata(job->session, &w.metadata, &w.metadata_count));
    bool was_older = strcmp(recorded(&w, MLX_LAYOUT_KEY), version_of(KVK_MLX_0_31)) == 0;
    if (w.plan.layout == KVK_MLX_AS_SAVED)
        w.plan.layout = was_older ? KVK_MLX_0_31 : KVK_MLX_0_32;
    arena memory = {0};
    kvk_status status = kvf_mlx_plan(job->session, recorded(&w, MLX_TURNS_KEY), &memory, &w.plan);
    if (status == KVK_OK)
        status = write_all(&w);
    arena_free(&memory);
    return status;
}
