#include "ggml/settings.h"

#include "ggml/mapping.h"

#include <stdarg.h>
#include <stdio.h>

kvg_fields *kvg_fields_new(arena *memory)
{
    kvg_fields *fields = arena_alloc(memory, 1, sizeof *fields);
    if (fields)
        fields->memory = memory;
    return fields;
}

kvk_status kvg_add_field(kvg_fields *to, const char *key, const char *format, ...)
{
    char value[KVK_MAX_MODEL_VALUE + 1];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    if (length < 0 || length > KVK_MAX_MODEL_VALUE || to->count == KVG_MAX_FIELDS)
        return FAIL(
            KVK_LIMIT,
            "the fingerprint is past %d fields of %d bytes at \"%s\"; give a digest instead",
            KVG_MAX_FIELDS, KVK_MAX_MODEL_VALUE, key);
    kvk_field *field = &to->at[to->count++];
    *field = (kvk_field){arena_string(to->memory, key), arena_string(to->memory, value)};
    return field->key && field->value ? KVK_OK : FAIL_MEMORY();
}

static kvk_status add_rope(kvg_fields *to, const kvg_rope *given)
{
    const kvg_rope usual = KVG_DEFAULT_ROPE;
    const struct {
        const char *name;
        double given, usual;
    } settings[] = {
        {"rope_scaling_type", given->scaling_type, usual.scaling_type},
        {"rope_freq_base", given->freq_base, usual.freq_base},
        {"rope_freq_scale", given->freq_scale, usual.freq_scale},
        {"yarn_ext_factor", given->yarn_ext_factor, usual.yarn_ext_factor},
        {"yarn_attn_factor", given->yarn_attn_factor, usual.yarn_attn_factor},
        {"yarn_beta_fast", given->yarn_beta_fast, usual.yarn_beta_fast},
        {"yarn_beta_slow", given->yarn_beta_slow, usual.yarn_beta_slow},
        {"yarn_orig_ctx", given->yarn_orig_ctx, usual.yarn_orig_ctx},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (settings[i].given != settings[i].usual)
            TRY(kvg_add_field(to, settings[i].name, "%.10g", settings[i].given));
    return KVK_OK;
}

/* The size of the context chooses between LongRoPE's two sets of frequencies. */
static kvk_status add_long_rope(kvg_fields *to, const kvg_settings *settings,
                                const kvg_model *model)
{
    if (!model->long_rope)
        return KVK_OK;
    uint32_t cells = settings->sequence_cells;
    if (settings->overrides || model->original_length == 0)
        return kvg_add_field(to, "rope_factors", "for %" PRIu32 " tokens", cells);
    return kvg_add_field(to, "rope_factors", "%s",
                         cells > model->original_length ? "long" : "short");
}

/* Where the state does not tell, the probe or an audit sees a difference. */
static kvk_status add_rotation(kvg_fields *to, const kvg_state *state, bool disabled)
{
    kvg_rotation_text rotation = kvg_rotation(state, disabled ? KVG_UNROTATED : "unknown");
    return rotation.text[0] != '\0' ? kvg_add_field(to, KVG_ROTATION, "%s", rotation.text) : KVK_OK;
}

static kvk_status add_override(kvg_fields *to, const kvg_override *given)
{
    char key[KVG_MAX_OVERRIDE + 16];
    (void)snprintf(key, sizeof key, "override.%.*s", KVG_MAX_OVERRIDE, given->key);
    switch (given->type) {
    case KVG_OVERRIDE_INTEGER:
        return kvg_add_field(to, key, "%" PRId64, given->integer);
    case KVG_OVERRIDE_REAL:
        return kvg_add_field(to, key, "%.17g", given->real);
    case KVG_OVERRIDE_BOOL:
        return kvg_add_field(to, key, "%s", given->integer ? "true" : "false");
    default:
        return kvg_add_field(to, key, "%.*s", KVG_MAX_OVERRIDE, given->text);
    }
}

kvk_status kvg_add_lora(kvg_fields *to, size_t number, const kvg_digest *digest, float scale)
{
    char key[32];
    (void)snprintf(key, sizeof key, "lora.%zu", number);
    return scale == 0 ? KVK_OK : kvg_add_field(to, key, "%s at %.9g", digest->hex, (double)scale);
}

static kvk_status add_lora(kvg_fields *to, const kvk_store *store, const kvg_lora *lora,
                           size_t number)
{
    if (!lora->path)
        return FAIL(KVK_INVALID, "LoRA %zu has no path", number);
    if (lora->scale == 0)
        return KVK_OK;
    kvg_digest digest;
    TRY(kvg_digest_files(store, &lora->path, 1, &digest));
    return kvg_add_lora(to, number, &digest, lora->scale);
}

kvk_status kvg_add_settings(kvg_fields *to, const kvg_settings *settings, const kvg_model *model,
                            const kvg_state *state, const kvk_store *store)
{
    TRY(add_rope(to, &settings->rope));
    TRY(add_long_rope(to, settings, model));
    if (state)
        TRY(add_rotation(to, state, settings->rotation_disabled));
    for (size_t i = 0; settings->overrides && i < settings->override_count; i++)
        TRY(add_override(to, &settings->overrides[i]));
    for (size_t i = 0; i < settings->lora_count; i++)
        TRY(add_lora(to, store, &settings->loras[i], i));
    return KVK_OK;
}
