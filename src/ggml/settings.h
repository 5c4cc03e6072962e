/* The settings of llama.cpp that a cache depends on, as fields of its model. One that has its
 * default makes no field, so that a file from llama-server can belong to the same model. */
#ifndef KVG_SETTINGS_H
#define KVG_SETTINGS_H

#include "ggml/digest.h"
#include "ggml/gguf.h"
#include "ggml/state.h"

/* It leaves room for those that kvg_identify() adds. */
#define KVG_MAX_FIELDS (KVK_MAX_MODEL_FIELDS - 8)

typedef struct kvg_fields {
    arena *memory;
    kvk_field at[KVG_MAX_FIELDS];
    size_t count;
} kvg_fields;

/* An empty list; NULL if there is no memory. */
kvg_fields *kvg_fields_new(arena *memory);

__attribute__((format(printf, 3, 4))) kvk_status kvg_add_field(kvg_fields *to, const char *key,
                                                               const char *format, ...);

/* As in llama_context_params. */
typedef struct kvg_rope {
    int32_t scaling_type;
    float freq_base, freq_scale;
    float yarn_ext_factor, yarn_attn_factor, yarn_beta_fast, yarn_beta_slow;
    uint32_t yarn_orig_ctx;
} kvg_rope;

/* Each of these leaves the choice to the model's file. */
#define KVG_DEFAULT_ROPE ((kvg_rope){-1, 0, 0, -1, -1, -1, -1, 0})

typedef enum kvg_override_type {
    KVG_OVERRIDE_INTEGER,
    KVG_OVERRIDE_REAL,
    KVG_OVERRIDE_BOOL,
    KVG_OVERRIDE_TEXT
} kvg_override_type;

enum {
    KVG_MAX_OVERRIDE = 128 /* bytes of a key or a text */
};

/* A value that llama.cpp takes instead of the file's. */
typedef struct kvg_override {
    const char *key;
    kvg_override_type type;
    int64_t integer; /* also a bool */
    double real;
    const char *text;
} kvg_override;

typedef struct kvg_lora {
    const char *path;
    float scale;
} kvg_lora;

typedef struct kvg_settings {
    kvg_rope rope;
    uint32_t sequence_cells;       /* llama_n_ctx_seq() */
    bool rotation_disabled;        /* by LLAMA_ATTN_ROT_DISABLE */
    const kvg_override *overrides; /* NULL if the model was given no list */
    size_t override_count;
    const kvg_lora *loras;
    size_t lora_count;
} kvg_settings;

/* `state` is any that was computed under the settings; NULL leaves out the rotation. `store` is for
 * kvg_digest_files(). */
kvk_status kvg_add_settings(kvg_fields *to, const kvg_settings *settings, const kvg_model *model,
                            const kvg_state *state, const kvk_store *store);

/* For a program whose adapters change: one that is not in the settings. A scale of 0 adds nothing.
 */
kvk_status kvg_add_lora(kvg_fields *to, size_t number, const kvg_digest *digest, float scale);

#endif
