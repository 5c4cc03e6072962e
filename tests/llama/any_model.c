#include "llama/any_model.h"

#include "support/expect.h"

#include <ggml-backend.h>
#include <gguf.h>
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* An architecture ignores those that it has no use for. */
static const char usual[] =
    "vocab_size=96 context_length=512 block_count=4 embedding_length=64 feed_forward_length=64 "
    "attention.head_count=2 attention.head_count_kv=2 attention.layer_norm_epsilon=0.00001 "
    "attention.layer_norm_rms_epsilon=0.00001 logit_scale=1.0 use_parallel_residual=false "
    "rope.dimension_sections=[4,6,6,0] ssm.conv_kernel=4 ssm.inner_size=128 ssm.state_size=32 "
    "ssm.time_step_rank=4 ssm.group_count=2 wkv.head_size=32 time_mix_extra_dim=8 "
    "time_decay_extra_dim=8 attention.decay_lora_rank=8 attention.iclr_lora_rank=8 "
    "attention.value_residual_mix_lora_rank=8 attention.gate_lora_rank=8 shortconv.l_cache=3 "
    "kda.head_dim=32";

static void set_list(struct gguf_context *file, const char *key, const char *value)
{
    uint64_t wide[64];
    uint32_t narrow[64];
    size_t count = 0;
    for (char *next = (char *)value; *next != ']' && *next != '}'; count++)
        narrow[count] = (uint32_t)(wide[count] = strtoull(next + 1, &next, 10));
    if (*value == '{')
        gguf_set_arr_data(file, key, GGUF_TYPE_UINT64, wide, count);
    else
        gguf_set_arr_data(file, key, GGUF_TYPE_UINT32, narrow, count);
}

static void set_keys(struct gguf_context *file, const char *name, const char *keys)
{
    for (char word[256], key[320]; *keys != '\0'; keys += strspn(keys, " ")) {
        int length = (int)strcspn(keys, " ");
        snprintf(word, sizeof word, "%.*s", length, keys);
        keys += length;
        const char *value = strchr(word, '=') + 1;
        snprintf(key, sizeof key, "%s.%.*s", name, (int)(value - 1 - word), word);
        if (*value == '\0')
            gguf_remove_key(file, key);
        else if (*value == '[' || *value == '{')
            set_list(file, key, value);
        else if (*value == 't' || *value == 'f')
            gguf_set_val_bool(file, key, *value == 't');
        else if (strchr(value, '.'))
            gguf_set_val_f32(file, key, strtof(value, NULL));
        else
            gguf_set_val_u32(file, key, (uint32_t)strtoul(value, NULL, 10));
    }
}

typedef struct weights {
    struct gguf_context *file;
    uint32_t random;
} weights;

/* From -1 to 1. */
static float draw(weights *all)
{
    all->random = all->random * 1664525U + 1013904223U;
    return (float)(all->random >> 8U) / (float)(1U << 23U) - 1;
}

static float weight_for(const struct ggml_tensor *tensor, float drawn)
{
    if (strstr(tensor->name, "ssm_a") && !strstr(tensor->name, "weight"))
        return -0.3F + 0.2F * drawn; /* a decay */
    if (strstr(tensor->name, "bias"))
        return 0.1F * drawn;
    if (ggml_n_dims(tensor) == 1 || strstr(tensor->name, "norm"))
        return 1 + 0.2F * drawn;
    return 2 * drawn / sqrtf((float)tensor->ne[0]);
}

static void add_tensor(struct ggml_tensor *tensor, void *context)
{
    weights *all = context;
    float *data = tensor->data;
    for (int64_t i = 0; i < ggml_nelements(tensor); i++)
        data[i] = weight_for(tensor, draw(all));
    /* It also asks for those that a file may leave out. */
    if (gguf_find_tensor(all->file, tensor->name) < 0 && !strstr(tensor->name, "rope_factors"))
        gguf_add_tensor(all->file, tensor);
}

void write_any_model(const char *path, const char *name, const char *keys)
{
    struct gguf_context *metadata = gguf_init_empty();
    gguf_set_val_str(metadata, "general.architecture", name);
    gguf_set_val_str(metadata, "tokenizer.ggml.model", "no_vocab");
    set_keys(metadata, name, usual);
    set_keys(metadata, name, keys);
    weights all = {gguf_init_empty(), 1};
    gguf_set_kv(all.file, metadata);
    struct llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = 0;
    struct llama_model *model = llama_model_init_from_user(metadata, add_tensor, &all, params);
    assert_that(model, "llama.cpp makes no such model; KVKEEP_TEST_LLAMA_LOG=1 shows why");
    assert_that(gguf_write_to_file(all.file, path, false), "cannot write %s", path);
    llama_model_free(model);
    gguf_free(all.file);
    gguf_free(metadata);
}
