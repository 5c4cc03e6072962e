#include "llama/engine.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const char *const names[ARCHITECTURES] = {"llama", "deepseek2", "qwen2vl", "gemma3",
                                                 "jamba", "lfm2",      "mamba"};

static engine engines[8];
static size_t engine_count;

static void discard_log(enum ggml_log_level level, const char *text, void *context)
{
    (void)level, (void)text, (void)context;
}

static void start_backend(void)
{
    if (!setting("KVKEEP_TEST_LLAMA_LOG", 0))
        llama_log_set(discard_log, NULL);
    llama_backend_init();
}

static void free_engines(void)
{
    while (engine_count) {
        engine *used = &engines[--engine_count];
        kvk_llama_close(used->adapter);
        llama_free(used->context);
        llama_model_free(used->model);
    }
}

TCase *add_engine_case(Suite *suite, const char *name)
{
    TCase *tests = add_store_case(suite, name);
    tcase_add_checked_fixture(tests, start_backend, free_engines);
    return tests;
}

const char *model_file(const char *name)
{
    static char path[PATH_MAX];
    const char *directory = getenv("KVKEEP_MODELS");
    assert_that(directory, "KVKEEP_MODELS must name the directory that make_models.py has filled");
    snprintf(path, sizeof path, "%s/%s.gguf", directory, name);
    return path;
}

static struct llama_context_params context_params(setup wanted)
{
    static const uint32_t counts[SEQUENCE_KINDS] = {4, 3, 4, 1};
    struct llama_context_params params = llama_context_default_params();
    params.n_seq_max = counts[wanted.sequences];
    params.kv_unified = wanted.sequences <= UNIFIED;
    params.n_ctx = (wanted.cells ? wanted.cells : 512) * (params.kv_unified ? 1 : params.n_seq_max);
    params.n_batch = 64;
    params.n_ubatch = 16; /* from 32 on, BLAS would start threads of its own */
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = wanted.keys ? wanted.keys : GGML_TYPE_F16;
    params.type_v = wanted.values ? wanted.values : GGML_TYPE_F16;
    params.flash_attn_type =
        wanted.no_flash ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
    params.swa_full = wanted.full_window;
    return params;
}

engine *engine_plan(setup wanted)
{
    assert_that(engine_count < COUNT(engines), "too many engines");
    engine *planned = &engines[engine_count++];
    *planned = (engine){.architecture = wanted.architecture,
                        .model_params = llama_model_default_params(),
                        .params = context_params(wanted)};
    snprintf(planned->path, sizeof planned->path, "%s", model_file(names[wanted.architecture]));
    set_context("%s, sequences of kind %d", names[wanted.architecture], wanted.sequences);
    planned->model_params.n_gpu_layers = 0;
    planned->options = kvk_llama_options_init(planned->path, &planned->params);
    planned->options.model_params = &planned->model_params;
    planned->options.when_full = wanted.when_full;
    if (planned->params.n_seq_max == 4)
        planned->options.scratch = 3;
    return planned;
}

engine *engine_load(engine *planned)
{
    planned->model = llama_model_load_from_file(planned->path, planned->model_params);
    assert_that(planned->model, "llama.cpp cannot load %s", planned->path);
    planned->context = llama_init_from_model(planned->model, planned->params);
    assert_that(planned->context, "llama.cpp cannot make the context");
    planned->memory = llama_get_memory(planned->context);
    return planned;
}

engine *engine_join(engine *loaded)
{
    assert_ok(kvk_llama_open(store, loaded->context, &loaded->options, &loaded->adapter));
    return loaded;
}

engine *engine_start(setup wanted)
{
    return engine_join(engine_load(engine_plan(wanted)));
}

setup setup_for(int change)
{
    return (setup){.architecture = change == LORA || change == FAINT_LORA ? LLAMA : GEMMA3,
                   .full_window = true};
}

engine *engine_change(engine *loaded, int change)
{
    float strength = change < GROSS_CHANGES ? 2 : 0.02F, vector[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        vector[i] = i % 3 ? strength : -strength;
    if (change == NOT_CAUSAL) {
        llama_set_causal_attn(loaded->context, false);
    } else if (change == LORA || change == FAINT_LORA) {
        struct llama_adapter_lora *lora =
            llama_adapter_lora_init(loaded->model, model_file("lora"));
        assert_equal(llama_set_adapters_lora(loaded->context, &lora, 1, &strength), 0);
    } else {
        assert_equal(llama_set_adapter_cvec(loaded->context, vector, WIDTH, WIDTH, 1, 1), 0);
    }
    return loaded;
}

void engine_change_back(const engine *changed)
{
    llama_set_causal_attn(changed->context, true);
    assert_equal(llama_set_adapters_lora(changed->context, NULL, 0, NULL), 0);
    assert_equal(llama_set_adapter_cvec(changed->context, NULL, 0, WIDTH, 1, 1), 0);
}

int64_t engine_work(const engine *running)
{
    llama_synchronize(running->context);
    struct llama_perf_context_data counts = llama_perf_context(running->context);
    return counts.n_p_eval + counts.n_eval;
}

void engine_decode(const engine *running, llama_seq_id sequence, const llama_token *ids,
                   kvk_range positions)
{
    int32_t room = (int32_t)llama_n_ubatch(running->context);
    struct llama_batch tokens = llama_batch_init(room, 0, 1);
    for (int64_t position = positions.begin; position < positions.end; position++) {
        int32_t i = tokens.n_tokens++;
        tokens.token[i] = ids[position];
        tokens.pos[i] = (llama_pos)position;
        tokens.n_seq_id[i] = 1;
        tokens.seq_id[i][0] = sequence;
        tokens.logits[i] = (int8_t)(position + 1 == positions.end);
        if (tokens.n_tokens == room || tokens.logits[i]) {
            assert_equal(llama_decode(running->context, tokens), 0);
            tokens.n_tokens = 0;
        }
    }
    llama_batch_free(tokens);
}

int64_t engine_position(const engine *running, llama_seq_id sequence)
{
    return llama_memory_seq_pos_max(running->memory, sequence) + 1;
}

logits engine_logits(const engine *running)
{
    const float *last = llama_get_logits_ith(running->context, -1);
    assert_that(last, "the last token has no logits");
    logits copy;
    memcpy(copy.at, last, sizeof copy.at);
    return copy;
}

float logits_distance(logits one, logits other)
{
    float most = 0;
    for (size_t i = 0; i < VOCABULARY; i++) {
        assert_that(isfinite(one.at[i]) && isfinite(other.at[i]), "logit %zu is not finite", i);
        most = fmaxf(most, fabsf(one.at[i] - other.at[i]));
    }
    return most;
}

void expect_logits(place at, logits actual, logits expected, float tolerance)
{
    float distance = logits_distance(actual, expected);
    if (distance > tolerance)
        fail_at(at, "the logits differ by %g", (double)distance);
}
