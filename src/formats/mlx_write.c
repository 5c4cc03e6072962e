/* Writes a session as one of mlx-lm's prompt caches. */
#include "mlx.h"

#include "support/fields.h"

#include <stdio.h>

#define TOKENIZER_KEY "tokenizer_config"

typedef struct writing {
    kvf_export *job;
    kvk_mlx_layout layout;
    const kvk_field *metadata;
    size_t metadata_count;
    mlx_layer *layers;
    uint64_t *starts; /* of each layer: its tensors follow one another, and then its scalars */
    size_t scalar_count;
    kvf_st_writer writer;
} writing;

static const char *recorded(const writing *w, const char *key)
{
    return kvf_field_text(w->metadata, w->metadata_count, key);
}

static kvk_status add_user_entry(writing *w, const char *key, const char *value)
{
    char path[sizeof "0." + KVK_MAX_NAME];
    (void)snprintf(path, sizeof path, "%s%s", user_prefix_of(w->layout), key);
    return kvf_st_add_entry(&w->writer, path, value);
}

/* mlx-lm's command line needs the last two. */
static kvk_status add_user_entries(writing *w)
{
    const char *model = kvf_mlx_model_of(&w->job->session->model), *tokenizer = "{}";
    for (size_t i = 0; i < w->metadata_count; i++) {
        const kvk_field *field = &w->metadata[i];
        if (strcmp(field->key, MLX_MODEL_KEY) == 0)
            model = field->value;
        else if (strcmp(field->key, TOKENIZER_KEY) == 0)
            tokenizer = field->value;
        else if (!is_mlx_bookkeeping(field->key))
            TRY(add_user_entry(w, field->key, field->value));
    }
    if (*model)
        TRY(add_user_entry(w, MLX_MODEL_KEY, model));
    return add_user_entry(w, TOKENIZER_KEY, tokenizer);
}

static kvk_status add_numbers(writing *w, size_t i)
{
    const mlx_layer *layer = &w->layers[i];
    const mlx_order *order = &kvf_mlx_classes[layer->kind].entries;
    if (order->count == 0)
        return kvf_st_add_entry(&w->writer, kvf_mlx_name("0.%zu", i).text, "");
    for (size_t n = 0; n < order->count; n++)
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_name("0.%zu.%zu", i, n).text,
                             kvf_mlx_name("%" PRId64, layer->numbers[order->at[n]]).text));
    return KVK_OK;
}

/* The tensors that stand for Python's values: a class's numbers, or the two Nones of arrays. */
static size_t scalar_count_of(const writing *w, mlx_kind kind)
{
    if (w->layout == KVK_MLX_0_31)
        return 0;
    return kind == MLX_ARRAYS ? 2 : kvf_mlx_classes[kind].scalars.count;
}

static mlx_name scalar_path(mlx_kind kind, size_t i, size_t n)
{
    return kvf_mlx_name("%zu.%zu", i, n + (kind == MLX_ARRAYS ? 1 : 2));
}

static kvk_status list_scalars(writing *w, size_t i)
{
    mlx_kind kind = w->layers[i].kind;
    if (i == 0)
        TRY(kvf_st_add_entry(&w->writer, "2.0", ""));
    for (size_t n = 0; n < scalar_count_of(w, kind); n++) {
        size_t at = ++w->scalar_count;
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_name("2.%zu.0", at).text,
                             scalar_path(kind, i, n).text));
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_name("2.%zu.1", at).text,
                             kind == MLX_ARRAYS ? "none" : "scalar"));
    }
    return KVK_OK;
}

static kvf_st_shape shape_of(const kvk_layer *stored, const mlx_layer *layer, size_t index)
{
    if (layer->kind != MLX_ARRAYS) {
        const kvk_tensor *tensor = &stored->tensors[index];
        return (kvf_st_shape){
            tensor->dtype, 4, {1, tensor->heads, (uint64_t)layer->rows, tensor->head_size}};
    }
    const kvk_state_tensor *state = &stored->states[index];
    kvf_st_shape shape = {state->dtype, 1 + state->rank, {1}};
    memcpy(shape.sizes + 1, state->shape, state->rank * sizeof *state->shape);
    return shape;
}

static kvk_status place_layer(writing *w, size_t i)
{
    const kvk_layer *stored = &w->job->session->layout.layers[i];
    const mlx_layer *layer = &w->layers[i];
    uint64_t offset = 0;
    w->starts[i] = w->writer.data_bytes;
    for (size_t t = 0; t < stored->tensor_count + stored->state_count; t++) {
        kvf_st_shape shape = shape_of(stored, layer, t);
        TRY(kvf_st_add_tensor(&w->writer, kvf_mlx_path(w->layout, layer->kind, i, t).text, &shape,
                              &offset));
    }
    const kvf_st_shape none = {KVK_F32, 1, {0}}, number = {KVK_I32, 0, {0}};
    for (size_t n = 0; n < scalar_count_of(w, layer->kind); n++)
        TRY(kvf_st_add_tensor(&w->writer, scalar_path(layer->kind, i, n).text,
                              layer->kind == MLX_ARRAYS ? &none : &number, &offset));
    return KVK_OK;
}

