/* Everything but the tokens that a cache depends on. A setting that has llama.cpp's default makes
 * no field, so that a file from llama-server can belong to the same model. */
#include "ggml/digest.h"
#include "llama/adapter.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* It leaves room for those that kvg_identify() adds. */
#define MOST_FIELDS (KVK_MAX_MODEL_FIELDS - 8)

typedef struct fields {
    kvf_arena *memory;
    kvk_field at[MOST_FIELDS];
    size_t count;
} fields;

__attribute__((format(printf, 3, 4))) static kvk_status add(fields *to, const char *key,
                                                            const char *format, ...)
{
    char value[KVK_MAX_MODEL_VALUE + 1];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    if (length < 0 || length > KVK_MAX_MODEL_VALUE || to->count == MOST_FIELDS)
        return FAIL(
            KVK_LIMIT,
            "the fingerprint is past %d fields of %d bytes at \"%s\"; give a digest instead",
            MOST_FIELDS, KVK_MAX_MODEL_VALUE, key);
    kvk_field *field = &to->at[to->count++];
    *field = (kvk_field){kvf_arena_text(to->memory, key), kvf_arena_text(to->memory, value)};
    return field->key && field->value ? KVK_OK : FAIL_NO_MEMORY();
}

static kvk_status add_rope(fields *to, const struct llama_context_params *given)
{
    const struct llama_context_params usual = llama_context_default_params();
    const struct {
        const char *name;
        double given, usual;
    } settings[] = {
        {"rope_scaling_type", given->rope_scaling_type, usual.rope_scaling_type},
        {"rope_freq_base", given->rope_freq_base, usual.rope_freq_base},
        {"rope_freq_scale", given->rope_freq_scale, usual.rope_freq_scale},
        {"yarn_ext_factor", given->yarn_ext_factor, usual.yarn_ext_factor},
        {"yarn_attn_factor", given->yarn_attn_factor, usual.yarn_attn_factor},
        {"yarn_beta_fast", given->yarn_beta_fast, usual.yarn_beta_fast},
        {"yarn_beta_slow", given->yarn_beta_slow, usual.yarn_beta_slow},
        {"yarn_orig_ctx", given->yarn_orig_ctx, usual.yarn_orig_ctx},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (settings[i].given != settings[i].usual)
            TRY(add(to, settings[i].name, "%.10g", settings[i].given));
    return KVK_OK;
}

/* The size of the context chooses between LongRoPE's two sets of frequencies. */
static kvk_status add_long_rope(fields *to, const kvk_llama *llama, const kvg_model *file,
                                bool overridden)
{
    if (!file->long_rope)
        return KVK_OK;
    const struct llama_model *model = llama_get_model(llama->context);
    uint32_t size = llama_n_ctx_seq(llama->context);
    char key[KVK_MAX_NAME], limit[32];
    (void)snprintf(key, sizeof key, "%s.rope.scaling.original_context_length", file->architecture);
    if (overridden || llama_model_meta_val_str(model, key, limit, sizeof limit) < 0)
        return add(to, "rope_factors", "for %" PRIu32 " tokens", size);
    return add(to, "rope_factors", "%s", size > strtoul(limit, NULL, 10) ? "long" : "short");
}

/* Whether and how rows are rotated also depends on the release. */
static kvk_status add_rotation(fields *to, const kvk_llama *llama)
{
    if (!kvg_is_quantised(&llama->form))
        return KVK_OK;
    const char *disable = getenv("LLAMA_ATTN_ROT_DISABLE");
    if (disable && strtol(disable, NULL, 10) != 0)
        return add(to, KVG_ROTATION, "none");
    return add(to, KVG_ROTATION, "as in ggml %s", ggml_version());
}

static kvk_status add_override(fields *to, const struct llama_model_kv_override *given)
{
    char key[sizeof given->key + 16];
    (void)snprintf(key, sizeof key, "override.%.*s", (int)sizeof given->key, given->key);
    switch (given->tag) {
    case LLAMA_KV_OVERRIDE_TYPE_INT:
        return add(to, key, "%" PRId64, given->val_i64);
    case LLAMA_KV_OVERRIDE_TYPE_FLOAT:
        return add(to, key, "%.17g", given->val_f64);
    case LLAMA_KV_OVERRIDE_TYPE_BOOL:
        return add(to, key, "%s", given->val_bool ? "true" : "false");
    default:
        return add(to, key, "%.*s", (int)sizeof given->val_str, given->val_str);
    }
}

static kvk_status add_lora(fields *to, const kvk_store *store, const kvk_llama_lora *lora,
                           size_t number)
{
    if (!lora->path)
        return FAIL(KVK_INVALID, "LoRA %zu has no path", number);
    if (lora->scale == 0)
        return KVK_OK;
    char key[32];
    kvg_digest digest;
    (void)snprintf(key, sizeof key, "lora.%zu", number);
    TRY(kvg_digest_files(store, &lora->path, 1, &digest));
    return add(to, key, "%s at %.9g", digest.hex, (double)lora->scale);
}

static kvk_status add_options(fields *to, const kvk_store *store, const kvk_llama_options *options)
{
    const struct llama_model_kv_override *given =
        options->model_params ? options->model_params->kv_overrides : NULL;
    for (; given && given->key[0] != '\0'; given++)
        TRY(add_override(to, given));
    for (size_t i = 0; i < options->lora_count; i++)
        TRY(add_lora(to, store, &options->loras[i], i));
    for (size_t i = 0; i < options->field_count; i++) {
        if (!options->fields[i].key || !options->fields[i].value)
            return FAIL(KVK_INVALID, "field %zu needs a key and a value", i);
        TRY(add(to, options->fields[i].key, "%s", options->fields[i].value));
    }
    return KVK_OK;
}

/* The library's own checks, so that a wrong field fails now and not at the first save. */
static kvk_status check_with_store(const kvk_llama *llama)
{
    kvk_prompt empty = kvk_prompt_init(&llama->model, NULL, 0);
    empty.layout = &llama->mapping.layout;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    TRY(kvk_resume(llama->store, &empty, NULL, &snapshot, &reuse));
    kvk_snapshot_end(snapshot);
    return KVK_OK;
}

kvk_status kvl_fingerprint(kvk_llama *llama, const kvk_llama_options *options,
                           const kvg_model *file)
{
    fields *made = kvf_arena_array(&llama->memory, 1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY();
    made->memory = &llama->memory;
    TRY(add_rope(made, options->context_params));
    TRY(add_long_rope(made, llama, file,
                      options->model_params && options->model_params->kv_overrides));
    TRY(add_rotation(made, llama));
    TRY(add_options(made, llama->store, options));
    kvg_digest weights;
    TRY(kvg_digest_files(llama->store, file->paths, file->path_count, &weights));
    TRY(kvg_identify(&llama->form, &llama->mapping, file, weights.hex, made->at, made->count,
                     &llama->memory, &llama->model));
    return check_with_store(llama);
}
