/* Reads one cache object of mlx-lm's, of any class. */
#include "formats/mlx/read.h"

#include <stdlib.h>

#define ONE_OF_BATCH "extract one sequence and save that"

enum {
    SWIFT_RING_EXTRAS = 2 /* why it has its size and whether it has wrapped, in later releases */
};

static kvk_status read_class(const char *name, mlx_kind *kind)
{
    /* Swift has this subclass, as earlier releases had. It adds nothing. */
    if (strcmp(name, "MambaCache") == 0)
        name = kvf_mlx_classes[MLX_ARRAYS].name;
    for (*kind = MLX_PLAIN; *kind < MLX_KINDS; ++*kind)
        if (strcmp(name, kvf_mlx_classes[*kind].name) == 0)
            return KVK_OK;
    return FAIL(KVK_UNSUPPORTED, "its class is \"%.80s\", which kvkeep %s does not know here", name,
                KVK_VERSION);
}

static mlx_name entry_key(mlx_source from, size_t n)
{
    return kvf_mlx_name("%s.%zu", from.entries.text, from.first_entry + n);
}

static const char *entry_text(mlx_reading *r, mlx_source from, size_t n)
{
    const char *text =
        n < from.entry_count ? kvf_st_take_entry(r->header, entry_key(from, n).text) : NULL;
    return text ? text : "";
}

static mlx_name path_of(const mlx_reading *r, mlx_source from, const mlx_cache *cache, size_t index)
{
    return from.flat ? kvf_mlx_name("%zu.%zu", cache->layer, from.first_tensor + index)
                     : kvf_mlx_path(r->mlx->layout, cache, index);
}

static kvk_status take_tensor(mlx_reading *r, const char *path, kvf_st_tensor **tensor)
{
    *tensor = kvf_st_take_tensor(r->header, path);
    return *tensor ? KVK_OK : FAIL(KVK_INVALID, "tensor \"%s\" is missing", path);
}

kvk_status kvf_mlx_read_count(mlx_reading *r, const char *key, int64_t *number)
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

kvk_status kvf_mlx_read_integers(mlx_reading *r, const char *path, int32_t *numbers, size_t room,
                                 size_t *count)
{
    kvf_st_tensor *tensor = NULL;
    TRY(take_tensor(r, path, &tensor));
    *count = tensor->shape.dtype == KVK_I32 ? tensor->bytes / sizeof *numbers : 0;
    *count = *count <= room ? *count : 0;
    kvf_array array = {tensor->offset, 1, *count, sizeof *numbers};
    return read_checked(r->file, &array, (kvk_range){0, (int64_t)*count}, numbers);
}

static kvk_status read_scalar(mlx_reading *r, const char *path, mlx_number which, int64_t *numbers)
{
    kvf_st_tensor *tensor = NULL;
    TRY(take_tensor(r, path, &tensor));
    if (which == MLX_UNNEEDED) {
        tensor->boolean = false;
        return KVK_OK;
    }
    int32_t value = 0;
    size_t count = 0;
    TRY(kvf_mlx_read_integers(r, path, &value, 1, &count));
    numbers[which] = value;
    if (count == 0 || (value < 0 && which != MLX_PADDING))
        return FAIL(KVK_INVALID, "tensor \"%s\" is not a count", path);
    return KVK_OK;
}

static kvk_status read_entries(mlx_reading *r, mlx_source from, mlx_cache *cache)
{
    const mlx_class *class = &kvf_mlx_classes[cache->kind];
    bool stepped = from.entry_count > class->entries.count && class->stepped.count > 0;
    const mlx_order *order = stepped ? &class->stepped : &class->entries;
    size_t known = order->count + (cache->kind == MLX_ROTATING ? SWIFT_RING_EXTRAS : 0);
    for (size_t n = 0; n < order->count || n < from.entry_count; n++) {
        if (n < order->count && order->at[n] != MLX_UNNEEDED)
            TRY(kvf_mlx_read_count(r, entry_key(from, n).text, &cache->numbers[order->at[n]]));
        else if (*entry_text(r, from, n) && n >= known)
            return FAIL(KVK_UNSUPPORTED, "the key \"%s\" is a setting that kvkeep %s does not know",
                        entry_key(from, n).text, KVK_VERSION);
    }
    return KVK_OK;
}

