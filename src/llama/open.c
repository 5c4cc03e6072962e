/* Learning what a context's state looks like. */
#include "ggml/memo.h"
#include "llama/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

static kvk_status options_check(struct llama_context *context, const kvk_llama_options *options)
{
    if (!options->model_path || !options->context_params)
        return FAIL(KVK_INVALID, "the options need the model's path and the context's parameters");
    if ((options->lora_count > 0 && !options->loras) ||
        (options->field_count > 0 && !options->fields))
        return FAIL(KVK_INVALID, "the options have a count, but not their LoRAs or their fields");
    if (options->scratch < -1 || options->scratch >= (int64_t)llama_n_seq_max(context))
        return FAIL(KVK_INVALID, "the scratch sequence must be -1, or below n_seq_max, %" PRIu32,
                    llama_n_seq_max(context));
    if (options->state_interval < 1 || (unsigned)options->when_full > KVK_LLAMA_REFUSE)
        return FAIL(KVK_INVALID, "state_interval must be above 0, and when_full a kvk_llama_room");
    return KVK_OK;
}

static bool model_says(const struct llama_model *model, const char *key, const char *value)
{
    char said[KVK_MAX_NAME + 1];
    return llama_model_meta_val_str(model, key, said, sizeof said) >= 0 && strcmp(said, value) == 0;
}

static kvk_status model_check(const kvk_llama *llama, const kvk_llama_options *options,
                              const kvg_model *file)
{
    const struct llama_model *model = llama_get_model(llama->context);
    const struct llama_context_params *params = options->context_params;
    if (!model_says(model, "general.architecture", file->architecture) ||
        llama_model_n_params(model) != file->parameters)
        return FAIL(KVK_INVALID, "%s is not the context's model; give the file that was loaded",
                    options->model_path);
    char causal[KVK_MAX_NAME + 32];
    (void)snprintf(causal, sizeof causal, "%s.attention.causal", file->architecture);
    if (!llama->cache || llama_model_has_encoder(model) || llama_model_is_diffusion(model) ||
        model_says(model, causal, "false") ||
        params->attention_type == LLAMA_ATTENTION_TYPE_NON_CAUSAL ||
        params->ctx_type != LLAMA_CONTEXT_TYPE_DEFAULT)
        return FAIL(KVK_UNSUPPORTED, "this context's cache does not follow from its tokens alone; "
                                     "only causal decoders can be resumed");
    return KVK_OK;
}

static double milliseconds(struct timespec time)
{
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* A context's counters start when its model began to load. */
static kvk_status age_check(const kvk_llama *llama, const kvg_model *file)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)ggml_time_us() / 1e3 - llama_perf_context(llama->context).t_start_ms;
    for (size_t i = 0; i < file->path_count; i++) {
        struct stat about;
        if (stat(file->paths[i], &about) != 0)
            continue;
        kvg_stamp stamp = kvg_stamp_of(&about);
        double ago =
            milliseconds(now) - milliseconds((struct timespec){stamp.changed_s, stamp.changed_ns});
        if (ago >= 0 && ago < age)
            return FAIL(KVK_INVALID, "%s has changed since the model was loaded; load it again",
                        file->paths[i]);
    }
    return KVK_OK;
}

static kvk_status make_buffers(kvk_llama *llama)
{
    size_t most_tokens = llama_n_batch(llama->context);
    arena *memory = &llama->memory;
    llama_batch *batch = &llama->batch;
    uint32_t count = llama_n_seq_max(llama->context);
    llama->sequences = arena_alloc(memory, count, sizeof *llama->sequences);
    batch->pos = arena_alloc(memory, most_tokens, sizeof *batch->pos);
    batch->n_seq_id = arena_alloc(memory, most_tokens, sizeof *batch->n_seq_id);
    batch->seq_id = arena_alloc(memory, most_tokens, sizeof *batch->seq_id);
    batch->logits = arena_alloc(memory, most_tokens, sizeof *batch->logits);
    llama->verdicts = arena_alloc(memory, KVL_VERDICTS, sizeof *llama->verdicts);
    if (!llama->sequences || !llama->verdicts || !batch->pos || !batch->n_seq_id ||
        !batch->seq_id || !batch->logits)
        return FAIL_MEMORY();
    for (; llama->sequence_count < count; llama->sequence_count++) {
        llama->sequences[llama->sequence_count].id = (llama_seq_id)llama->sequence_count;
        kvl_sequence_reset(&llama->sequences[llama->sequence_count]);
    }
    return KVK_OK;
}

