/* A tiny model of each architecture resumes and moves through slot files, or is refused. */
#include "llama/any_model.h"
#include "llama/engine.h"

#include <kvkeep_formats.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    FIRST_TURN = 22,
    STORED = 41,
    TOKENS = 44
};

#define EXPERTS                                                                                    \
    "expert_count=2 expert_used_count=2 expert_shared_count=1 expert_feed_forward_length=32 "      \
    "expert_shared_feed_forward_length=32 leading_dense_block_count=1 expert_gating_func=2 "       \
    "moe_latent_size=32 swiglu_clamp_exp=7.0 expert_weights_scale=1.0 expert_weights_norm=true "   \
    "interleave_moe_layer_step=2 "
#define SLIDES "attention.sliding_window=16 attention.sliding_window_pattern=2 "
#define LISTED                                                                                     \
    "attention.sliding_window=16 attention.sliding_window_pattern=[1,0,1,0] "                      \
    "attention.rope_pattern=[1,0,1,0] rope.freq_base_swa=10000.0 "
#define MIXED "attention.head_count_kv=[0,2,0,2] "
#define INTERVAL "full_attention_interval=2 "
#define RANKS "attention.q_lora_rank=32 attention.kv_lora_rank=32 rope.dimension_count=16 "
#define LATENT                                                                                     \
    EXPERTS RANKS "attention.head_count_kv=1 attention.key_length=48 attention.value_length=32 "   \
                  "attention.key_length_mla=32 attention.value_length_mla=16 "
#define LATENT_MIXED LATENT "attention.head_count_kv=[0,1,0,1] "
#define INDEXER                                                                                    \
    "attention.indexer.head_count=2 attention.indexer.key_length=64 attention.indexer.top_k=16 "
#define STREAMS                                                                                    \
    "hyper_connection.count=4 hyper_connection.sinkhorn_iterations=4 "                             \
    "hyper_connection.epsilon=0.00001 hyper_connection.low_rank=8 "
#define KIMI "attn_res.block_size=2 activation.situ_beta=1.0 activation.situ_linear_beta=1.0 "
#define QWEN4                                                                                      \
    EXPERTS INTERVAL INDEXER STREAMS                                                               \
        "attention.compress_ratios=[0,4,0,4] attention.indexer.head_count=16 "

/* A letter for each layer: full, sliding, recurrent, an indexer, or in capitals the first two with
 * a state as well. A model that is refused has ! and the cause instead. */