static kvk_status read_numbers(mlx_reading *r, mlx_source from, mlx_cache *cache)
{
    const mlx_order *scalars = &kvf_mlx_classes[cache->kind].scalars;
    bool older = r->mlx->layout == KVK_MLX_0_31;
    /* A batch's offsets and paddings are tensors in both layouts. */
    size_t count = older ? (cache->kind >= MLX_BATCH ? 2 : 0) : scalars->count;
    cache->numbers[MLX_OFFSET] = cache->rows;
    for (size_t n = 0; n < count; n++)
        TRY(read_scalar(r, kvf_mlx_scalar_path(r->mlx->layout, cache, n).text, scalars->at[n],
                        cache->numbers));
    if (!older)
        return KVK_OK;
    TRY(read_entries(r, from, cache));
    /* The rows may end in padding then, and the offset is not saved. Other layers have it. */
    if (cache->kind == MLX_CHUNKED && cache->numbers[MLX_START] > 0)
        cache->numbers[MLX_OFFSET] = KVK_UNSET;
    return KVK_OK;
}

static kvk_status leave_batch(mlx_cache *cache)
{
    int64_t padding = cache->numbers[MLX_PADDING];
    if (cache->kind == MLX_BATCH ? padding < 0 : padding > 0)
        return FAIL(KVK_UNSUPPORTED, "it has the padding of a batch; " ONE_OF_BATCH);
    cache->numbers[MLX_START] = cache->kind == MLX_BATCH ? -padding : 0;
    cache->kind = cache->kind == MLX_BATCH ? MLX_PLAIN : MLX_ROTATING;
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
                    "tensor \"%s\" is %s, which is not a batch of 1; " ONE_OF_BATCH, tensor->name,
                    kvf_st_describe(shape).text);
    return KVK_OK;
}

static kvk_status add_tensor(mlx_reading *r, const kvf_st_tensor *found, mlx_cache *cache)
{
    TRY(check_one_sequence(found));
    const uint64_t *sizes = found->shape.sizes;
    if (found->shape.rank != 4 || (cache->rows > 0 && (uint64_t)cache->rows != sizes[2]))
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" is %s, but must be [1, heads, tokens, head size], with the same "
                    "tokens throughout the layer",
                    found->name, kvf_st_describe(&found->shape).text);
    if (found->bytes / sizes[2] > KVK_MAX_ROW_BYTES)
        return FAIL(KVK_LIMIT, "tensor \"%s\" has over %d MiB a token", found->name,
                    KVK_MAX_ROW_BYTES / MIB);
    cache->rows = (int64_t)sizes[2];
    kvk_tensor *tensor = &r->tensors[r->tensor_count];
    *tensor = (kvk_tensor){NULL, found->shape.dtype, (uint32_t)sizes[1], (uint32_t)sizes[3]};
    r->mlx->rows[r->tensor_count++] =
        (mlx_rows){{found->offset, sizes[1], sizes[2], head_bytes_of(tensor)}, cache};
    return KVK_OK;
}

static kvk_status read_tensors(mlx_reading *r, mlx_source from, mlx_cache *cache)
{
    size_t side = kvf_mlx_classes[cache->kind].side;
    cache->parts = 2;
    for (size_t t = 0; t < 2 * side; t++) {
        kvf_st_tensor *found = NULL;
        TRY(take_tensor(r, path_of(r, from, cache, t).text, &found));
        if (t == side && has_no_width(&found->shape))
            cache->parts = 1;
        if (t < tensor_count_of(cache))
            TRY(add_tensor(r, found, cache));
        else if (!has_no_width(&found->shape))
            return FAIL(KVK_INVALID, "tensor \"%s\" is for values of no width", found->name);
    }
    return KVK_OK;
}

