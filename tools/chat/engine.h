/* A loaded model, with its context, its sampler and its adapter to a store. */
#ifndef CHAT_ENGINE_H
#define CHAT_ENGINE_H

#include <kvkeep_llama.h>

enum {
    MAX_LORAS = 8
};

typedef struct engine_settings {
    const char *model_path;
    int64_t context; /* 0: the model's own, within reason */
    int64_t threads; /* 0: chosen for this machine */
    int64_t gpu_layers;
    int64_t seed;
    float temperature;
    enum ggml_type cache_types[2]; /* of keys and of values */
    enum llama_flash_attn_type flash_attention;
    kvk_llama_lora loras[MAX_LORAS];
    size_t lora_count;
} engine_settings;

#define ENGINE_DEFAULTS                                                                            \
    {                                                                                              \
        .gpu_layers = KVK_UNSET, .seed = KVK_UNSET, .temperature = 0.7F,                           \
        .cache_types = {GGML_TYPE_F16, GGML_TYPE_F16},                                             \
        .flash_attention = LLAMA_FLASH_ATTN_TYPE_AUTO                                              \
    }

typedef struct engine {
    struct llama_model *model;
    const struct llama_vocab *vocab;
    struct llama_context *context;
    struct llama_context_params params;
    struct llama_sampler *sampler;
    kvk_llama *adapter;
} engine;

/* Call engine_close() also after a failure of either. */
kvk_status engine_load(engine *loading, const engine_settings *settings);
kvk_status engine_attach(engine *loaded, const engine_settings *settings, kvk_store *store);
void engine_close(engine *loaded);

/* Whether the model has state or sliding windows, which go back only to checkpoints. */
bool engine_needs_checkpoints(const engine *loaded);

#endif
