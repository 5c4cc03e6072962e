/* Builds of libllama share a soname, but not the structs that they take and return by value. */
#include "base/arguments.h"
#include "kvkeep_llama.h"

/* Room for whatever another build returns. */
typedef union defaults {
    struct llama_context_params context;
    struct llama_model_params model;
    uint8_t room[4096];
} defaults;

static defaults fetch(void (*function)(void))
{
    defaults (*volatile roomy)(void) = (defaults(*)(void))function;
    return roomy();
}

/* libllama long had no version of its own, and may have been loaded beside another's ggml. A field
 * that has moved takes its default along. */
static bool fields_are_in_place(void)
{
    struct llama_context_params context =
        fetch((void (*)(void))llama_context_default_params).context;
    struct llama_model_params model = fetch((void (*)(void))llama_model_default_params).model;
    return context.rope_scaling_type == LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED &&
           context.attention_type == LLAMA_ATTENTION_TYPE_UNSPECIFIED && !context.cb_eval &&
           context.type_k == context.type_v && !context.abort_callback && context.offload_kqv &&
           !model.kv_overrides && !model.vocab_only && model.use_extra_bufts;
}

kvk_status kvk_llama_check_build(uint64_t build)
{
    bool same_ggml =
        (KVL_GGML_VERSION[0] == '\0' || strcmp(ggml_version(), KVL_GGML_VERSION) == 0) &&
        (KVL_GGML_COMMIT[0] == '\0' || strcmp(ggml_commit(), KVL_GGML_COMMIT) == 0);
    if (!same_ggml || !fields_are_in_place())
        return FAIL(KVK_UNSUPPORTED,
                    "another libllama is loaded than kvkeep-llama was built for, which came with "
                    "ggml %s (%s); load that one (see LD_LIBRARY_PATH), or build kvkeep and this "
                    "program again",
                    KVL_GGML_VERSION, KVL_GGML_COMMIT);
    if (build != KVK_LLAMA_BUILD)
        return FAIL(KVK_UNSUPPORTED,
                    "this program was built for another libllama than the one that is loaded, "
                    "which came with ggml %s (%s); build it again",
                    ggml_version(), ggml_commit());
    return KVK_OK;
}