static const struct {
    const char *name, *keys, *layers;
} models[] = {
    {"afmoe", EXPERTS SLIDES, "sfsf"},
    {"arcee", "", "ffff"},
    {"arctic", EXPERTS, "ffff"},
    {"arwkv7", "token_shift_count=1", "rrrr"},
    {"baichuan", "", "ffff"},
    {"bailingmoe", EXPERTS, "ffff"},
    {"bailingmoe2", EXPERTS, "ffff"},
    {"bitnet", "", "ffff"},
    {"bloom", "", "ffff"},
    {"chatglm", "", "ffff"},
    {"codeshell", "", "ffff"},
    {"cogvlm", "", "ffff"},
    {"cohere2", SLIDES, "sfsf"},
    {"command-r", "", "ffff"},
    {"dbrx", EXPERTS "attention.clamp_kqv=8.0", "ffff"},
    {"deci", "", "ffff"},
    {"deepseek", EXPERTS, "ffff"},
    {"deepseek2", LATENT, "ffff"},
    {"dots1", EXPERTS, "ffff"},
    {"dream", "", "!only causal decoders"},
    {"ernie4_5", "", "ffff"},
    {"ernie4_5-moe", EXPERTS, "ffff"},
    {"exaone", "", "ffff"},
    {"exaone-moe", EXPERTS SLIDES, "sfsf"},
    {"exaone4", "", "ffff"},
    {"falcon", "", "ffff"},
    {"falcon-h1", "", "FFFF"},
    {"gemma", "", "ffff"},
    {"gemma2", SLIDES, "sfsf"},
    {"gemma3", SLIDES, "sfsf"},
    {"gemma4",
     LISTED "embedding_length_per_layer_input=16 attention.shared_kv_layers=2 "
            "attention.key_length_swa=32 attention.value_length_swa=32",
     "sf"},
    {"glm4", "", "ffff"},
    {"glm4moe", EXPERTS, "ffff"},
    {"gpt-oss", EXPERTS SLIDES, "sfsf"},
    {"gpt2", "", "ffff"},
    {"gptneox", "", "ffff"},
    {"granite", "", "ffff"},
    {"granitehybrid", MIXED, "rfrf"},
    {"granitemoe", EXPERTS, "ffff"},
    {"grok", EXPERTS, "ffff"},
    {"hunyuan-dense", "", "ffff"},
    {"hunyuan-moe", EXPERTS, "ffff"},
    {"internlm2", "", "ffff"},
    {"jais", "", "ffff"},
    {"jais2", "", "ffff"},
    {"jamba", MIXED, "rfrf"},
    {"kimi-linear", LATENT_MIXED, "rfrf"},
    {"lfm2", MIXED, "rfrf"},
    {"lfm2moe", EXPERTS MIXED, "rfrf"},
    {"llada", "", "!only causal decoders"},
    {"llama", "", "ffff"},
    {"llama4", EXPERTS SLIDES, "sfsf"},
    {"maincoder", "", "ffff"},
    {"mamba", "", "rrrr"},
    {"mamba2", "ssm.time_step_rank=2", "rrrr"},
    {"mimo2", EXPERTS LISTED, "sfsf"},
    {"minicpm", "", "ffff"},
    {"minicpm3", RANKS, "ffff"},
    {"minimax-m2", EXPERTS, "ffff"},
    {"mistral3", "", "ffff"},
    {"mistral4", LATENT, "ffff"},
    {"mpt", "", "ffff"},
    {"nemotron", "", "ffff"},
    {"nemotron_h", "attention.head_count_kv=[0,2,0,0] feed_forward_length=[0,0,64,0]", "rfr"},
    {"olmo", "", "ffff"},
    {"olmo2", SLIDES, "sfsf"},
    {"olmoe", EXPERTS, "ffff"},
    {"openelm", "", "ffff"},
    {"orion", "", "ffff"},
    {"paddleocr", "", "ffff"},
    {"pangu-embedded", "", "ffff"},
    {"phi2", "", "ffff"},
    {"phi3", "", "ffff"},
    {"phimoe", EXPERTS, "ffff"},
    {"plamo", "", "ffff"},
    {"plamo2", MIXED "ssm.group_count=0", "rfrf"},
    {"plamo3", SLIDES, "sfsf"},
    {"qwen", "", "ffff"},
    {"qwen2", "", "ffff"},
    {"qwen2moe", EXPERTS, "ffff"},
    {"qwen2vl", "", "ffff"},
    {"qwen3", "", "ffff"},
    {"qwen35", INTERVAL, "rfrf"},
    {"qwen35moe", EXPERTS INTERVAL, "rfrf"},
    {"qwen3moe", EXPERTS, "ffff"},
    {"qwen3next", EXPERTS INTERVAL, "rfrf"},
    {"qwen3vl", "", "ffff"},
    {"qwen3vlmoe", EXPERTS, "ffff"},
    {"refact", "", "ffff"},
    {"rwkv6", "", "rrrr"},
    {"rwkv7", "", "rrrr"},
    {"seed_oss", "", "ffff"},
    {"smallthinker", EXPERTS SLIDES, "fsfs"},
    {"smollm3", "", "ffff"},
    {"stablelm", "", "ffff"},
    {"starcoder", "", "ffff"},
    {"starcoder2", "", "ffff"},
    {"step35", EXPERTS LISTED, "sfsf"},
    {"xverse", "", "ffff"},
#if LLAMA_STATE_SEQ_VERSION >= 4
    {"bailingmoe3", LATENT_MIXED "kda.gate_lower_bound=-5.0", "rfrf"},
    {"beam", EXPERTS LISTED, "sfsf"},
    {"clover_moe", EXPERTS INTERVAL, "rfrf"},
    {"cohere2moe", EXPERTS LISTED, "sfsf"},
    {"deepseek32", LATENT INDEXER, "ffffiiii"},
    {"deepseek4",
     EXPERTS RANKS INDEXER STREAMS
     "attention.head_count_kv=1 attention.sliding_window=16 swiglu_clamp_shexp=7.0 "
     "attention.output_group_count=2 attention.output_lora_rank=16 "
     "attention.compress_rope_freq_base=10000.0 hash_layer_count=0 "
     "attention.compress_ratios=[0,4,128,0] expert_gating_func=4",
     "!compressed cache"},
    {"domynedge", LISTED "rope.dimension_count_swa=32", "sfsf"},
    {"dots3note",
     LATENT INDEXER LISTED
     "attention.kv_lora_rank_swa=32 attention.key_length_swa=48 attention.value_length_swa=32 "
     "attention.key_length_mla_swa=32 attention.value_length_mla_swa=16 rope.freq_base_swa=10000.0 "
     "attention.indexer.types=[0,1,0,1]",
     "sfsfii"},
    {"flint", EXPERTS LISTED, "sfsf"},
    {"glm-dsa", LATENT INDEXER, "ffffiiii"},
    {"glm5-next",
     LATENT_MIXED INDEXER STREAMS
     "attention.indexer.kpool=4 rope.dimension_count=0 attention.key_length=32",
     "rfrfii"},
    {"granite_swa", LISTED, "sfsf"},
    {"hy_v3", EXPERTS, "ffff"},
    {"hy_v4",
     LATENT INDEXER STREAMS "hyper_connection.magnitude=1.0 attention.indexer.types=[1,0,1,0]",
     "ffffii"},
    {"k2-horizon", "", "ffff"},
    {"kimi-k3", LATENT_MIXED KIMI, "rfrf"},
    {"kimi-k31", LATENT_MIXED KIMI INDEXER, "rfrfii"},
    {"kolibri1", EXPERTS LISTED, "sfsf"},
    {"laguna", EXPERTS LISTED, "sfsf"},
    {"lfm3", MIXED LISTED "attention.sliding_window_pattern=[0,1,0,0]", "rsrf"},
    {"maion-coder", EXPERTS LISTED, "sfsf"},
    {"maple", EXPERTS LISTED, "sfsf"},
    {"mellum", EXPERTS LISTED, "sfsf"},
    {"minimax-01", EXPERTS INTERVAL "residual_scale=1.0", "rfrf"},
    {"minimax-m3",
     EXPERTS INDEXER "attention.indexer.block_size=4 attention.indexer.local_blocks=1", "ffffiii"},
    {"mistral-large4", LATENT INDEXER, "ffffiiii"},
    {"moshi", "attention.sliding_window=64", "ffff"},
    {"muse-glimmer", LISTED, "sfsf"},
    {"muse-spark", EXPERTS LISTED "post_norm_epsilon=0.00001 final_logit_softcapping=30.0", "sfsf"},
    {"nanbeige", "", "ffff"},
    {"qwen4exp", QWEN4, "!loses"},
    {"qwen4exp",
     QWEN4 "ple.layers=[2] ple.ngram_size=3 ple.heads_per_ngram=1 ple.conv_kernel=2 "
           "ple.eos_token_id=1 embedding_length_per_layer_input=32 ple.layer_multipliers={3,5,7} "
           "ple.head_offsets={0,31} ple.head_vocab_sizes={31,29}",
     "rfrfii"},
    {"ricursive", LISTED, "sfsf"},
    {"spark2_5", LISTED, "sfsf"},
    {"talkie", "", "ffff"},
    {"xing4_0", LATENT STREAMS, "ffff"},
    {"zaya1", EXPERTS "router_hidden_size=16 ssm.conv_kernel=2 expert_used_count=1", "FFFF"},
#endif
};

