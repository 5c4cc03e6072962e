/* What one of mlx-lm's files says beyond its cache. */
#include "mlx.h"
#include "native_read.h"

#include "support/fields.h"

#include <stdio.h>

enum {
    NUMBER_ROOM = sizeof " 2147483647"
};

/* Attention sums in the ring's order, so only the same order gives the same logits to the bit. */
static kvk_status list_turns(kvk_file *file, const char **list)
{
    const mlx_file *mlx = file->reader;
    const kvk_layout *layout = &file->cache.layout;
    if (kvf_sliding_tensor_count(layout) == 0)
        return KVK_OK;
    char *text = NULL;
    ALLOCATE(file, text, layout->layer_count * NUMBER_ROOM);
    *list = text;
    for (size_t i = 0; i < layout->layer_count; i++) {
        const int64_t *n = mlx->layers[i].numbers;
        int64_t behind = least(n[MLX_INDEX], n[MLX_MAX_SIZE]) - n[MLX_KEEP];
        int64_t window = layout->layers[i].window;
        int32_t turn = window > 0 ? (int32_t)((n[MLX_OFFSET] - behind) % window) : 0;
        text += snprintf(text, NUMBER_ROOM, i > 0 ? " %" PRId32 : "%" PRId32, turn);
    }
    return KVK_OK;
}

static int by_key(const void *left, const void *right)
{
    return strcmp(((const kvk_field *)left)->key, ((const kvk_field *)right)->key);
}

static kvk_status read_metadata(kvk_file *file, const kvf_st_header *header)
{
    kvk_mlx_layout layout = ((const mlx_file *)file->reader)->layout;
    const char *prefix = user_prefix_of(layout);
    kvk_field *fields = NULL;
    ALLOCATE(file, fields, 2 + header->entry_count);
    fields[0] = (kvk_field){MLX_LAYOUT_KEY, version_of(layout)};
    fields[1].key = MLX_TURNS_KEY;
    TRY(list_turns(file, &fields[1].value));
    size_t count = 2, bytes = 0;
    for (size_t i = 0; i < header->entry_count; i++) {
        const kvf_st_entry *entry = &header->entries[i];
        if (!starts_with(entry->key, prefix))
            continue;
        const char *key = entry->key + strlen(prefix);
        if (is_mlx_bookkeeping(key))
            return FAIL(KVK_INVALID, "its metadata key \"%s\" is kvkeep's own; rename it", key);
        bytes += strlen(key) + strlen(entry->value);
        if (bytes > KVK_MAX_METADATA)
            return FAIL(KVK_LIMIT, "it has over %d MiB of metadata", KVK_MAX_METADATA / MIB);
        TRY(keep_in_file(file, key, &fields[count].key));
        TRY(keep_in_file(file, entry->value, &fields[count++].value));
    }
    qsort(fields, count, sizeof *fields, by_key);
    file->cache.metadata = fields;
    file->cache.metadata_count = count;
    return KVK_OK;
}

/* It may be a long path, whose end says most. */
static const char *name_within_limit(const char *name)
{
    name += most((int64_t)strlen(name) - KVK_MAX_NAME, 0);
    while (((unsigned char)*name & 0xc0) == 0x80)
        name++;
    return name;
}

kvk_status kvf_mlx_annotate(kvk_file *file, const kvf_st_header *header)
{
    static const kvk_field engine = {MLX_ENGINE_FIELD, MLX_ENGINE};
    kvf_cache *cache = &file->cache;
    TRY(read_metadata(file, header));
    const char *name = kvf_field_text(cache->metadata, cache->metadata_count, MLX_MODEL_KEY);
    cache->model = (kvk_model){name_within_limit(name), &engine, 1, NULL, 0};
    return KVK_OK;
}
