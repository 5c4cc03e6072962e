/* Everything but the tokens that a cache depends on. A setting that has llama.cpp's default makes
 * no field, so that a file from llama-server can belong to the same model. */
#include "base/fields.h"
#include "ggml/digest.h"
#include "ggml/types.h"
#include "llama/numbers.h"
#include "llama/probe.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* It leaves room for those that kvg_identify() adds. */
#define MOST_FIELDS (KVK_MAX_MODEL_FIELDS - 8)

#define UNDECLARED "undeclared"
#define BUILD_NOTE "llama.build"

typedef struct fields {
    arena *memory;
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
    *field = (kvk_field){arena_string(to->memory, key), arena_string(to->memory, value)};
    return field->key && field->value ? KVK_OK : FAIL_MEMORY();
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

/* Where the state does not tell, the probe or an audit sees a difference. */
static kvk_status add_rotation(fields *to, const kvk_llama *llama)
{
    const char *disable = getenv("LLAMA_ATTN_ROT_DISABLE");
    bool disabled = disable && strtol(disable, NULL, 10) != 0;
    kvg_rotation_text rotation = kvg_rotation(&llama->form, disabled ? KVG_UNROTATED : "unknown");
    return rotation.text[0] != '\0' ? add(to, KVG_ROTATION, "%s", rotation.text) : KVK_OK;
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

/* A change that is too small for the probe's tolerance still shows beside a new context. */
static kvk_status add_undeclared(fields *to, const kvk_llama *llama,
                                 const kvk_llama_options *options, const kvg_model *file,
                                 double *tolerance)
{
    bool declared = options->all_declared || options->field_count > 0;
    for (size_t i = 0; i < options->lora_count; i++)
        declared |= options->loras[i].scale != 0;
    /* A small context would have LongRoPE's other frequencies. */
    double distance =
        declared || file->long_rope ? 0 : kvl_probe_from_plain(llama, options->context_params);
    *tolerance = distance > 0 ? fmin(*tolerance, distance / 4) : *tolerance;
    return distance > 0 ? add(to, UNDECLARED, "a LoRA adapter, a control vector or a setting")
                        : KVK_OK;
}

static kvk_status add_notes(kvk_llama *llama, double tolerance)
{
    fields *notes = arena_alloc(&llama->memory, 1, sizeof *notes);
    if (!notes)
        return FAIL_MEMORY();
    notes->memory = &llama->memory;
    for (; notes->count < llama->model.note_count; notes->count++)
        notes->at[notes->count] = llama->model.notes[notes->count];
    kvk_probe probe;
    TRY(kvk_probe_make(llama->probe.all.at, llama->probe.all.count, tolerance, &probe));
    TRY(add(notes, KVK_PROBE_NOTE, "%s", probe.text));
    TRY(add(notes, BUILD_NOTE, "ggml %s (%s)", ggml_version(), ggml_commit()));
    TRY(add(notes, KVG_SLOT_VERSION, "%" PRIu32, llama->form.version));
    llama->model.notes = notes->at;
    llama->model.note_count = notes->count;
    return KVK_OK;
}

/* The library's own checks, so that a wrong field fails now and not at the first save. */
static kvk_status check_with_store(const kvk_llama *llama)
{
    kvk_prompt empty = kvk_prompt_init(&llama->model, NULL, 0);
    empty.layout = &llama->mapping.layout;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    TRY(kvk_snapshot_begin(llama->store, NULL, &snapshot));
    kvk_status status = kvk_match(snapshot, &empty, &reuse);
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status kvl_fingerprint(kvk_llama *llama, const kvk_llama_options *options,
                           const kvg_model *file)
{
    fields *settings = arena_alloc(&llama->memory, 1, sizeof *settings);
    if (!settings)
        return FAIL_MEMORY();
    settings->memory = &llama->memory;
    double tolerance = 1.5 * kvl_rounding(llama); /* a probe's distances are estimates */
    TRY(add_rope(settings, options->context_params));
    TRY(add_long_rope(settings, llama, file,
                      options->model_params && options->model_params->kv_overrides));
    TRY(add_rotation(settings, llama));
    TRY(add_options(settings, llama->store, options));
    TRY(add_undeclared(settings, llama, options, file, &tolerance));
    kvg_digest weights;
    TRY(kvg_digest_files(llama->store, file->paths, file->path_count, &weights));
    TRY(kvg_identify(&llama->form, &llama->mapping, file, weights.hex, settings->at,
                     settings->count, &llama->memory, &llama->model));
    TRY(add_notes(llama, tolerance));
    return check_with_store(llama);
}

/* Leaving out those that llama.cpp or the adapter decides. */
static bool has_fields_of(const kvk_model *model, const kvk_model *other)
{
    for (const kvk_field *field = other->fields; field < other->fields + other->field_count;
         field++)
        if (strcmp(field->key, KVG_ROTATION) != 0 && strcmp(field->key, UNDECLARED) != 0 &&
            strcmp(field->value, kvf_field_text(model->fields, model->field_count, field->key)) !=
                0)
            return false;
    return true;
}

bool kvl_is_outdated(const kvk_llama *llama, const kvk_session *session)
{
    const kvk_model *own = &llama->model, *stored = &session->model;
    return strcmp(kvf_field_text(own->notes, own->note_count, BUILD_NOTE),
                  kvf_field_text(stored->notes, stored->note_count, BUILD_NOTE)) != 0 &&
           has_fields_of(own, stored) && has_fields_of(stored, own);
}
