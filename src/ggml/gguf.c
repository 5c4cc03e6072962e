#include "ggml/gguf.h"

#include "ggml/layers.h"

#include <stdio.h>

enum {
    MAX_DIMENSIONS = 4,
    MAX_PARTS = 99999,
    MAX_ARCHITECTURE = 63
};

/* Each follows the architecture's name and a dot. */
static const char *const key_names[KVG_KEY_COUNT] = {
    [KVG_BLOCKS] = "block_count",
    [KVG_HEADS] = "attention.head_count",
    [KVG_KV_HEADS] = "attention.head_count_kv",
    [KVG_FEED_FORWARD] = "feed_forward_length",
    [KVG_WINDOW] = "attention.sliding_window",
    [KVG_WINDOW_PATTERN] = "attention.sliding_window_pattern",
    [KVG_FULL_INTERVAL] = "full_attention_interval",
    [KVG_SHARED_LAYERS] = "attention.shared_kv_layers",
    [KVG_NEXTN_LAYERS] = "nextn_predict_layers",
    [KVG_LATENT_KEY] = "attention.key_length_mla",
    [KVG_INDEXER_KEY] = "attention.indexer.key_length",
    [KVG_RECURRENT_PATTERN] = "attention.recurrent_layers",
    [KVG_ORIGINAL_LENGTH] = "rope.scaling.original_context_length",
};

typedef struct header {
    kvg_cursor cursor;
    arena *memory;
    uint64_t tensor_count, key_count;
    char architecture[MAX_ARCHITECTURE + 1], name[KVK_MAX_NAME + 1];
    uint32_t part, part_count;
    kvg_numbers keys[KVG_KEY_COUNT];
    uint64_t parameters;
    bool long_rope, learned_positions;
} header;

static kvk_status read_numbers(header *h, uint32_t type, kvg_numbers *numbers)
{
    uint64_t count = 1;
    if (numbers->at)
        return FAIL(KVK_INVALID, "it is there twice");
    numbers->listed = type == KVG_ARRAY;
    if (numbers->listed) {
        TRY(kvg_take(&h->cursor, &type, sizeof type));
        TRY(kvg_take(&h->cursor, &count, sizeof count));
    }
    if (count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "it is past the limit of %d layers", KVK_MAX_LAYERS);
    if (!(numbers->at = arena_alloc(h->memory, count, sizeof *numbers->at)))
        return FAIL_MEMORY();
    for (; numbers->count < count; numbers->count++)
        TRY(kvg_take_number(&h->cursor, type, &numbers->at[numbers->count]));
    return KVK_OK;
}

static kvk_status read_value(header *h, const char *key, uint32_t type)
{
    if (strcmp(key, "general.name") == 0 && type == KVG_STRING)
        return kvg_take_text(&h->cursor, h->name, sizeof h->name);
    if (strcmp(key, "split.no") == 0)
        return kvg_take_number(&h->cursor, type, &h->part);
    if (strcmp(key, "split.count") == 0)
        return kvg_take_number(&h->cursor, type, &h->part_count);
    size_t length = strlen(h->architecture);
    if (strncmp(key, h->architecture, length) == 0 && key[length] == '.')
        for (size_t i = 0; i < KVG_KEY_COUNT; i++)
            if (strcmp(key + length + 1, key_names[i]) == 0)
                return read_numbers(h, type, &h->keys[i]);
    return kvg_skip_value(&h->cursor, type);
}

/* Other keys are named after the architecture, which need not come first. */
static kvk_status read_keys(header *h, bool only_architecture)
{
    TRY(kvg_take_start(&h->cursor, &h->tensor_count, &h->key_count));
    for (uint64_t i = 0; i < h->key_count; i++) {
        char key[128];
        uint32_t type = 0;
        TRY(kvg_take_text(&h->cursor, key, sizeof key));
        TRY(kvg_take(&h->cursor, &type, sizeof type));
        if (only_architecture && strcmp(key, "general.architecture") == 0 && type == KVG_STRING)
            return kvg_take_text(&h->cursor, h->architecture, sizeof h->architecture);
        kvk_status status =
            only_architecture ? kvg_skip_value(&h->cursor, type) : read_value(h, key, type);
        if (status != KVK_OK)
            return FAIL(status, "at the key \"%s\": %s", key, kvk_error());
    }
    return KVK_OK;
}