/* A ring is still filling, or is in time order after a prompt, or has wrapped. */
static kvk_status check_ring(const mlx_cache *cache)
{
    const int64_t *n = cache->numbers;
    int64_t rows = cache->rows, index = n[MLX_INDEX], size = n[MLX_MAX_SIZE];
    bool filling = index == n[MLX_OFFSET] && index <= rows;
    bool ordered = index == rows && rows >= size;
    bool wrapped = index >= n[MLX_KEEP] && index < rows && rows == size;
    if (n[MLX_KEEP] >= size || !(filling || (n[MLX_OFFSET] > rows && (ordered || wrapped))))
        return FAIL(KVK_INVALID,
                    "its %" PRId64 " rows do not fit offset %" PRId64 ", keep %" PRId64
                    ", max_size %" PRId64 " and index %" PRId64
                    "; it is damaged, or was trimmed after it had wrapped",
                    rows, n[MLX_OFFSET], n[MLX_KEEP], size, index);
    return KVK_OK;
}

static kvk_status read_window(const mlx_reading *r, const mlx_cache *cache, kvk_layer *stored)
{
    bool sliding = cache->kind == MLX_ROTATING || cache->kind == MLX_CHUNKED;
    int64_t sinks = cache->numbers[MLX_KEEP], window = cache->numbers[MLX_MAX_SIZE] - sinks;
    if (cache->kind == MLX_ROTATING)
        TRY(check_ring(cache));
    if (sliding && window == 0)
        return FAIL(KVK_INVALID, "its chunks have no size");
    if (cache->first_tensor > 0) {
        const mlx_cache *first = r->mlx->rows[stored->tensors - r->tensors].cache;
        if (window != stored->window || sinks != stored->sinks ||
            (sliding && cache->kind != first->kind))
            return FAIL(KVK_UNSUPPORTED, "its caches keep different positions, but a layer of "
                                         "kvkeep's has one window");
    }
    stored->sliding = sliding;
    stored->window = window;
    stored->sinks = sinks;
    return KVK_OK;
}

static kvk_status read_attention(mlx_reading *r, mlx_source from, mlx_cache *cache,
                                 kvk_layer *stored)
{
    kvk_tensor *tensors = &r->tensors[r->tensor_count];
    if (cache->kind == MLX_QUANTISED && !from.flat)
        from.flat = !cache->listed && r->mlx->layout == KVK_MLX_0_31 &&
                    kvf_st_take_tensor(r->header, kvf_mlx_name("%zu.0", cache->layer).text);
    if (cache->kind == MLX_QUANTISED && from.flat) {
        const kvf_st_tensor *third = kvf_st_take_tensor(r->header, path_of(r, from, cache, 2).text);
        if (third && third->shape.dtype == KVK_U32)
            return FAIL(KVK_UNSUPPORTED,
                        "MLX's Swift library quantised it without biases, in a mode that the file "
                        "does not name and mlx-lm lacks; use the mode affine");
    }
    TRY(read_tensors(r, from, cache));
    TRY(read_numbers(r, from, cache));
    if (cache->kind >= MLX_BATCH)
        TRY(leave_batch(cache));
    for (size_t t = 0; t < tensor_count_of(cache); t++)
        TRY(keep_in_file(r->file, kvf_mlx_stored_name(cache, t).text, &tensors[t].name));
    stored->tensor_count += tensor_count_of(cache);
    TRY(kvf_mlx_check_tensors(cache, tensors));
    return read_window(r, cache, stored);
}

