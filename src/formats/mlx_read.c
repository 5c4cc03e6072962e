/* Opens one of mlx-lm's prompt caches, and finds its rows by position. */
#include "mlx.h"
#include "native_read.h"

#include <ctype.h>
#include <stdlib.h>

#define FIRST_OF_THIRD_LIST "2.0" /* a class in the older layout, and empty in the newer */

typedef struct reading {
    kvk_file *file;
    kvf_st_header *header;
    mlx_file *mlx;
    size_t tensor_count, state_count; /* so far */
} reading;

bool kvf_mlx_recognise(const kvf_st_header *header)
{
    size_t count = header->tensor_count;
    if (count > 0 && !isdigit((unsigned char)header->tensors[count - 1].name[0]))
        return false;
    for (size_t i = 0; i < header->entry_count; i++)
        if (strcmp(header->entries[i].key, FIRST_OF_THIRD_LIST) == 0)
            return true;
    return false;
}

static kvk_status read_class(const char *name, mlx_kind *kind)
{
    /* Earlier releases had this subclass, which added nothing. */
    if (strcmp(name, "MambaCache") == 0)
        name = kvf_mlx_classes[MLX_ARRAYS].name;
    for (*kind = MLX_PLAIN; *kind < MLX_KINDS; ++*kind)
        if (strcmp(name, kvf_mlx_classes[*kind].name) == 0)
            return KVK_OK;
    return FAIL(KVK_UNSUPPORTED,
                "its class is \"%.80s\", but kvkeep stores only KVCache, RotatingKVCache, "
                "QuantizedKVCache and ArraysCache%s",
                name, starts_with(name, "Batch") ? "; extract one sequence and save that" : "");
}

static kvk_status take_tensor(reading *r, const char *path, const kvf_st_tensor **tensor)
{
    *tensor = kvf_st_take_tensor(r->header, path);
    return *tensor ? KVK_OK : FAIL(KVK_INVALID, "tensor \"%s\" is missing", path);
}

static kvk_status read_entry(reading *r, const char *key, int64_t *number)
{
    const char *text = kvf_st_take_entry(r->header, key);
    char *end = NULL;
    if (!text)
        return FAIL(KVK_INVALID, "the key \"%s\" is missing from __metadata__", key);
    *number = strtoll(text, &end, 10);
    if (end == text || *end || *number < 0 || *number > INT32_MAX)
        return FAIL(KVK_INVALID, "the key \"%s\" is \"%.40s\", which is not a count", key, text);
    return KVK_OK;
}

static kvk_status read_scalar(reading *r, const char *path, int64_t *number)
{
    const kvf_st_tensor *tensor = NULL;
    int32_t value = -1;
    TRY(take_tensor(r, path, &tensor));
    if (tensor->shape.dtype == KVK_I32 && tensor->shape.rank == 0)
        TRY(kvf_input_read(&r->file->input, tensor->offset, &value, sizeof value));
    *number = value;
    return value >= 0 ? KVK_OK : FAIL(KVK_INVALID, "tensor \"%s\" is not a count", path);
}

static kvk_status read_numbers(reading *r, size_t i, mlx_layer *layer)
{
    const mlx_class *class = &kvf_mlx_classes[layer->kind];
    bool older = r->mlx->layout == KVK_MLX_0_31;
    const mlx_order *order = older ? &class->entries : &class->scalars;
    if (older && order->count == 0)
        layer->numbers[MLX_OFFSET] = layer->rows;
    bool has_step = kvf_st_take_entry(r->header, kvf_mlx_name("0.%zu.%zu", i, order->count).text);
    for (size_t n = 0; n < order->count; n++) {
        size_t entry = has_step && n >= class->step_at ? n + 1 : n;
        int64_t *number = &layer->numbers[order->at[n]];
        TRY(older ? read_entry(r, kvf_mlx_name("0.%zu.%zu", i, entry).text, number)
                  : read_scalar(r, kvf_mlx_name("%zu.%zu", i, 2 + n).text, number));
    }
    return KVK_OK;
}

static kvk_status check_one_sequence(const kvf_st_tensor *tensor)
{
    const kvf_st_shape *shape = &tensor->shape;
    if (tensor->bytes == 0)
        return FAIL(KVK_UNSUPPORTED, "tensor \"%s\" is empty; save a cache that has read a prompt",
                    tensor->name);
    if (shape->rank < 2 || shape->sizes[0] != 1)
        return FAIL(KVK_UNSUPPORTED,
                    "tensor \"%s\" is %s, which is not a batch of 1; save one sequence",
                    tensor->name, kvf_st_describe(shape).text);
    return KVK_OK;
}