static kvk_status write_header(writing *w, uint64_t *data_offset)
{
    size_t count = w->job->session->layout.layer_count;
    kvf_st_begin(&w->writer, &w->job->output);
    TRY(add_user_entries(w));
    for (size_t i = 0; i < count; i++) {
        TRY(kvf_st_add_entry(&w->writer, kvf_mlx_class_key(w->layout, i).text,
                             kvf_mlx_classes[w->layers[i].kind].name));
        TRY(w->layout == KVK_MLX_0_31 ? add_numbers(w, i) : list_scalars(w, i));
    }
    for (size_t i = 0; i < count; i++)
        TRY(place_layer(w, i));
    w->job->meter.total = w->writer.data_bytes;
    return kvf_st_end(&w->writer, data_offset);
}

/* The ring's oldest row, which the session lacks. */
static kvk_status write_blank(kvf_export *job, const kvk_layer *stored, const mlx_layer *layer,
                              const kvf_array *arrays)
{
    int64_t oldest = layer->numbers[MLX_OFFSET] - stored->window - 1, row = 0;
    kvf_mlx_run(layer, (kvk_range){oldest, oldest + 1}, &row);
    memset(job->buffer, 0, kvf_layer_bytes(stored));
    for (size_t t = 0; t < stored->tensor_count; t++)
        TRY(kvf_export_rows(job, &arrays[t], (uint64_t)row, 1, job->buffer));
    return KVK_OK;
}

static kvk_status write_rows(kvf_export *job, const kvk_layer *stored, const mlx_layer *layer,
                             const kvf_array *arrays)
{
    kvk_ranges held;
    TRY(kvk_held(job->session, stored->number, &held));
    int64_t step = (int64_t)(job->room / kvf_layer_bytes(stored)), row = 0;
    for (kvk_range run = {0}; kvf_next_run(&held, step, &run);) {
        run = kvf_mlx_run(layer, run, &row);
        TRY(kvf_export_run(job, job->session, stored, arrays, &run, (uint64_t)row));
    }
    return kvk_ranges_size(&held) < layer->rows ? write_blank(job, stored, layer, arrays) : KVK_OK;
}

static kvk_status write_attention(const writing *w, size_t i, uint64_t offset)
{
    const kvk_layer *stored = &w->job->session->layout.layers[i];
    const mlx_layer *layer = &w->layers[i];
    kvf_array arrays[KVK_MAX_TENSORS];
    for (size_t t = 0; t < stored->tensor_count; t++) {
        const kvk_tensor *tensor = &stored->tensors[t];
        arrays[t] =
            (kvf_array){offset, tensor->heads, (uint64_t)layer->rows, head_bytes_of(tensor)};
        offset += (uint64_t)layer->rows * kvk_row_bytes(tensor);
    }
    TRY(write_rows(w->job, stored, layer, arrays));
    int32_t scalars[MLX_NUMBERS] = {0};
    size_t count = scalar_count_of(w, layer->kind);
    for (size_t n = 0; n < count; n++)
        scalars[n] = (int32_t)layer->numbers[kvf_mlx_classes[layer->kind].scalars.at[n]];
    return kvf_export_bytes(w->job, offset, scalars, count * sizeof *scalars);
}

static kvk_status write_all(writing *w)
{
    const kvk_session *session = w->job->session;
    uint64_t data_offset = 0;
    TRY(kvf_mlx_plan(session, recorded(w, MLX_TURNS_KEY), w->layers));
    TRY(write_header(w, &data_offset));
    for (size_t i = 0, index = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *stored = &session->layout.layers[i];
        uint64_t offset = data_offset + w->starts[i];
        if (stored->tensor_count > 0)
            TRY(write_attention(w, i, offset));
        for (size_t s = 0; s < stored->state_count; s++) {
            uint64_t bytes = kvk_state_bytes(&stored->states[s]);
            TRY(kvf_export_state(w->job, session, index++, bytes, offset));
            offset += bytes;
        }
    }
    return KVK_OK;
}

kvk_status kvf_mlx_write(kvf_export *job, const kvk_export_options *options)
{
    writing w = {.job = job, .layout = options->mlx_layout};
    TRY(kvk_read_metadata(job->session, &w.metadata, &w.metadata_count));
    bool was_older = strcmp(recorded(&w, MLX_LAYOUT_KEY), version_of(KVK_MLX_0_31)) == 0;
    if (w.layout == KVK_MLX_AS_SAVED)
        w.layout = was_older ? KVK_MLX_0_31 : KVK_MLX_0_32;
    kvf_arena memory = {0};
    w.layers = kvf_arena_array(&memory, job->session->layout.layer_count, sizeof *w.layers);
    w.starts = kvf_arena_array(&memory, job->session->layout.layer_count, sizeof *w.starts);
    kvk_status status = w.layers && w.starts ? write_all(&w) : FAIL_NO_MEMORY();
    kvf_arena_free(&memory);
    return status;
}
