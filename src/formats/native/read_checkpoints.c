/* Reads the checkpoints that __metadata__ lists, and finds their tensors. */
#include "formats/native/read.h"

#include <stdlib.h>

static kvk_status read_checkpoint(native_reading *r, kvf_st_entry *entry, kvk_checkpoint *read)
{
    read->position = strtoll(entry->key + strlen(KEY_CHECKPOINT), NULL, 10);
    if (read->position <= 0 ||
        strcmp(entry->key, kvf_native_checkpoint_key(read->position).text) != 0)
        return FAIL(KVK_INVALID, "%.200s must end in a position above 0", entry->key);
    if (!keeps_token_before(&r->cache->history.kept, read->position))
        return FAIL(KVK_INVALID, "it has %s, but " KEY_KEPT " lacks the token before it",
                    entry->key);
    if (strlen(entry->value) > KVK_MAX_NAME)
        return FAIL(KVK_LIMIT, "the label in %s is past the limit of %d bytes", entry->key,
                    KVK_MAX_NAME);
    entry->taken = true;
    return keep_in_file(r->file, entry->value, &read->label);
}

static int by_position(const void *left, const void *right)
{
    const kvk_checkpoint *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

static kvk_status list_checkpoints(native_reading *r, kvf_cache *cache)
{
    size_t limit = (size_t)checkpoint_limit_of(cache);
    kvk_checkpoint *listed = NULL;
    ALLOC(&r->file->memory, listed, limit);
    cache->checkpoints = listed;
    for (size_t i = 0; i < r->header.entry_count; i++) {
        if (!starts_with(r->header.entries[i].key, KEY_CHECKPOINT))
            continue;
        if (cache->checkpoint_count == limit)
            return FAIL(KVK_INVALID,
                        "it has more checkpoints than the %zu that " KEY_MAX_CHECKPOINTS " allows",
                        limit);
        TRY(read_checkpoint(r, &r->header.entries[i], &listed[cache->checkpoint_count++]));
    }
    qsort(listed, cache->checkpoint_count, sizeof *listed, by_position);
    return KVK_OK;
}

static kvk_status take_rows(native_reading *r, const kvk_checkpoint *at, const kvk_layer *layer,
                            kvf_array *arrays)
{
    kvk_ranges held = kvf_cache_holds(r->cache, at, layer);
    int64_t rows = kvk_ranges_size(&held);
    for (size_t t = 0; t < layer->tensor_count; t++) {
        const kvk_tensor *tensor = &layer->tensors[t];
        const kvf_st_tensor *found = NULL;
        kvf_name name = kvf_native_rows_name(at, layer->number, tensor->name);
        TRY(kvf_native_take_shaped(r, name.text, kvf_native_rows_shape(tensor, rows), &found));
        arrays[t] =
            (kvf_array){found->offset, tensor->heads, (uint64_t)rows, head_bytes_of(tensor)};
    }
    return KVK_OK;
}

static kvk_status take_tensors(native_reading *r, const kvk_checkpoint *at,
                               native_checkpoint *places)
{
    const kvk_layout *layout = &r->cache->layout;
    ALLOC(&r->file->memory, places->rows, kvf_sliding_tensor_count(layout));
    ALLOC(&r->file->memory, places->states, kvf_state_count(layout));
    for (size_t i = 0, tensors = 0, states = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        if (layer->sliding) {
            TRY(take_rows(r, at, layer, places->rows + tensors));
            tensors += layer->tensor_count;
        }
        TRY(kvf_native_take_states(r, at, layer, places->states + states));
        states += layer->state_count;
    }
    return KVK_OK;
}

static kvk_status index_sliding_tensors(native_reading *r, const kvk_layout *layout)
{
    ALLOC(&r->file->memory, r->places->sliding_index, kvf_tensor_count(layout));
    for (size_t i = 0, index = 0, sliding = 0; i < layout->layer_count; i++)
        for (size_t t = 0; t < layout->layers[i].tensor_count; t++, index++)
            if (layout->layers[i].sliding)
                r->places->sliding_index[index] = sliding++;
    return KVK_OK;
}

kvk_status kvf_native_read_checkpoints(native_reading *r)
{
    kvf_cache *cache = r->cache;
    TRY(list_checkpoints(r, cache));
    if (cache->checkpoint_count == 0)
        return KVK_OK;
    if (cache->state_position == 0 && kvf_state_count(&cache->layout) > 0)
        return FAIL(KVK_INVALID, "it has checkpoints of its state, but no " KEY_STATE_POSITION);
    TRY(index_sliding_tensors(r, &cache->layout));
    ALLOC(&r->file->memory, r->places->checkpoints, cache->checkpoint_count);
    for (size_t i = 0; i < cache->checkpoint_count; i++)
        TRY(take_tensors(r, &cache->checkpoints[i], &r->places->checkpoints[i]));
    return KVK_OK;
}