static kvk_status read_tensor(reading *r, const char *path, mlx_layer *layer, kvk_tensor *tensor)
{
    const kvf_st_tensor *found = NULL;
    TRY(take_tensor(r, path, &found));
    TRY(check_one_sequence(found));
    const uint64_t *sizes = found->shape.sizes;
    if (found->shape.rank != 4 || (layer->rows > 0 && (uint64_t)layer->rows != sizes[2]))
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" is %s, but must be [1, heads, tokens, head size], with the same "
                    "tokens throughout the layer",
                    path, kvf_st_describe(&found->shape).text);
    if (found->bytes / sizes[2] > KVK_MAX_ROW_BYTES)
        return FAIL(KVK_LIMIT, "tensor \"%s\" has over %d MiB a token", path,
                    KVK_MAX_ROW_BYTES / MIB);
    layer->rows = (int64_t)sizes[2];
    *tensor = (kvk_tensor){NULL, found->shape.dtype, (uint32_t)sizes[1], (uint32_t)sizes[3]};
    r->mlx->rows[r->tensor_count++] =
        (kvf_array){found->offset, sizes[1], sizes[2], head_bytes_of(tensor)};
    return KVK_OK;
}

/* A ring is still filling, or is in time order after a prompt, or has wrapped. */
static kvk_status read_window(const mlx_layer *layer, kvk_layer *stored)
{
    const int64_t *n = layer->numbers;
    int64_t rows = layer->rows, index = n[MLX_INDEX], size = n[MLX_MAX_SIZE];
    bool filling = index == n[MLX_OFFSET] && index <= rows;
    bool ordered = index == rows && rows >= size;
    bool wrapped = index >= n[MLX_KEEP] && index < rows && rows == size;
    if (n[MLX_KEEP] >= size || !(filling || (n[MLX_OFFSET] > rows && (ordered || wrapped))))
        return FAIL(KVK_INVALID,
                    "its %" PRId64 " rows do not fit offset %" PRId64 ", keep %" PRId64
                    ", max_size %" PRId64 " and index %" PRId64
                    "; it is damaged, or was trimmed after it had wrapped",
                    rows, n[MLX_OFFSET], n[MLX_KEEP], size, index);
    stored->sliding = true;
    stored->window = size - n[MLX_KEEP];
    stored->sinks = n[MLX_KEEP];
    return KVK_OK;
}

static kvk_status read_offset(kvf_cache *cache, const mlx_layer *layer)
{
    int64_t offset = layer->numbers[MLX_OFFSET];
    if (offset == 0)
        return FAIL(KVK_UNSUPPORTED, "it has no tokens; save a cache that has read a prompt");
    if (layer->kind != MLX_ROTATING && offset > layer->rows)
        return FAIL(KVK_INVALID, "its offset is %" PRId64 ", but it has only %" PRId64 " rows",
                    offset, layer->rows);
    if (cache->position > 0 && cache->position != offset)
        return FAIL(KVK_UNSUPPORTED,
                    "it has read %" PRId64 " tokens, but earlier layers have read %" PRId64
                    "; save one model's cache, between two steps",
                    offset, cache->position);
    cache->position = offset;
    return KVK_OK;
}

static kvk_status read_attention(reading *r, size_t i, mlx_layer *layer, kvk_layer *stored)
{
    kvk_tensor *tensors = NULL;
    stored->tensor_count = kvf_mlx_classes[layer->kind].tensor_count;
    ALLOCATE(r->file, tensors, stored->tensor_count);
    stored->tensors = tensors;
    for (size_t t = 0; t < stored->tensor_count; t++)
        TRY(read_tensor(r, kvf_mlx_path(r->mlx->layout, layer->kind, i, t).text, layer,
                        &tensors[t]));
    TRY(read_numbers(r, i, layer));
    for (size_t t = 0; t < stored->tensor_count; t++)
        TRY(keep_in_file(r->file, kvf_mlx_stored_name(layer, t).text, &tensors[t].name));
    TRY(kvf_mlx_check_tensors(layer, tensors));
    TRY(read_offset(&r->file->cache, layer));
    return layer->kind == MLX_ROTATING ? read_window(layer, stored) : KVK_OK;
}

/* Only a batch has left padding and lengths. */
static kvk_status check_unpadded(reading *r, size_t i)
{
    for (size_t n = 1; r->mlx->layout == KVK_MLX_0_32 && n <= 2; n++) {
        const kvf_st_tensor *found = NULL;
        TRY(take_tensor(r, kvf_mlx_name("%zu.%zu", i, n).text, &found));
        if (found->bytes > 0)
            return FAIL(KVK_UNSUPPORTED,
                        "it belongs to a batch; extract one sequence and save that");
    }
    return KVK_OK;
}

static kvk_status read_arrays(reading *r, size_t i, const mlx_layer *layer, kvk_layer *stored)
{
    kvk_state_tensor *states = NULL;
    ALLOCATE(r->file, states, KVK_MAX_TENSORS);
    stored->states = states;
    for (size_t s = 0; s < KVK_MAX_TENSORS; s++, stored->state_count++) {
        const kvf_st_tensor *found =
            kvf_st_take_tensor(r->header, kvf_mlx_path(r->mlx->layout, MLX_ARRAYS, i, s).text);
        if (!found)
            break;
        TRY(check_one_sequence(found));
        states[s] = (kvk_state_tensor){NULL, found->shape.dtype, found->shape.rank - 1, {0}};
        memcpy(states[s].shape, found->shape.sizes + 1, states[s].rank * sizeof(uint64_t));
        TRY(keep_in_file(r->file, kvf_mlx_stored_name(layer, s).text, &states[s].name));
        r->mlx->states[r->state_count++] = (kvf_array){found->offset, 1, found->bytes, 1};
    }
    return stored->state_count > 0 ? check_unpadded(r, i) : FAIL(KVK_INVALID, "it has no arrays");
}

