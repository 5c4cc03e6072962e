#include "capture.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_FILE_BYTES = 1 << 20,
    LENGTH_BYTES = 8
};

/* The bytes that follow a safetensors header. */
typedef struct file_body {
    const uint8_t *data;
    size_t size;
} file_body;

static const uint8_t *find_bytes(json_t *header, file_body body, const char *name,
                                 const char *dtype, size_t size)
{
    const char *found;
    json_int_t begin, end;
    if (json_unpack(header, "{s:{s:s,s:[II]}}", name, "dtype", &found, "data_offsets", &begin,
                    &end) != 0)
        return NULL;
    bool inside = begin >= 0 && begin < end && (size_t)end <= body.size;
    if (!inside || (size_t)(end - begin) != size || strcmp(found, dtype) != 0)
        return NULL;
    return body.data + begin;
}

static kvk_status read_shape(json_t *header, capture *cache)
{
    int heads, tokens, head_size;
    if (json_unpack(header, "{s:{s:[iii!]}}", "layers.0.keys", "shape", &heads, &tokens,
                    &head_size) != 0)
        return kvk_fail(KVK_INVALID, "the capture has no layers.0.keys of three dimensions");
    cache->tokens = tokens;
    cache->heads = (uint32_t)heads;
    cache->head_bytes = kvk_dtype_bytes(KVK_BF16, (uint32_t)head_size);
    cache->tensors[0] = (kvk_tensor){"keys", KVK_BF16, cache->heads, (uint32_t)head_size};
    cache->tensors[1] = (kvk_tensor){"values", KVK_BF16, cache->heads, (uint32_t)head_size};
    return KVK_OK;
}

static kvk_status read_ids(json_t *header, file_body body, capture *cache)
{
    size_t size = (size_t)cache->tokens * sizeof *cache->ids;
    const uint8_t *ids = find_bytes(header, body, "tokens", "I32", size);
    if (!ids)
        return kvk_fail(KVK_INVALID, "the capture has no I32 id for each token");
    cache->ids = malloc(size);
    if (!cache->ids)
        return kvk_fail(KVK_NO_MEMORY, "out of memory");
    memcpy(cache->ids, ids, size);
    return KVK_OK;
}

static kvk_status read_layers(json_t *header, file_body body, capture *cache)
{
    size_t size = cache->heads * (size_t)cache->tokens * cache->head_bytes;
    size_t layer_count = json_object_size(header) / 2; /* the odd one is "tokens" */
    if (layer_count > CAPTURE_MAX_LAYERS)
        return kvk_fail(KVK_LIMIT, "the capture has over %d layers", CAPTURE_MAX_LAYERS);

    for (uint32_t layer = 0; layer < layer_count; layer++) {
        for (size_t i = 0; i < 2; i++) {
            char name[64];
            snprintf(name, sizeof name, "layers.%u.%s", layer, cache->tensors[i].name);
            const uint8_t *data = find_bytes(header, body, name, "BF16", size);
            if (!data)
                return kvk_fail(KVK_INVALID, "the capture has no BF16 %s of %zu bytes", name, size);
            cache->data[cache->tensor_count++] = data;
        }
        cache->layers[layer] =
            (kvk_layer){.number = layer, .tensors = cache->tensors, .tensor_count = 2};
    }
    cache->layout = (kvk_layout){.layers = cache->layers, .layer_count = layer_count};
    return KVK_OK;
}

static kvk_status parse(capture *cache, size_t size)
{
    uint64_t header_size;
    memcpy(&header_size, cache->file, LENGTH_BYTES);
    if (size < LENGTH_BYTES || header_size > size - LENGTH_BYTES)
        return kvk_fail(KVK_INVALID, "the capture is not a safetensors file");
    json_t *header = json_loadb((const char *)cache->file + LENGTH_BYTES, header_size, 0, NULL);
    file_body body = {cache->file + LENGTH_BYTES + header_size, size - LENGTH_BYTES - header_size};

    kvk_status status = read_shape(header, cache);
    if (status == KVK_OK)
        status = read_ids(header, body, cache);
    if (status == KVK_OK)
        status = read_layers(header, body, cache);
    json_decref(header);
    return status;
}

kvk_status capture_load(const char *path, capture *cache)
{
    *cache = (capture){.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"};
    cache->file = calloc(1, MAX_FILE_BYTES);
    if (!cache->file)
        return kvk_fail(KVK_NO_MEMORY, "out of memory");
    FILE *file = fopen(path, "rb");
    if (!file)
        return kvk_fail(KVK_IO, "cannot open %s: %s", path, strerror(errno));
    size_t size = fread(cache->file, 1, MAX_FILE_BYTES, file);
    bool whole = feof(file);
    fclose(file);
    if (!whole)
        return kvk_fail(KVK_IO, "%s is unreadable, or not under 1 MiB", path);
    return parse(cache, size);
}

void capture_free(capture *cache)
{
    free(cache->ids);
    free(cache->file);
}

const uint8_t *capture_at(const capture *cache, size_t tensor, uint32_t head, int64_t position)
{
    return cache->data[tensor] + (size_t)(head * cache->tokens + position) * cache->head_bytes;
}