static kvk_status read_tensor(header *h, uint64_t *offset)
{
    char name[64];
    uint32_t rank = 0, type = 0;
    uint64_t shape[MAX_DIMENSIONS], elements = 1;
    TRY(kvg_take_text(&h->cursor, name, sizeof name));
    h->long_rope |= strstr(name, "rope_factors_long") != NULL;
    h->learned_positions |= strcmp(name, "position_embd.weight") == 0;
    TRY(kvg_take(&h->cursor, &rank, sizeof rank));
    bool wrong = rank > MAX_DIMENSIONS;
    if (!wrong)
        TRY(kvg_take(&h->cursor, shape, rank * sizeof *shape));
    for (uint32_t i = 0; i < rank && !wrong; i++)
        wrong = __builtin_mul_overflow(elements, shape[i], &elements);
    if (wrong || __builtin_add_overflow(h->parameters, elements, &h->parameters))
        return FAIL(KVK_INVALID, "it is damaged: the tensor \"%s\" has an impossible shape", name);
    TRY(kvg_take(&h->cursor, &type, sizeof type));
    return kvg_take(&h->cursor, offset, sizeof *offset);
}

static kvk_status read_open(header *h)
{
    TRY(read_keys(h, true));
    TRY(read_keys(h, false));
    uint64_t last = 0;
    for (uint64_t i = 0, offset = 0; i < h->tensor_count; i++) {
        TRY(read_tensor(h, &offset));
        last = offset > last ? offset : last;
    }
    if (last > h->cursor.input.size - h->cursor.at)
        return FAIL(KVK_INVALID, "it is truncated: some of its weights are missing");
    return KVK_OK;
}

static kvk_status read_header(const char *path, arena *memory, header *h)
{
    *h = (header){.memory = memory};
    kvk_status status = kvf_input_open(&h->cursor.input, path);
    if (status == KVK_OK)
        status = read_open(h);
    kvf_input_close(&h->cursor.input);
    return status;
}

static const char *as_name(arena *memory, char *text)
{
    for (char *at = text; *at != '\0';) {
        uint32_t character = 0;
        size_t bytes = utf8_character(at, &character);
        if (bytes == 0 || character < ' ' || (character >= 0x80 && character < 0xa0)) {
            *at = '?';
            bytes = 1;
        }
        at += bytes;
    }
    return arena_string(memory, text);
}

#define PART_ENDING "-%05" PRIu32 "-of-%05" PRIu32 ".gguf"

static kvk_status name_parts(const char *path, uint32_t count, arena *memory, kvg_model *model)
{
    char ending[40];
    size_t length = strlen(path);
    size_t tail = (size_t)snprintf(ending, sizeof ending, PART_ENDING, 1U, count);
    if (count > 1 &&
        (count > MAX_PARTS || length < tail || strcmp(path + length - tail, ending) != 0))
        return FAIL(KVK_INVALID, "it is part of a split model; name the file that ends in %s",
                    ending);
    char **paths = arena_alloc(memory, count, sizeof *paths);
    for (uint32_t i = 0; i < count; i++) {
        if (!paths || !(paths[i] = arena_string(memory, path)))
            return FAIL_MEMORY();
        (void)snprintf(ending, sizeof ending, PART_ENDING, i + 1, count);
        if (i > 0)
            memcpy(paths[i] + length - tail, ending, tail);
    }
    model->paths = (const char *const *)paths;
    model->path_count = count;
    return KVK_OK;
}

static kvk_status read_first(const char *path, arena *memory, header *h, kvg_model *model)
{
    TRY(read_header(path, memory, h));
    TRY(name_parts(path, h->part_count > 1 ? h->part_count : 1, memory, model));
    if (h->architecture[0] == '\0')
        return FAIL(KVK_INVALID, "it names no architecture, so it is not a model");
    model->architecture = as_name(memory, h->architecture);
    model->name = h->name[0] != '\0' ? as_name(memory, h->name) : model->architecture;
    if (!model->architecture || !model->name)
        return FAIL_MEMORY();
    return kvg_describe_layers(h->keys, memory, model);
}

kvk_status kvg_model_read(const char *path, arena *memory, kvg_model *model)
{
    header h;
    *model = (kvg_model){0};
    kvk_status status = read_first(path, memory, &h, model);
    model->parameters = h.parameters;
    model->long_rope = h.long_rope;
    model->learned_positions = h.learned_positions;
    for (size_t i = 1; i < model->path_count && status == KVK_OK; i++) {
        path = model->paths[i];
        status = read_header(path, memory, &h);
        if (status == KVK_OK && h.part != i)
            status = FAIL(KVK_INVALID, "it is not part %zu of a split model", i + 1);
        model->parameters += h.parameters;
        model->long_rope |= h.long_rope;
        model->learned_positions |= h.learned_positions;
    }
    if (status != KVK_OK)
        return FAIL(status, "cannot read the model %s: %s", path, kvk_error());
    return KVK_OK;
}
