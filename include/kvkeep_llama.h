/* kvkeep's optional library for llama.cpp: resume a sequence, and save what it gains.
 * Link with kvkeep-llama. The conventions of kvkeep.h apply.
 *
 *     kvk_llama_resume(llama, 0, &prompt, &reused);    load the longest stored prefix
 *     kvk_llama_decode(llama, 0, &prompt);             compute the rest
 *     ... sample a token, add it to the prompt, decode, and so on ...
 *     kvk_llama_save(llama, 0, &prompt, KVK_LLAMA_TURN, NULL, NULL);
 *
 * Caveats
 * - The adapter checks what a context computes by decoding a few tokens of its own: when it is
 *   opened, and in a resume or a save after you have called llama_decode() yourself. Of your
 *   batch's outputs, only the logits at index -1 outlast that, so take any others first.
 * - Say in the options how the context was set up. A change that you do not declare keeps caches
 *   apart too, unless it is as small as rounding, and is in the weights or kv_overrides or comes
 *   on top of declared ones. After changing a LoRA adapter or a control vector, open the adapter
 *   again: it notices, but not before the first llama_decode() of your own.
 * - You may call llama_decode() yourself, and remove tokens from a sequence. Of a long run that you
 *   decoded, a save computes only samples again: a few wrong ids or embeddings between them go
 *   unnoticed. To take back tokens that were saved, resume.
 * - A context has one adapter, for one thread at a time. If its n_threads_batch is above 1, a large
 *   resume starts a second thread for as long as it lasts. That may call llama.cpp, and so its log.
 */
#ifndef KVKEEP_LLAMA_H
#define KVKEEP_LLAMA_H

#include "kvkeep.h"

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The build of llama.cpp --------------------------------------------- */

/* What llama.h shows of its build. */
#define KVK_LLAMA_BUILD                                                                            \
    ((uint64_t)LLAMA_STATE_SEQ_VERSION << 32U | sizeof(struct llama_context_params) << 16U |       \
     sizeof(struct llama_model_params))

/* Checks that the program, whose `build` is KVK_LLAMA_BUILD, and this library were built for the
 * libllama that is loaded. The loader cannot tell, and llama.cpp's first call would crash.
 * Errors: KVK_UNSUPPORTED. */
KVK_API kvk_status kvk_llama_check_build(uint64_t build);

/* A program that includes this header makes that check before main(), and exits if it fails.
 * Define KVK_LLAMA_NO_BUILD_CHECK to make it yourself, before any call of llama.cpp. */
#ifndef KVK_LLAMA_NO_BUILD_CHECK
__attribute__((constructor)) static void kvk_llama_check_build_at_start(void)
{
    if (kvk_llama_check_build(KVK_LLAMA_BUILD) != KVK_OK) {
        fprintf(stderr, "%s\n", kvk_error());
        _Exit(EXIT_FAILURE);
    }
}
#endif

/* ---- An adapter for a context ------------------------------------------- */

typedef struct kvk_llama kvk_llama;

typedef struct kvk_llama_lora {
    const char *path;
    float scale;
} kvk_llama_lora;

/* How a sequence that has filled its context makes room. Both ways drop tokens after
 * the sinks, and leave the session inexact: only its own conversation can resume it. */
typedef enum kvk_llama_room {
    KVK_LLAMA_AUTO = 0,  /* evict; shift if it can, once positions would pass the trained length */
    KVK_LLAMA_EVICT = 1, /* later tokens keep their positions */
    KVK_LLAMA_SHIFT = 2, /* later tokens close the gap. Their keys turn, so all are saved anew */
    KVK_LLAMA_REFUSE = 3 /* fail with KVK_LIMIT */
} kvk_llama_room;

typedef struct kvk_llama_options {
    size_t size;

    /* What the model and the context were made from. With the digests of the files, these
     * are the fingerprint. model_params may be NULL if it has no kv_overrides. */
    const char *model_path;
    const struct llama_model_params *model_params;
    const struct llama_context_params *context_params;
    const kvk_llama_lora *loras;
    size_t lora_count;
    const kvk_field *fields; /* anything else that changes the cache, such as a control vector */
    size_t field_count;

    /* A sequence that you never use, or -1. With one, and kv_unified, a save takes only the
     * new tokens out of llama.cpp. Otherwise it takes all, and stores only the new. A resume is
     * faster with one too. */
    llama_seq_id scratch;

    int64_t state_interval;   /* see KVK_LLAMA_TOKEN; 256 by default */
    kvk_llama_room when_full; /* in kvk_llama_decode(), which then drops half of the tokens */

    /* For programs that call llama_decode() on several sequences: you take all of a batch's logits
     * before your next call of the adapter, which may then decode to check your tokens. */
    bool may_decode;

    /* These options say all, and will stay true. That spares the start a few tokens' time, and
     * lets a resume go on where the adapter may not decode. */
    bool all_declared;
} kvk_llama_options;