static llama_token ids[TOKENS];
static const char *name;
static setup chosen;
static char path[PATH_MAX];

static engine *load(void)
{
    engine *planned = engine_plan(chosen);
    snprintf(planned->path, sizeof planned->path, "%s", path);
    set_context("%s, %s flash attention", name, chosen.no_flash ? "without" : "with");
    return engine_load(planned);
}

static void make_model(const char *architecture_name, const char *keys, int number)
{
    set_context("%s", name = architecture_name);
    snprintf(path, sizeof path, "%s/sweep", getenv("KVKEEP_MODELS"));
    (void)mkdir(path, 0777);
    snprintf(path, sizeof path, "%s/sweep/%s-%d.gguf", getenv("KVKEEP_MODELS"), name, number);
    write_any_model(path, name, keys);
    for (int i = 0; i < TOKENS; i++)
        ids[i] = 5 + (i * i + 7 * i) % (ANY_VOCABULARY - 7);
}

static logits last_logits(const engine *running)
{
    logits last = {{0}};
    memcpy(last.at, llama_get_logits_ith(running->context, -1), ANY_VOCABULARY * sizeof(float));
    return last;
}

static float relative_distance(logits one, logits other)
{
    return logits_distance(one, other) / logits_distance(other, (logits){{0}});
}

