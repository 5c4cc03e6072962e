/* A tiny model, a context and an adapter on the fixture's store. */
#ifndef TESTS_LLAMA_ENGINE_H
#define TESTS_LLAMA_ENGINE_H

#include "support/fixture.h"

#include <kvkeep_llama.h>
#include <limits.h>

/* As in make_models.py. */
enum {
    VOCABULARY = 264,
    WIDTH = 64,
    WINDOW = 16
};

/* These two are ints, as the index of a loop test is. */
typedef int architecture;
typedef int sequences;

enum {
    LLAMA,
    DEEPSEEK2,
    QWEN2VL,
    REWINDABLE, /* those before this can go back to any token */
    GEMMA3 = REWINDABLE,
    STATELESS, /* those before this have no recurrent state */
    JAMBA = STATELESS,
    LFM2,
    ATTENDING, /* those before this have keys */
    MAMBA = ATTENDING,
    ARCHITECTURES
};

enum {
    WITH_SCRATCH, /* three and a scratch one, in a unified cache */
    UNIFIED,      /* three */
    SEPARATE,     /* three and a useless scratch one, each with a cache of its own */
    SINGLE,
    SEQUENCE_KINDS
};

/* Zeros give f16, flash attention, 512 cells for each sequence and a small window cache. */
typedef struct setup {
    architecture architecture;
    sequences sequences;
    uint32_t cells;
    enum ggml_type keys, values;
    bool no_flash;
    bool full_window;
    kvk_llama_room when_full;
} setup;

typedef struct engine {
    architecture architecture;
    char path[PATH_MAX];
    struct llama_model_params model_params;
    struct llama_context_params params;
    kvk_llama_options options;
    struct llama_model *model;
    struct llama_context *context;
    llama_memory_t memory;
    kvk_llama *adapter;
} engine;

/* As add_store_case(), and engines are freed when a test ends. */
TCase *add_engine_case(Suite *suite, const char *name);

/* The path of NAME.gguf among the tiny models, until the next call. */
const char *model_file(const char *name);

/* The three steps of engine_start(), for tests that change something between them. */
engine *engine_plan(setup wanted);
engine *engine_load(engine *planned);
engine *engine_join(engine *loaded);

engine *engine_start(setup wanted);

/* Ways to change what a context computes, behind the adapter's back. */
enum {
    CONTROL_VECTOR,
    LORA,
    GROSS_CHANGES, /* those before this are past any rounding */
    FAINT_CONTROL_VECTOR = GROSS_CHANGES,
    FAINT_LORA,
    CAUSAL_CHANGES, /* those before this leave it causal */
    NOT_CAUSAL = CAUSAL_CHANGES,
    CHANGES
};

/* LoRA fits the llama model. A control vector shows from the third layer on, which that lacks. */
setup setup_for(int change);
engine *engine_change(engine *loaded, int change);
void engine_change_back(const engine *changed);

/* Decodes without the adapter. Only the last token gets logits. */
void engine_decode(const engine *running, llama_seq_id sequence, const llama_token *ids,
                   kvk_range positions);

/* The tokens that its context has computed, for whomever. */
int64_t engine_work(const engine *running);

/* llama.cpp's position for the sequence's next token. */
int64_t engine_position(const engine *running, llama_seq_id sequence);

typedef struct logits {
    float at[VOCABULARY];
} logits;

logits engine_logits(const engine *running);
float logits_distance(logits one, logits other);

/* Sums in another order, of batches or of cells, stay within this. */
#define ROUNDING 0.1F

#define assert_same_logits(actual, expected) expect_logits(HERE, (actual), (expected), 0)
#define assert_close_logits(actual, expected) expect_logits(HERE, (actual), (expected), ROUNDING)
void expect_logits(place at, logits actual, logits expected, float tolerance);

#endif
