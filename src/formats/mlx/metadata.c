/* What one of mlx-lm's files says beyond its cache. */
#include "formats/mlx/mlx.h"
#include "formats/native/read.h"
#include "formats/safetensors/foreign.h"

#include "base/fields.h"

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
    ALLOC(&file->memory, text, layout->layer_count * NUMBER_ROOM);
    *list = text;
    for (size_t i = 0, tensor = 0; i < layout->layer_count; i++) {
        const mlx_cache *first = layout->layers[i].sliding ? mlx->rows[tensor].cache : mlx->caches;
        const int64_t *n = first->numbers;
        tensor += layout->layers[i].tensor_count;
        int64_t behind = min64(n[MLX_INDEX], n[MLX_MAX_SIZE]) - n[MLX_KEEP];
        int64_t window = first->kind == MLX_ROTATING ? layout->layers[i].window : 0;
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
    ALLOC(&file->memory, fields, 2 + header->entry_count);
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
        if (strcmp(key, MLX_INEXACT_KEY) == 0 || strcmp(entry->value, MLX_UNKNOWN_MODEL) == 0)
            continue;
        bytes += strlen(key) + strlen(entry->value);
        if (bytes > KVK_MAX_METADATA || entry->too_long)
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
    name += max64((int64_t)strlen(name) - KVK_MAX_NAME, 0);
    while (((unsigned char)*name & 0xc0) == 0x80)
        name++;
    return name;
}

static bool follows_from_layout(const mlx_cache *cache)
{
    if (cache->listed || cache->kind == MLX_CHUNKED || cache->kind == MLX_CONCATENATED)
        return false;
    return cache->kind == MLX_ARRAYS ? cache->filled + 1 == 1U << cache->parts : cache->parts == 2;
}

/* Such as "chunked:2 [arrays:2,plain:2]", with each one's parts. NULL if it would add nothing. */
static kvk_status list_classes(kvk_file *file, const char **list)
{
    const mlx_file *mlx = file->reader;
    char text[KVK_MAX_MODEL_VALUE + sizeof(mlx_name)];
    size_t used = 0;
    bool needed = false;
    for (size_t i = 0; i < mlx->cache_count; i++) {
        const mlx_cache *cache = &mlx->caches[i];
        bool last = i + 1 == mlx->cache_count || cache[1].member == 0;
        needed |= !follows_from_layout(cache);
        if (used > KVK_MAX_MODEL_VALUE)
            continue;
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%s%s:%zu%s",
                                 i == 0 ? "" : (cache->member > 0 ? "," : " "),
                                 cache->listed && cache->member == 0 ? "[" : "",
                                 kvf_mlx_classes[cache->kind].word, cache->parts,
                                 cache->listed && last ? "]" : "");
    }
    if (needed && used > KVK_MAX_MODEL_VALUE)
        return FAIL(KVK_LIMIT, "the list of its %zu caches is past the limit of %d bytes",
                    mlx->cache_count, KVK_MAX_MODEL_VALUE);
    return needed ? keep_in_file(file, text, list) : KVK_OK;
}

static void read_exactness(kvf_cache *cache, const kvf_st_header *header, const char *prefix)
{
    const kvf_st_entry *entry =
        kvf_st_find_entry(header, kvf_mlx_name("%s" MLX_INEXACT_KEY, prefix).text);
    cache->inexact_from = kvf_mlx_ring_inexact_from(&cache->layout, cache->position);
    if (entry)
        cache->inexact_from =
            min64(max64(strtoll(entry->value, NULL, 10), 0),
                  cache->inexact_from == KVK_UNSET ? cache->position : cache->inexact_from);
}

kvk_status kvf_mlx_annotate(kvk_file *file, const kvf_st_header *header)
{
    kvk_field fields[] = {{MLX_ENGINE_FIELD, MLX_ENGINE}, {MLX_CLASSES_FIELD, NULL}};
    kvf_cache *cache = &file->cache;
    const char *prefix = user_prefix_of(((const mlx_file *)file->reader)->layout);
    TRY(read_metadata(file, header));
    TRY(list_classes(file, &fields[1].value));
    read_exactness(cache, header, prefix);
    cache->model.name =
        name_within_limit(kvf_field_text(cache->metadata, cache->metadata_count, MLX_MODEL_KEY));
    return kvf_foreign_describe(file, header, prefix, fields, fields[1].value ? 2 : 1, false);
}