static const char *class_of(reading *r, size_t i)
{
    return kvf_st_take_entry(r->header, kvf_mlx_class_key(r->mlx->layout, i).text);
}

static kvk_status read_layer(reading *r, size_t i, kvk_layer *stored)
{
    mlx_layer *layer = &r->mlx->layers[i];
    stored->number = (uint32_t)i;
    TRY(read_class(class_of(r, i), &layer->kind));
    return layer->kind == MLX_ARRAYS ? read_arrays(r, i, layer, stored)
                                     : read_attention(r, i, layer, stored);
}

static kvk_status read_layers(reading *r)
{
    size_t count = 0;
    while (class_of(r, count))
        count++;
    if (count == 0)
        return FAIL(KVK_INVALID, "it looks like mlx-lm's, but names no layer's class");
    if (count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "it has more than %d layers", KVK_MAX_LAYERS);
    kvk_layer *layers = NULL;
    ALLOCATE(r->file, layers, count);
    ALLOCATE(r->file, r->mlx->layers, count);
    ALLOCATE(r->file, r->mlx->rows, r->header->tensor_count);
    ALLOCATE(r->file, r->mlx->states, r->header->tensor_count);
    r->file->cache.layout = (kvk_layout){layers, count, 0};
    for (size_t i = 0; i < count; i++) {
        kvk_status status = read_layer(r, i, &layers[i]);
        if (status != KVK_OK)
            return FAIL(status, "mlx-lm's layer %zu: %s", i, kvk_error());
    }
    return KVK_OK;
}

/* Dropping a tensor in silence would give a cache that loads and is wrong. */
static kvk_status check_all_taken(const kvf_st_header *header)
{
    for (size_t i = 0; i < header->tensor_count; i++)
        if (!header->tensors[i].taken)
            return FAIL(KVK_UNSUPPORTED,
                        "tensor \"%.200s\" is no part of what kvkeep knows of mlx-lm's classes; "
                        "the file is damaged, or needs a newer kvkeep",
                        header->tensors[i].name);
    return KVK_OK;
}

static kvk_status read_rows(kvk_file *file, size_t index, kvk_range rows, uint8_t *out)
{
    const mlx_file *mlx = file->reader;
    const kvf_array *array = &mlx->rows[index];
    size_t i = file->layer_of[index];
    kvk_ranges held = kvf_cache_holds(&file->cache, NULL, &file->cache.layout.layers[i]);
    /* What is asked for never spans the gap after the sinks. */
    bool past_gap = rows.begin >= length_of(held.at[0]);
    int64_t shift = past_gap ? held.at[1].begin - length_of(held.at[0]) : held.at[0].begin;
    for (kvk_range rest = {rows.begin + shift, rows.end + shift}; rest.begin < rest.end;) {
        int64_t row = 0, count = length_of(kvf_mlx_run(&mlx->layers[i], rest, &row));
        TRY(kvf_input_rows(&file->input, array, (kvk_range){row, row + count}, out));
        out += (uint64_t)count * array->heads * array->head_bytes;
        rest.begin += count;
    }
    return KVK_OK;
}

static kvk_status read_part(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                            kvk_range rows, void *out)
{
    (void)at;
    const mlx_file *mlx = file->reader;
    return part == KVK_PART_STATE ? kvf_input_rows(&file->input, &mlx->states[index], rows, out)
                                  : read_rows(file, index, rows, out);
}

kvk_status kvf_mlx_open(kvk_file *file, kvf_st_header *header)
{
    reading r = {.file = file, .header = header};
    ALLOCATE(file, r.mlx, 1);
    file->reader = r.mlx;
    file->read = read_part;
    r.mlx->layout = *kvf_st_take_entry(header, FIRST_OF_THIRD_LIST) ? KVK_MLX_0_31 : KVK_MLX_0_32;
    TRY(read_layers(&r));
    TRY(kvf_st_refuse_boolean(header));
    TRY(check_all_taken(header));
    kvf_cache *cache = &file->cache;
    if (cache->position == 0)
        return FAIL(KVK_UNSUPPORTED,
                    "all its layers are of mlx-lm's ArraysCache, which does not say how many "
                    "tokens it has read; kvkeep needs one attention layer to tell");
    cache->sinks = cache->inexact_from = KVK_UNSET;
    cache->history.kept = (kvk_ranges){1, {{0, cache->position}}};
    cache->state_position = r.state_count > 0 ? cache->position : 0;
    return kvf_mlx_annotate(file, header);
}
