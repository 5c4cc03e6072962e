#include "engine.h"

#include "common/command.h"
#include "common/human.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

enum {
    DEFAULT_CONTEXT = 8192,
    DEFAULT_THREADS = 8,
    SCRATCH_SEQUENCE = 1
};

/* llama.cpp gives its reasons only in its log, where the first error is the cause. */
static phrase first_error;

static void note_error(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR && !first_error.text[0])
        phrase_add(&first_error, "%.*s", (int)strcspn(text, "\n"), text);
}

static kvk_status refused(const char *action, const char *path)
{
    return kvk_fail(KVK_INVALID, "cannot %s %s: %s", action, path,
                    first_error.text[0] ? first_error.text : "llama.cpp gives no reason");
}

static kvk_status load_model(engine *loading, const engine_settings *settings)
{
    if (access(settings->model_path, R_OK) != 0)
        return kvk_fail(KVK_NOT_FOUND, "cannot read the model %s: %s", settings->model_path,
                        strerror(errno));
    llama_log_set(note_error, NULL);
    llama_backend_init();
    struct llama_model_params params = llama_model_default_params();
    if (settings->gpu_layers != KVK_UNSET)
        params.n_gpu_layers = (int32_t)settings->gpu_layers;
    first_error = (phrase){""};
    loading->model = llama_model_load_from_file(settings->model_path, params);
    if (!loading->model)
        return refused("load the model", settings->model_path);
    loading->vocab = llama_model_get_vocab(loading->model);
    return KVK_OK;
}

static int32_t default_threads(void)
{
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return count < DEFAULT_THREADS ? count : DEFAULT_THREADS;
}

static kvk_status make_context(engine *loading, const engine_settings *settings)
{
    struct llama_context_params params = llama_context_default_params();
    int32_t trained = llama_model_n_ctx_train(loading->model);
    params.n_ctx = trained > 0 && trained < DEFAULT_CONTEXT ? (uint32_t)trained : DEFAULT_CONTEXT;
    if (settings->context)
        params.n_ctx = (uint32_t)settings->context;
    params.n_threads = settings->threads ? (int32_t)settings->threads : default_threads();
    params.n_threads_batch = params.n_threads;
    params.n_seq_max = SCRATCH_SEQUENCE + 1;
    params.kv_unified = true;
    params.swa_full = false;
    params.type_k = settings->cache_types[0];
    params.type_v = settings->cache_types[1];
    params.flash_attn_type = settings->flash_attention;
    loading->params = params;
    first_error = (phrase){""};
    loading->context = llama_init_from_model(loading->model, params);
    return loading->context ? KVK_OK : refused("make a context for", settings->model_path);
}

/* The model owns them. */
static kvk_status add_loras(engine *loading, const engine_settings *settings)
{
    struct llama_adapter_lora *loras[MAX_LORAS];
    float scales[MAX_LORAS];
    first_error = (phrase){""};
    for (size_t i = 0; i < settings->lora_count; i++) {
        scales[i] = settings->loras[i].scale;
        loras[i] = llama_adapter_lora_init(loading->model, settings->loras[i].path);
        if (!loras[i])
            return refused("load the LoRA adapter", settings->loras[i].path);
    }
    if (settings->lora_count > 0 &&
        llama_set_adapters_lora(loading->context, loras, settings->lora_count, scales) != 0)
        return refused("apply the LoRA adapters to", settings->model_path);
    return KVK_OK;
}

static struct llama_sampler *make_sampler(const engine_settings *settings)
{
    if (settings->temperature == 0)
        return llama_sampler_init_greedy();
    uint32_t seed = settings->seed == KVK_UNSET ? LLAMA_DEFAULT_SEED : (uint32_t)settings->seed;
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(40));
    llama_sampler_chain_add(chain, llama_sampler_init_min_p(0.05F, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_temp(settings->temperature));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(seed));
    return chain;
}

kvk_status engine_load(engine *loading, const engine_settings *settings)
{
    *loading = (engine){0};
    TRY(kvk_llama_check_build(KVK_LLAMA_BUILD));
    loading->sampler = make_sampler(settings);
    TRY(load_model(loading, settings));
    TRY(make_context(loading, settings));
    return add_loras(loading, settings);
}

kvk_status engine_attach(engine *loaded, const engine_settings *settings, kvk_store *store)
{
    kvk_llama_options options = kvk_llama_options_init(settings->model_path, &loaded->params);
    options.loras = settings->loras;
    options.lora_count = settings->lora_count;
    options.scratch = SCRATCH_SEQUENCE;
    options.all_declared = true;
    return kvk_llama_open(store, loaded->context, &options, &loaded->adapter);
}

void engine_close(engine *loaded)
{
    kvk_llama_close(loaded->adapter);
    if (loaded->sampler)
        llama_sampler_free(loaded->sampler);
    llama_free(loaded->context);
    llama_model_free(loaded->model);
    *loaded = (engine){0};
}

bool engine_needs_checkpoints(const engine *loaded)
{
    const kvk_layout *layout = kvk_llama_layout(loaded->adapter);
    for (size_t i = 0; i < layout->layer_count; i++)
        if (layout->layers[i].sliding || layout->layers[i].state_count > 0)
            return true;
    return false;
}
