/* Everything but the tokens that a cache depends on. */
#include "base/fields.h"
#include "ggml/digest.h"
#include "ggml/settings.h"
#include "ggml/types.h"
#include "llama/numbers.h"
#include "llama/probe.h"

#include <math.h>
#include <stdlib.h>

#define UNDECLARED "undeclared"
#define BUILD_NOTE "llama.build"

static kvg_override override_of(const struct llama_model_kv_override *given)
{
    switch (given->tag) {
    case LLAMA_KV_OVERRIDE_TYPE_INT:
        return (kvg_override){given->key, KVG_OVERRIDE_INTEGER, .integer = given->val_i64};
    case LLAMA_KV_OVERRIDE_TYPE_FLOAT:
        return (kvg_override){given->key, KVG_OVERRIDE_REAL, .real = given->val_f64};
    case LLAMA_KV_OVERRIDE_TYPE_BOOL:
        return (kvg_override){given->key, KVG_OVERRIDE_BOOL, .integer = given->val_bool};
    default:
        return (kvg_override){given->key, KVG_OVERRIDE_TEXT, .text = given->val_str};
    }
}

static kvk_status take_overrides(const struct llama_model_kv_override *given, arena *memory,
                                 kvg_settings *settings)
{
    while (given[settings->override_count].key[0] != '\0')
        settings->override_count++;
    kvg_override *overrides = arena_alloc(memory, settings->override_count, sizeof *overrides);
    if (!(settings->overrides = overrides))
        return FAIL_MEMORY();
    for (size_t i = 0; i < settings->override_count; i++)
        overrides[i] = override_of(&given[i]);
    return KVK_OK;
}

static kvk_status take_settings(kvk_llama *llama, const kvk_llama_options *options,
                                kvg_settings *settings)
{
    const struct llama_context_params *params = options->context_params;
    const char *disable = getenv("LLAMA_ATTN_ROT_DISABLE");
    kvg_lora *loras = arena_alloc(&llama->memory, options->lora_count, sizeof *loras);
    if (!loras)
        return FAIL_MEMORY();
    for (size_t i = 0; i < options->lora_count; i++)
        loras[i] = (kvg_lora){options->loras[i].path, options->loras[i].scale};
    *settings = (kvg_settings){.rope = {params->rope_scaling_type, params->rope_freq_base,
                                        params->rope_freq_scale, params->yarn_ext_factor,
                                        params->yarn_attn_factor, params->yarn_beta_fast,
                                        params->yarn_beta_slow, params->yarn_orig_ctx},
                               .sequence_cells = llama_n_ctx_seq(llama->context),
                               .rotation_disabled = disable && strtol(disable, NULL, 10) != 0,
                               .loras = loras,
                               .lora_count = options->lora_count};
    return options->model_params && options->model_params->kv_overrides
               ? take_overrides(options->model_params->kv_overrides, &llama->memory, settings)
               : KVK_OK;
}

static kvk_status add_declared(kvg_fields *to, kvk_llama *llama, const kvk_llama_options *options,
                               const kvg_model *file)
{
    kvg_settings settings;
    TRY(take_settings(llama, options, &settings));
    TRY(kvg_add_settings(to, &settings, file, &llama->form, llama->store));
    for (size_t i = 0; i < options->field_count; i++) {
        if (!options->fields[i].key || !options->fields[i].value)
            return FAIL(KVK_INVALID, "field %zu needs a key and a value", i);
        TRY(kvg_add_field(to, options->fields[i].key, "%s", options->fields[i].value));
    }
    return KVK_OK;
}

/* A change that is too small for the probe's tolerance still shows beside a new context. */
static kvk_status add_undeclared(kvg_fields *to, const kvk_llama *llama,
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
    return distance > 0
               ? kvg_add_field(to, UNDECLARED, "a LoRA adapter, a control vector or a setting")
               : KVK_OK;
}

static kvk_status add_notes(kvk_llama *llama, double tolerance)
{
    kvg_fields *notes = kvg_fields_new(&llama->memory);
    if (!notes)
        return FAIL_MEMORY();
    for (; notes->count < llama->model.note_count; notes->count++)
        notes->at[notes->count] = llama->model.notes[notes->count];
    kvk_probe probe;
    TRY(kvk_probe_make(llama->probe.all.at, llama->probe.all.count, tolerance, &probe));
    TRY(kvg_add_field(notes, KVK_PROBE_NOTE, "%s", probe.text));
    TRY(kvg_add_field(notes, BUILD_NOTE, "ggml %s (%s)", ggml_version(), ggml_commit()));
    TRY(kvg_add_field(notes, KVG_SLOT_VERSION, "%" PRIu32, llama->form.version));
    if (llama->window > 0)
        TRY(kvg_add_field(notes, KVG_MODEL_WINDOW, "%" PRId64, llama->window + 1));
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
    kvg_fields *settings = kvg_fields_new(&llama->memory);
    if (!settings)
        return FAIL_MEMORY();
    double tolerance = 1.5 * kvl_rounding(llama); /* a probe's distances are estimates */
    TRY(add_declared(settings, llama, options, file));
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
