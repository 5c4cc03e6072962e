#include "ggml/layers.h"

typedef enum recurrence {
    NEVER,
    ALWAYS,
    BESIDE_ATTENTION,
    WITHOUT_HEADS,
    WITHOUT_HEADS_OR_FEED_FORWARD,
    BETWEEN_FULL_LAYERS
} recurrence;

typedef struct family {
    const char *architecture;
    recurrence recurs;
    uint32_t period; /* one layer in so many sees everything, unless the file says otherwise */
    uint32_t window; /* if the file has none */
    uint32_t fixed_window; /* llama.cpp takes this for any window but 0 */
    uint32_t own_caches;   /* if not 0, later layers borrow an earlier one's */
    bool full_first;       /* of each period, instead of last */
    bool all_slide;
} family;

static const family families[] = {
    {"afmoe", .period = 4},
    {"arwkv7", .recurs = ALWAYS},
    {"bailingmoe3", .recurs = WITHOUT_HEADS},
    {"clover_moe", .recurs = BETWEEN_FULL_LAYERS},
    {"cohere2", .period = 4},
    {"cohere2moe", .period = 4, .full_first = true},
    {"exaone-moe", .period = 4, .window = 128},
    {"exaone4", .period = 4},
    {"falcon-h1", .recurs = BESIDE_ATTENTION},
    {"gemma2", .period = 2, .window = 4096},
    {"gemma3", .period = 6},
    {"gemma3n", .period = 5, .own_caches = 20},
    {"glm5-next", .recurs = WITHOUT_HEADS},
    {"gpt-oss", .period = 2},
    {"granitehybrid", .recurs = WITHOUT_HEADS},
    {"inkling2", .recurs = BESIDE_ATTENTION},
    {"jamba", .recurs = WITHOUT_HEADS},
    {"kimi-k3", .recurs = WITHOUT_HEADS},
    {"kimi-k31", .recurs = WITHOUT_HEADS},
    {"kimi-linear", .recurs = WITHOUT_HEADS},
    {"laguna", .period = 4, .full_first = true},
    {"lfm2", .recurs = WITHOUT_HEADS, .all_slide = true},
    {"lfm2moe", .recurs = WITHOUT_HEADS},
    {"lfm3", .recurs = WITHOUT_HEADS},
    {"limite", .period = 4},
    {"llama4", .period = 4, .window = 8192, .fixed_window = 8192},
    {"mamba", .recurs = ALWAYS},
    {"mamba2", .recurs = ALWAYS},
    {"mellum", .period = 4},
    {"metis16", .recurs = WITHOUT_HEADS},
    {"minimax-01", .recurs = BETWEEN_FULL_LAYERS},
    {"muse-glimmer", .period = 4},
    {"nemotron_h", .recurs = WITHOUT_HEADS_OR_FEED_FORWARD},
    {"nemotron_h_moe", .recurs = WITHOUT_HEADS_OR_FEED_FORWARD},
    {"olmo2", .period = 4},
    {"plamo2", .recurs = WITHOUT_HEADS},
    {"plamo3", .period = 8},
    {"qwen35", .recurs = BETWEEN_FULL_LAYERS},
    {"qwen35moe", .recurs = BETWEEN_FULL_LAYERS},
    {"qwen3next", .recurs = BETWEEN_FULL_LAYERS},
    {"qwen4exp", .recurs = BETWEEN_FULL_LAYERS},
    {"ricursive", .period = 5},
    {"rwkv6", .recurs = ALWAYS},
    {"rwkv6qwen2", .recurs = ALWAYS},
    {"rwkv7", .recurs = ALWAYS},
    {"smallthinker", .period = 4, .fixed_window = 4096, .full_first = true},
    {"zaya1", .recurs = BESIDE_ATTENTION},
    {"zonos3", .recurs = BETWEEN_FULL_LAYERS},
};

static family family_of(const char *architecture, const kvg_numbers *keys)
{
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (strcmp(families[i].architecture, architecture) == 0)
            return families[i];
    return (family){.recurs = keys[KVG_FULL_INTERVAL].count > 0 ? BETWEEN_FULL_LAYERS : NEVER};
}