static kvk_status add_array(mlx_reading *r, const kvf_st_tensor *found, size_t slot,
                            mlx_cache *cache, kvk_layer *stored)
{
    TRY(check_one_sequence(found));
    kvk_state_tensor *state = &r->states[r->state_count];
    *state = (kvk_state_tensor){NULL, found->shape.dtype, found->shape.rank - 1, {0}};
    memcpy(state->shape, found->shape.sizes + 1, state->rank * sizeof(uint64_t));
    r->mlx->states[r->state_count++] = (kvf_array){found->offset, 1, found->bytes, 1};
    stored->state_count++;
    cache->filled |= 1U << slot;
    return keep_in_file(r->file, kvf_mlx_stored_name(cache, slot).text, &state->name);
}

/* Swift saves only the arrays that are set. Its entries are the number of slots, a list of those
 * that are set, and a batch's paddings and lengths. */
static kvk_status read_sparse_arrays(mlx_reading *r, mlx_source from, mlx_cache *cache,
                                     kvk_layer *stored)
{
    int64_t slots = 0, previous = -1;
    TRY(kvf_mlx_read_count(r, entry_key(from, 0).text, &slots));
    if (slots > KVK_MAX_TENSORS)
        return FAIL(KVK_LIMIT, "it has more than %d arrays", KVK_MAX_TENSORS);
    cache->parts = (size_t)slots;
    const char *list = entry_text(r, from, 1);
    for (size_t index = 0; *list; index++) {
        char *end = NULL;
        int64_t slot = strtoll(list, &end, 10);
        if (end == list || slot <= previous || slot >= slots)
            return FAIL(KVK_INVALID, "the key \"%s\" is no ascending list of its slots",
                        entry_key(from, 1).text);
        kvf_st_tensor *found = NULL;
        TRY(take_tensor(r, path_of(r, from, cache, index).text, &found));
        TRY(add_array(r, found, (size_t)slot, cache, stored));
        previous = slot;
        list = end + (*end == ',');
    }
    for (size_t n = 2; n < from.entry_count; n++)
        if (*entry_text(r, from, n))
            return FAIL(KVK_UNSUPPORTED, "it belongs to a batch; " ONE_OF_BATCH);
    return KVK_OK;
}

static kvk_status read_dense_arrays(mlx_reading *r, mlx_source from, mlx_cache *cache,
                                    kvk_layer *stored)
{
    bool newer = r->mlx->layout == KVK_MLX_0_32;
    for (; cache->parts < KVK_MAX_TENSORS; cache->parts++) {
        const kvf_st_tensor *found =
            kvf_st_take_tensor(r->header, kvf_mlx_path(r->mlx->layout, cache, cache->parts).text);
        if (!found)
            break;
        bool is_none = newer && found->bytes == 0 && found->shape.rank == 1;
        if (!is_none)
            TRY(add_array(r, found, cache->parts, cache, stored));
    }
    if (from.entry_count > 0 && !*entry_text(r, from, 0) && cache->parts == 1)
        return FAIL(KVK_UNSUPPORTED,
                    "an early release of MLX's Swift library saved it, without saying which slot "
                    "its one array is in; save it with a later one");
    /* Only a batch has paddings and lengths. */
    for (size_t n = 0; newer && n < 2; n++) {
        kvf_st_tensor *found = NULL;
        TRY(take_tensor(r, kvf_mlx_scalar_path(r->mlx->layout, cache, n).text, &found));
        if (found->bytes > 0)
            return FAIL(KVK_UNSUPPORTED, "it belongs to a batch; " ONE_OF_BATCH);
    }
    return KVK_OK;
}

kvk_status kvf_mlx_read_cache(mlx_reading *r, mlx_source from, const char *class, mlx_cache *cache,
                              kvk_layer *stored)
{
    cache->first_tensor = stored->tensor_count;
    cache->first_state = stored->state_count;
    TRY(read_class(class, &cache->kind));
    if (cache->kind != MLX_ARRAYS)
        return read_attention(r, from, cache, stored);
    TRY(from.entry_count > 1 ? read_sparse_arrays(r, from, cache, stored)
                             : read_dense_arrays(r, from, cache, stored));
    return cache->filled ? KVK_OK : FAIL(KVK_INVALID, "it has no arrays");
}