static inline kvk_llama_options kvk_llama_options_init(const char *model_path,
                                                       const struct llama_context_params *params)
{
    kvk_llama_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.model_path = model_path;
    options.context_params = params;
    options.scratch = -1;
    options.state_interval = 256;
    return options;
}

/* Joins a context to a store, and keeps both pointers. Call it before the context is used: it
 * decodes five tokens in an empty sequence to learn what it computes, and removes them again. It
 * also makes a small context of its own, for a moment, to compare with.
 *
 * It reads a model's file once, and remembers the digest in the store's directory until the
 * file changes. On failure *llama is NULL.
 * Errors: KVK_INVALID (also a file that is not the context's model, or has changed since it was
 * loaded), KVK_NOT_FOUND, KVK_UNSUPPORTED (another libllama, an encoder, attention that is not
 * causal, or a state whose layout is not recognised). */
KVK_API kvk_status kvk_llama_open(kvk_store *store, struct llama_context *context,
                                  const kvk_llama_options *options, kvk_llama **llama);

/* Saves nothing, and leaves the context as it is. NULL is allowed. */
KVK_API void kvk_llama_close(kvk_llama *llama);

/* The fingerprint and the layout that its sessions have. They belong to the adapter. */
KVK_API const kvk_model *kvk_llama_model(const kvk_llama *llama);
KVK_API const kvk_layout *kvk_llama_layout(const kvk_llama *llama);

/* ---- Resuming, decoding and saving a sequence --------------------------- */

/* A whole conversation, from its first token, also those that have been evicted. */
typedef struct kvk_llama_prompt {
    size_t size;
    const char *session; /* as in kvk_prompt; both may be NULL */
    const char *scope;
    const llama_token *ids;
    int64_t count;

    /* Ascending positions at which later prompts may part from this one. */
    const int64_t *checkpoints;
    size_t checkpoint_count;

    int64_t sinks; /* first tokens that a full context keeps, up to half of it; 4 by default */
    bool replace;  /* saves have KVK_REPLACE: see kvk_save() */
} kvk_llama_prompt;

static inline kvk_llama_prompt kvk_llama_prompt_init(const char *session, const llama_token *ids,
                                                     int64_t count)
{
    kvk_llama_prompt prompt;
    memset(&prompt, 0, sizeof prompt);
    prompt.size = sizeof prompt;
    prompt.session = session;
    prompt.ids = ids;
    prompt.count = count;
    prompt.sinks = 4;
    return prompt;
}

/* It belongs to the adapter until its next call, and may gain fields. */
typedef struct kvk_llama_reuse {
    int64_t tokens;      /* of the prompt, that need no computing */
    int64_t held;        /* how many of those are in the cache, and not evicted */
    const char *session; /* that they came from; "" if there are none */
    kvk_reason reason;   /* why no more was reused */
    const char *why;
} kvk_llama_reuse;

/* Empties a sequence and loads the longest stored prefix of the prompt into it, short of the
 * last token. Finding nothing is no error. It passes over a session that is damaged, not finite,
 * too long for this context or computed otherwise, and says so in `why`; the next save heals or
 * replaces that. After a failure the sequence is empty, and can be used. `reused` may be NULL.
 * Errors: KVK_NO_SPACE (other sequences fill the cache), KVK_CANCELLED, and kvk_restore()'s. */
KVK_API kvk_status kvk_llama_resume(kvk_llama *llama, llama_seq_id sequence,
                                    const kvk_llama_prompt *prompt, const kvk_llama_reuse **reused);

