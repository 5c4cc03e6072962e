#include "formats/file.h"

#include "formats/mlx/mlx.h"
#include "formats/native/native.h"
#include "formats/slot/slot.h"

#include <stdlib.h>

typedef struct format {
    bool (*recognise)(const uint8_t *start, size_t size);
    kvk_status (*open)(kvk_file *file);
} format;

static kvk_status open_safetensors(kvk_file *file)
{
    kvf_st_header header;
    kvk_status status = kvf_st_read(&header, &file->input);
    if (status == KVK_OK && !kvf_mlx_recognise(&header))
        return kvf_native_open(file, &header);
    if (status == KVK_OK)
        status = kvf_mlx_open(file, &header);
    kvf_st_free(&header);
    return status;
}

static const format formats[] = {
    {kvf_slot_recognise, kvf_slot_open},
    {kvf_st_recognise, open_safetensors},
};

/* Files that are often mistaken for a cache, by their first bytes. */
static const kvk_field foreign[] = {
    {"GGUF", "a GGUF model, which holds weights and no cache"},
    {"\x1f\x8b", "a gzip archive; unpack it first"},
    {"\x28\xb5\x2f\xfd", "a zstd archive; unpack it first"},
    {"PK\x03\x04", "a zip archive, as torch.save and numpy.savez write; save it as safetensors"},
    {"\x93NUMPY", "one NumPy array; save the layers as safetensors"},
};

static kvk_status read_by_content(kvk_file *file)
{
    uint8_t start[16];
    size_t size = (size_t)min64(sizeof start, (int64_t)file->input.size);
    TRY(kvf_input_read(&file->input, 0, start, size));
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (formats[i].recognise(start, size))
            return formats[i].open(file);
    for (const kvk_field *kind = foreign; kind < foreign + sizeof foreign / sizeof *kind; kind++)
        if (size >= strlen(kind->key) && memcmp(start, kind->key, strlen(kind->key)) == 0)
            return FAIL(KVK_INVALID, "it is not a safetensors file, but %s", kind->value);
    if (size <= KVF_ST_LENGTH_BYTES)
        return FAIL(KVK_INVALID, "it has only %zu bytes, so it is truncated or not a cache", size);
    return FAIL(KVK_INVALID, "it is not a safetensors file, nor a slot or a prompt cache of "
                             "llama.cpp's, which are the formats that kvkeep reads");
}

kvk_status kvf_file_index_layers(kvk_file *file)
{
    const kvk_layout *layout = &file->cache.layout;
    file->layer_of = arena_alloc(&file->memory, kvf_tensor_count(layout), sizeof(size_t));
    if (!file->layer_of)
        return FAIL_MEMORY();
    for (size_t i = 0, index = 0; i < layout->layer_count; i++)
        for (size_t t = 0; t < layout->layers[i].tensor_count; t++)
            file->layer_of[index++] = i;
    return KVK_OK;
}

static kvk_status open_into(kvk_file *file, const char *path)
{
    TRY(kvf_input_open(&file->input, path));
    if (!(file->path = arena_string(&file->memory, path)))
        return FAIL_MEMORY();
    file->cache.scope = "";
    file->cache.max_checkpoints = KVK_UNSET;
    TRY(read_by_content(file));
    return kvf_file_index_layers(file);
}

kvk_status kvk_file_open(const char *path, kvk_file **file)
{
    if (file)
        *file = NULL;
    if (!path || !file)
        return FAIL(KVK_INVALID, "kvk_file_open needs a path and a place for the handle");
    kvk_file *opened = calloc(1, sizeof *opened);
    kvk_status status = opened ? open_into(opened, path) : FAIL_MEMORY();
    if (status != KVK_OK) {
        kvk_file_close(opened);
        return FAIL(status, "cannot import %s: %s", path, kvk_error());
    }
    *file = opened;
    return KVK_OK;
}

void kvk_file_close(kvk_file *file)
{
    if (!file)
        return;
    kvf_input_close(&file->input);
    kvf_checksums_free(&file->checksums);
    arena_free(&file->memory);
    free(file);
}

static int by_number(const void *a, const void *b)
{
    uint32_t left = ((const kvk_layer *)a)->number, right = ((const kvk_layer *)b)->number;
    return (left > right) - (left < right);
}

kvk_ranges kvf_cache_holds(const kvf_cache *cache, const kvk_checkpoint *at, const kvk_layer *layer)
{
    if (cache->held)
        layer =
            bsearch(layer, cache->held->layers, cache->held->layer_count, sizeof *layer, by_number);
    if (!at)
        return kvk_layer_holds(layer, &cache->history.kept, cache->position);
    return kvf_checkpoint_holds(layer, &cache->history.kept, at->position);
}

kvk_status kvf_file_fetch(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                          kvk_range range, void *out)
{
    if (part == KVK_PART_STATE)
        return file->read(file, at, part, index, range, out);
    const kvf_cache *cache = &file->cache;
    kvk_ranges held = cache->history.kept;
    if (part == KVK_PART_ROWS)
        held = kvf_cache_holds(cache, at, &cache->layout.layers[file->layer_of[index]]);
    if (ranges_count_within(&held, range) != range_size(range))
        return FAIL(KVK_NOT_HELD, "the file does not hold positions %" PRId64 "-%" PRId64,
                    range.begin, range.end - 1);
    int64_t first = ranges_count_within(&held, (kvk_range){0, range.begin});
    return file->read(file, at, part, index, (kvk_range){first, first + range_size(range)}, out);
}

kvk_status kvf_feed_fetch(void *context, kvk_part part, size_t index, kvk_range range, void *out)
{
    const kvf_feed *source = context;
    int64_t shift = part == KVK_PART_STATE ? 0 : source->from;
    return kvf_file_fetch(source->file, source->at, part, index,
                          (kvk_range){range.begin + shift, range.end + shift}, out);
}

kvk_status kvf_file_prepare(kvk_file *file, const kvk_store *store)
{
    if (file->prepare)
        TRY(file->prepare(file, store));
    if (file->take_shape)
        file->take_shape(file, NULL);
    return KVK_OK;
}