static kvk_status keep_form(kvk_llama *llama, const kvg_state *probed)
{
    kvg_state *form = &llama->form;
    *form = *probed;
    for (kvg_section *to = form->sections; to < form->sections + form->section_count; to++) {
        const kvg_tensor *tensors = to->tensors;
        if (!(to->tensors = arena_alloc(&llama->memory, to->tensor_count, sizeof *tensors)))
            return FAIL_MEMORY();
        memcpy(to->tensors, tensors, to->tensor_count * sizeof *tensors);
        to->cells = NULL;
    }
    return KVK_OK;
}

static kvk_status interpret_form(kvk_llama *llama, const kvg_model *file)
{
    const struct llama_model *model = llama_get_model(llama->context);
    const kvg_state *form = &llama->form;
    bool slides = form->section_count > 1 && !form->sections[1].recurrent;
    /* The next token sees this many, and llama.cpp may give an older cell to another sequence. */
    llama->window = slides ? llama_model_n_swa(model) - 1 : 0;
    if (kvg_recurs(form) != (llama_model_is_recurrent(model) || llama_model_is_hybrid(model)) ||
        (slides && llama->window < 1))
        return FAIL(KVK_UNSUPPORTED,
                    "the layout of llama.cpp's state is not recognised: the sections of \"%s\" are "
                    "not those of full, sliding or recurrent layers",
                    file->architecture);
    char key[KVK_MAX_NAME + 32], experts[32] = "0";
    (void)snprintf(key, sizeof key, "%s.expert_count", file->architecture);
    llama->has_experts = llama_model_meta_val_str(model, key, experts, sizeof experts) >= 0 &&
                         strcmp(experts, "0") != 0;
    llama->learned_positions = file->learned_positions;
    llama->chunked = slides && strcmp(file->architecture, "llama4") == 0;
    llama->stored_window = llama->window + (slides && !llama->chunked);
    llama->takes_deltas = llama->scratch >= 0 && kvg_can_copy_part(form);
    return kvg_map(form, file, llama->stored_window, &llama->memory, &llama->mapping);
}

/* An empty sequence's state does not show its layers. */
static kvk_status examine(kvk_llama *llama, const kvg_model *file, kvl_blob *first)
{
    llama_seq_id id = kvl_empty_sequence(llama);
    if (id < 0)
        return FAIL(KVK_INVALID, "the context has no empty sequence; open the adapter before "
                                 "decoding, or give the context a scratch sequence");
    TRY(kvl_probe_first(llama, id, first));
    TRY(kvg_settle(&first->state, file, &first->memory));
    TRY(keep_form(llama, &first->state));
    TRY(interpret_form(llama, file));
    return kvl_probe_take(llama, id, first);
}

static kvk_status learn(kvk_llama *llama, const kvk_llama_options *options)
{
    kvg_model file;
    TRY(kvg_model_read(options->model_path, &llama->memory, &file));
    TRY(model_check(llama, options, &file));
    TRY(make_buffers(llama));
    kvl_blob first = {0};
    kvk_status status = examine(llama, &file, &first);
    kvl_blob_free(&first);
    TRY(status);
    TRY(kvl_fingerprint(llama, options, &file));
    /* Last, so that it covers the time in which the file was read. */
    return age_check(llama, &file);
}

kvk_status kvk_llama_open(kvk_store *store, struct llama_context *context,
                          const kvk_llama_options *options, kvk_llama **llama)
{
    if (llama)
        *llama = NULL;
    if (!store || !context || !options || !llama)
        return FAIL(KVK_INVALID, "an adapter needs a store, a context, options and a place to go");
    TRY(kvk_llama_check_build(KVK_LLAMA_BUILD));
    kvk_llama_options taken = kvk_llama_options_init(NULL, NULL);
    TRY(options_take(&taken, options, "kvk_llama_options"));
    options = &taken;
    TRY(options_check(context, options));
    kvk_llama *adapter = calloc(1, sizeof *adapter);
    if (!adapter)
        return FAIL_MEMORY();
    adapter->store = store;
    adapter->context = context;
    adapter->cache = llama_get_memory(context);
    adapter->scratch = options->scratch;
    adapter->state_interval = options->state_interval;
    adapter->when_full = options->when_full;
    adapter->may_decode = options->may_decode;
    adapter->all_declared = options->all_declared;
    adapter->form.version = LLAMA_STATE_SEQ_VERSION;
    kvk_status status = learn(adapter, options);
    if (status == KVK_OK)
        *llama = adapter;
    else
        kvk_llama_close(adapter);
    return status;
}

void kvk_llama_close(kvk_llama *llama)
{
    if (!llama)
        return;
    for (uint32_t i = 0; i < llama->sequence_count; i++)
        free(llama->sequences[i].ids);
    arena_free(&llama->memory);
    free(llama);
}

const kvk_model *kvk_llama_model(const kvk_llama *llama)
{
    return llama ? &llama->model : NULL;
}

const kvk_layout *kvk_llama_layout(const kvk_llama *llama)
{
    return llama ? &llama->mapping.layout : NULL;
}