static uint32_t number_for(const kvg_numbers *numbers, uint32_t layer, uint32_t otherwise)
{
    uint32_t index = numbers->listed ? layer : 0;
    return index < numbers->count ? numbers->at[index] : otherwise;
}

static bool is_latent(const kvg_numbers *keys)
{
    return number_for(&keys[KVG_LATENT_KEY], 0, 0) > 0;
}

static uint32_t window_of(const family *kind, const kvg_numbers *keys)
{
    /* Other architectures state a window that llama.cpp ignores. */
    if (kind->period == 0 && !kind->all_slide && keys[KVG_WINDOW_PATTERN].count == 0)
        return 0;
    uint32_t window = number_for(&keys[KVG_WINDOW], 0, kind->window);
    return window > 0 && kind->fixed_window > 0 ? kind->fixed_window : window;
}

static bool slides(const family *kind, const kvg_numbers *pattern, uint32_t layer)
{
    if (pattern->listed)
        return number_for(pattern, layer, 0) != 0;
    uint32_t period = number_for(pattern, 0, kind->period);
    return period == 0 || layer % period != (kind->full_first ? 0 : period - 1);
}

static bool recurs(const family *kind, const kvg_numbers *keys, uint32_t layer, uint32_t heads)
{
    uint32_t interval = number_for(&keys[KVG_FULL_INTERVAL], 0, 4);
    switch (kind->recurs) {
    case NEVER:
        return false;
    case WITHOUT_HEADS:
        return heads == 0;
    case WITHOUT_HEADS_OR_FEED_FORWARD:
        return heads == 0 && number_for(&keys[KVG_FEED_FORWARD], layer, 0) == 0;
    case BETWEEN_FULL_LAYERS:
        return number_for(&keys[KVG_RECURRENT_PATTERN], layer,
                          interval == 0 || (layer + 1) % interval != 0) != 0;
    default:
        return true;
    }
}

static kvg_layer describe(const family *kind, const kvg_numbers *keys, uint32_t number,
                          bool has_window)
{
    uint32_t heads =
        number_for(&keys[KVG_KV_HEADS], number, number_for(&keys[KVG_HEADS], number, 0));
    kvg_layer layer = {.recurs = recurs(kind, keys, number, heads),
                       .heads = is_latent(keys) ? 1 : heads};
    bool cached = heads > 0 && (!layer.recurs || kind->recurs == BESIDE_ATTENTION);
    layer.slides = cached && has_window && slides(kind, &keys[KVG_WINDOW_PATTERN], number);
    layer.attends = cached && !layer.slides;
    return layer;
}

kvk_status kvg_describe_layers(const kvg_numbers keys[KVG_KEY_COUNT], arena *memory,
                               kvg_model *model)
{
    uint32_t count = number_for(&keys[KVG_BLOCKS], 0, 0);
    if (count == 0)
        return FAIL(KVK_INVALID, "it states no layers; name the model, not an adapter or a "
                                 "projector");
    if (count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "it has %" PRIu32 " layers, past the limit of %d", count,
                    KVK_MAX_LAYERS);
    kvg_layer *layers = arena_alloc(memory, count, sizeof *layers);
    if (!layers)
        return FAIL_MEMORY();
    family kind = family_of(model->architecture, keys);
    model->window = window_of(&kind, keys);
    int64_t cached = (int64_t)count - number_for(&keys[KVG_SHARED_LAYERS], 0, 0) -
                     number_for(&keys[KVG_NEXTN_LAYERS], 0, 0);
    if (kind.own_caches > 0)
        cached = min64(count, kind.own_caches);
    for (uint32_t i = 0; i < cached; i++)
        layers[i] = describe(&kind, keys, i, model->window > 0);
    model->original_length = number_for(&keys[KVG_ORIGINAL_LENGTH], 0, 0);
    model->latent = is_latent(keys);
    model->indexed = model->window == 0 && number_for(&keys[KVG_INDEXER_KEY], 0, 0) > 0;
    model->layers = layers;
    model->layer_count = count;
    return KVK_OK;
}