/* Decodes the prompt's tokens that the sequence does not have yet, and makes room as it goes.
 * The last one's logits are then at llama_get_logits_ith(context, -1). For a model that cannot
 * go back, it saves a checkpoint at each of the prompt's that it reaches. Those saves expect
 * nothing of the session. To guard them against another writer, leave the checkpoints out,
 * decode up to each, and call kvk_llama_save() with KVK_LLAMA_CHECKPOINT and `also`.
 * If it finds that the context was changed before the resume, it computes the whole prompt.
 *
 * After a failure the sequence has a prefix of the prompt, and another call goes on from there.
 * Recurrent state does not survive a cancelled call: the sequence is then empty, so resume it.
 * Errors: KVK_CONFLICT (the prompt does not begin with the sequence's tokens, or the sequence
 * was cut back or copied so that it cannot give these logits: resume it), KVK_LIMIT,
 * KVK_NO_SPACE, KVK_CANCELLED (by the context's abort callback), and a save's. */
KVK_API kvk_status kvk_llama_decode(kvk_llama *llama, llama_seq_id sequence,
                                    const kvk_llama_prompt *prompt);

/* When a save is made. */
typedef enum kvk_llama_moment {
    KVK_LLAMA_TURN = 0,      /* at a pause: everything is stored */
    KVK_LLAMA_TOKEN = 1,     /* more follows at once. Recurrent state, and tokens that you decoded
                                yourself, are stored only every state_interval tokens */
    KVK_LLAMA_CHECKPOINT = 2 /* everything, and later prompts may part here */
} kvk_llama_moment;

/* Stores what a sequence has gained since it was resumed or saved, atomically. The prompt has
 * exactly the tokens that have been decoded. If what it was building on has left the store, it
 * stores all again. Rows that are not finite, or that it cannot check, are stored as inexact.
 *
 * `also` may be NULL. Its metadata, expectations, KVK_PIN, KVK_UNPIN, KVK_EXPECT_NEW,
 * checkpoint_label, max_checkpoints, progress and drops join the same transaction; leave the
 * rest as kvk_update_init(NULL) has it. `change` may be NULL.
 * Errors: KVK_INVALID (the count is not the sequence's), KVK_CONFLICT (as in
 * kvk_llama_decode(); or the rows are not the model's for these ids, because the context has
 * changed, or you shifted the sequence or decoded embeddings), KVK_BUSY (a shift or a copy awaits
 * the next decode), KVK_UNSUPPORTED (the sequence has holes other than one after its sinks), and
 * those of kvk_save(). Once a save with no name has ended short, those for KVK_LLAMA_TOKEN wait for
 * the next turn. */
KVK_API kvk_status kvk_llama_save(kvk_llama *llama, llama_seq_id sequence,
                                  const kvk_llama_prompt *prompt, kvk_llama_moment moment,
                                  const kvk_update *also, kvk_change *change);

/* Keeps a sequence's first `sinks` and newest `window` tokens. The next save does the same to
 * the session. After a shift, llama.cpp's positions are below the prompt's, and a token must be
 * decoded before the next save, because only then are the keys turned.
 * Errors: KVK_UNSUPPORTED (this context cannot shift); nothing has changed then. KVK_NO_SPACE (it
 * shared cells with another sequence, and there is no room to shift a copy); it is then empty. */
KVK_API kvk_status kvk_llama_evict(kvk_llama *llama, llama_seq_id sequence, int64_t sinks,
                                   int64_t window, kvk_llama_room how);

/* ---- From messages to a prompt ------------------------------------------ */

/* Applies a chat template and tokenises. `chat_template` is a name or a template that
 * llama_chat_apply_template() knows, or NULL for the model's own. With `answer`, the prompt ends
 * in the header of the next answer. What the messages say stays text, even if it spells a
 * control token. No Jinja is run, so a template's default system prompt is left out.
 *
 * The checkpoints are after the system prompt and before the headers of the latest answers, and
 * the sinks cover the system prompt. Set the other fields as you like, or copy the struct to
 * give it other ids. On failure *prompt is NULL.
 * Errors: KVK_UNSUPPORTED (no template, or an unknown one), KVK_INVALID, KVK_LIMIT (1 GiB). */
KVK_API kvk_status kvk_llama_render(const struct llama_model *model, const char *chat_template,
                                    const struct llama_chat_message *messages, size_t count,
                                    bool answer, kvk_llama_prompt **prompt);

/* Frees what kvk_llama_render() made. NULL is allowed. */
KVK_API void kvk_llama_prompt_free(kvk_llama_prompt *prompt);

#ifdef __cplusplus
}
#endif

#endif