static void assert_layers(const kvk_layout *layout, const char *expected)
{
    char letters[64] = "";
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        if (layer->tensor_count == 0)
            letters[i] = 'r';
        else if (strcmp(layer->tensors[0].name, "index_keys") == 0)
            letters[i] = 'i';
        else
            letters[i] = (layer->state_count > 0 ? "FS" : "fs")[layer->sliding];
    }
    assert_that(strcmp(letters, expected) == 0, "its layers are %s, not %s", letters, expected);
}

/* What an uninterrupted run gives, and how far from that a wrong cache would be. */
typedef struct reference {
    logits logits;
    float tolerance;
} reference;

static logits run_alone(const engine *plain, const llama_token *past, const char *slot)
{
    llama_memory_clear(plain->memory, true);
    engine_decode(plain, 0, past, (kvk_range){0, FIRST_TURN});
    engine_decode(plain, 0, past, (kvk_range){FIRST_TURN, STORED});
    if (slot)
        assert_that(llama_state_seq_save_file(plain->context, slot, 0, ids, STORED), "not saved");
    engine_decode(plain, 0, ids, (kvk_range){STORED, TOKENS});
    return last_logits(plain);
}

static reference run_reference(const engine *plain)
{
    llama_token other[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        other[i] = ids[i] + 1;
    reference expected = {run_alone(plain, ids, "saved.bin"), 0};
    expected.tolerance = relative_distance(run_alone(plain, other, NULL), expected.logits) / 20;
    assert_that(expected.tolerance > 0, "its logits do not depend on its cache");
    return expected;
}

static void assert_logits(const engine *running, const reference *expected, const char *after)
{
    float distance = relative_distance(last_logits(running), expected->logits);
    assert_that(distance <= expected->tolerance, "after %s, the logits are off by %g, past %g",
                after, (double)distance, (double)expected->tolerance);
}

static void save_two_turns(const engine *writer)
{
    kvk_llama_prompt prompt = kvk_llama_prompt_init("chat", ids, FIRST_TURN);
    assert_ok(kvk_llama_resume(writer->adapter, 0, &prompt, NULL));
    for (int turn = 0; turn < 2; turn++, prompt.count = STORED) {
        assert_ok(kvk_llama_decode(writer->adapter, 0, &prompt));
        assert_ok(kvk_llama_save(writer->adapter, 0, &prompt, KVK_LLAMA_TURN, NULL, NULL));
    }
}

static void assert_resumes(const char *scope, const reference *expected, const char *after)
{
    engine *reader = engine_join(load());
    const kvk_llama_reuse *reused = NULL;
    kvk_llama_prompt prompt = kvk_llama_prompt_init(NULL, ids, TOKENS);
    prompt.scope = scope;
    assert_ok(kvk_llama_resume(reader->adapter, 1, &prompt, &reused));
    assert_that(reused->tokens == STORED, "after %s, it reused %d tokens: %s", after,
                (int)reused->tokens, reused->why);
    assert_ok(kvk_llama_decode(reader->adapter, 1, &prompt));
    assert_logits(reader, expected, after);
}

static kvk_status import_slot(const char *session, bool with_model)
{
    kvk_file *file = NULL;
    kvk_import_options options = kvk_import_options_init();
    options.scope = "server";
    kvk_status status = kvk_file_open("saved.bin", &file);
    if (status == KVK_OK && with_model)
        status = kvk_file_use_gguf(file, path);
    if (status == KVK_OK)
        status = kvk_import(store, session, file, &options, NULL);
    kvk_file_close(file);
    return status;
}

static void export_slot(const char *session)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    options.flash_attention = chosen.no_flash ? KVK_FLASH_OFF : KVK_FLASH_ON;
    options.streams = chosen.sequences == SEPARATE ? 4 : 1;
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(kvk_export(find_session(snapshot, session), "out.bin", &options));
    kvk_snapshot_end(snapshot);
}

/* With its model, an import drops the rows that the first builds keep before a window. */
static void assert_slot_comes_back(void)
{
    size_t size = 0, saved_size = 0;
    export_slot("slot");
    if (file_size("out.bin") < file_size("saved.bin")) {
        assert_ok(import_slot("bare", false));
        export_slot("bare");
    }
    void *out = read_file("out.bin", &size), *saved = read_file("saved.bin", &saved_size);
    assert_equal(size, saved_size);
    assert_bytes(out, saved, size);
    free(out);
    free(saved);
}

static void assert_export_loads(const char *session, const engine *plain, const reference *expected)
{
    llama_token listed[TOKENS];
    size_t count = 0;
    export_slot(session);
    llama_memory_clear(plain->memory, true);
    assert_that(llama_state_seq_load_file(plain->context, "out.bin", 0, listed, TOKENS, &count),
                "llama.cpp refuses the export");
    assert_bytes(listed, ids, STORED * sizeof *ids);
    engine_decode(plain, 0, ids, (kvk_range){STORED, TOKENS});
    assert_logits(plain, expected, "an export");
}

/* llama.cpp has no flash attention for Grok, and in a unified cache no sparse attention for
 * MiniMax-M3, which is then another model. */
static setup setup_of_run(bool usual)
{
    bool unified = usual && strcmp(name, "minimax-m3") != 0;
    return (setup){.sequences = unified ? WITH_SCRATCH : SEPARATE,
                   .cells = 1024,
                   .no_flash = !usual || strcmp(name, "grok") == 0};
}

START_TEST(resumes_or_is_refused)
{
    make_model(models[_i / 2].name, models[_i / 2].keys, _i / 2);
    chosen = setup_of_run(_i % 2 == 0);
    engine *writer = load();
    const char *layers = models[_i / 2].layers;
    if (layers[0] == '!') {
        assert_fails(kvk_llama_open(store, writer->context, &writer->options, &writer->adapter),
                     KVK_UNSUPPORTED, layers + 1);
        if (writer->memory) {
            run_alone(writer, ids, "saved.bin");
            assert_fails(import_slot("slot", true), KVK_UNSUPPORTED, layers + 1);
        }
        return;
    }
    engine *plain = load();
    reference expected = run_reference(plain);
    save_two_turns(engine_join(writer));
    assert_resumes(NULL, &expected, "a save");
    assert_export_loads("chat", plain, &expected);
    assert_ok(import_slot("slot", true));
    assert_export_loads("slot", plain, &expected);
    assert_slot_comes_back();
    assert_resumes("server", &expected, "an import");
    assert_layers(kvk_llama_layout(writer->adapter), layers);
}
END_TEST

/* All its layers slide, in the section where other models have those that see everything. */
START_TEST(moshi_past_its_window_resumes_only_its_own_session)
{
    make_model("moshi", "attention.sliding_window=16", COUNT(models));
    chosen = setup_of_run(true);
    reference expected = run_reference(load());
    save_two_turns(engine_join(load()));
    engine *reader = engine_join(load());
    const kvk_llama_reuse *reused = NULL;
    for (int named = 0; named < 2; named++) {
        kvk_llama_prompt prompt = kvk_llama_prompt_init(named ? "chat" : NULL, ids, TOKENS);
        assert_ok(kvk_llama_resume(reader->adapter, 0, &prompt, &reused));
        assert_equal(reused->tokens, named ? STORED : 0);
        assert_ok(kvk_llama_decode(reader->adapter, 0, &prompt));
        assert_logits(reader, &expected, "a save");
    }
    assert_fails(import_slot("slot", true), KVK_UNSUPPORTED, "tokens were removed");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("architectures");
    TCase *tests = add_engine_case(suite, "architectures");
    tcase_add_loop_test(tests, resumes_or_is_refused, 0, 2 * COUNT(models));
    if (LLAMA_STATE_SEQ_VERSION >= 4)
        tcase_add_test(tests, moshi_past_its_window_resumes_only_its_own_session);
    return suite;
}
