/* From messages to a prompt, through a chat template. */
#include "base/arena.h"
#include "base/arguments.h"
#include "llama/render_tokens.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    LATEST_ANSWERS = 4,
    MAX_MARKS = 1 + LATEST_ANSWERS,
    /* llama.cpp counts a text's bytes in 32 bits, and templates add to each message. */
    MAX_TEXT = 1024 * MIB,
    MESSAGE_OVERHEAD = 128
};

typedef struct owned_prompt {
    kvk_llama_prompt prompt;
    llama_token *ids;
    int64_t checkpoints[MAX_MARKS];
} owned_prompt;

typedef struct rendering {
    const char *chat_template;
    const llama_chat_message *messages;
    size_t count;
    bool answer;
    arena memory;
    kvl_rendered rendered;
    size_t marks[MAX_MARKS];
} rendering;

/* llama.cpp's tokeniser reads other broken UTF-8, but aborts past U+10FFFF. */
static bool passes_unicode(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (at[0] > 0xf4 || (at[0] == 0xf4 && at[1] >= 0x90))
            return true;
    return false;
}

static kvk_status check_messages(const llama_chat_message *messages, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (!messages[i].role || !messages[i].content)
            return FAIL(KVK_INVALID, "message %zu has a NULL role or content", i);
        bytes += strlen(messages[i].role) + strlen(messages[i].content) + MESSAGE_OVERHEAD;
        if (bytes > MAX_TEXT)
            return FAIL(KVK_LIMIT, "the messages pass the limit of %d MiB", MAX_TEXT / MIB);
        if (passes_unicode(messages[i].role) || passes_unicode(messages[i].content))
            return FAIL(KVK_INVALID, "message %zu is not UTF-8 text; convert it", i);
    }
    return KVK_OK;
}

static kvk_status apply(rendering *work, const llama_chat_message *messages, size_t count,
                        bool answer, const char **text)
{
    int32_t length =
        llama_chat_apply_template(work->chat_template, messages, count, answer, NULL, 0);
    if (length < 0)
        return FAIL(KVK_UNSUPPORTED,
                    "llama.cpp does not know the chat template \"%.40s\"; name one that it does, "
                    "such as chatml, llama3 or gemma",
                    work->chat_template);
    char *rendered = arena_alloc(&work->memory, (size_t)length + 1, 1);
    if (!rendered)
        return FAIL_MEMORY();
    llama_chat_apply_template(work->chat_template, messages, count, answer, rendered, length);
    *text = rendered;
    return KVK_OK;
}

/* White space stays, since templates trim it. */
static kvk_status make_outline(rendering *work)
{
    llama_chat_message *masked = arena_alloc(&work->memory, work->count + 1, sizeof *masked);
    if (!masked)
        return FAIL_MEMORY();
    for (size_t i = 0; i < work->count; i++) {
        char *content = arena_string(&work->memory, work->messages[i].content);
        if (!content)
            return FAIL_MEMORY();
        for (char *at = content; *at; at++)
            if (!isspace((unsigned char)*at))
                *at = KVL_MASK;
        masked[i] = (llama_chat_message){work->messages[i].role, content};
    }
    TRY(apply(work, masked, work->count, work->answer, &work->rendered.outline));
    if (strlen(work->rendered.outline) != work->rendered.length)
        return FAIL(KVK_UNSUPPORTED, "the chat template rewrites what messages say, so their text "
                                     "cannot be told from its own; name another");
    return KVK_OK;
}

/* How far the whole text agrees with that of a shorter conversation. */
static kvk_status agreement(rendering *work, const llama_chat_message *messages, size_t count,
                            size_t *offset)
{
    const char *text = NULL;
    TRY(apply(work, messages, count, false, &text));
    for (*offset = 0; text[*offset] && text[*offset] == work->rendered.text[*offset];)
        ++*offset;
    return KVK_OK;
}

static size_t system_messages(const rendering *work)
{
    size_t count = 0;
    while (count < work->count && strcmp(work->messages[count].role, "system") == 0)
        count++;
    return count;
}

static kvk_status mark_system(rendering *work)
{
    size_t count = system_messages(work);
    size_t *mark = &work->marks[work->rendered.mark_count++];
    if (count == 0)
        return KVK_OK;
    TRY(agreement(work, work->messages, count, mark));
    if (*mark > 0)
        return KVK_OK;
    /* Some templates write the system prompt only as a part of the first question. */
    const llama_chat_message asked[] = {work->messages[0], {"user", (char[]){KVL_MASK, 0}}};
    return agreement(work, asked, 2, mark);
}

static kvk_status mark_answers(rendering *work)
{
    size_t latest[LATEST_ANSWERS];
    size_t found = 0;
    if (work->answer)
        latest[found++] = work->count;
    for (size_t i = work->count; i-- > 0 && found < LATEST_ANSWERS;)
        if (strcmp(work->messages[i].role, "assistant") == 0)
            latest[found++] = i;
    while (found-- > 0) {
        size_t offset = 0;
        TRY(agreement(work, work->messages, latest[found], &offset));
        if (offset > work->marks[work->rendered.mark_count - 1])
            work->marks[work->rendered.mark_count++] = offset;
    }
    return KVK_OK;
}

/* positions[0] is the end of the system prompt. */
static void set_checkpoints(const rendering *work, const int64_t *positions, owned_prompt *owned)
{
    kvk_llama_prompt *prompt = &owned->prompt;
    int64_t last = 0;
    for (size_t i = 0; i < work->rendered.mark_count; i++)
        if (work->marks[i] > 0 && positions[i] > last)
            last = owned->checkpoints[prompt->checkpoint_count++] = positions[i];
    prompt->checkpoints = owned->checkpoints;
    if (positions[0] > prompt->sinks)
        prompt->sinks = positions[0];
}

static kvk_status render(rendering *work, const struct llama_vocab *vocab, owned_prompt *owned)
{
    TRY(apply(work, work->messages, work->count, work->answer, &work->rendered.text));
    work->rendered.length = strlen(work->rendered.text);
    work->rendered.marks = work->marks;
    TRY(make_outline(work));
    TRY(mark_system(work));
    TRY(mark_answers(work));
    kvl_tokens tokens = {0};
    int64_t positions[MAX_MARKS] = {0};
    kvk_status status = kvl_tokenise(vocab, &work->rendered, &tokens, positions);
    owned->ids = tokens.ids;
    owned->prompt = kvk_llama_prompt_init(NULL, tokens.ids, (int64_t)tokens.count);
    set_checkpoints(work, positions, owned);
    return status;
}

kvk_status kvk_llama_render(const struct llama_model *model, const char *chat_template,
                            const struct llama_chat_message *messages, size_t count, bool answer,
                            kvk_llama_prompt **prompt)
{
    if (prompt)
        *prompt = NULL;
    if (!model || !prompt || (!messages && count > 0))
        return FAIL(KVK_INVALID, "the model, the messages and the prompt must not be NULL");
    TRY(check_messages(messages, count));
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
        return FAIL(KVK_UNSUPPORTED, "the model has no tokeniser, so it cannot read messages");
    rendering work = {.messages = messages, .count = count, .answer = answer};
    work.chat_template = chat_template ? chat_template : llama_model_chat_template(model, NULL);
    if (!work.chat_template)
        return FAIL(KVK_UNSUPPORTED, "the model has no chat template; name one, such as chatml");
    owned_prompt *owned = calloc(1, sizeof *owned);
    if (!owned)
        return FAIL_MEMORY();
    kvk_status status = render(&work, vocab, owned);
    arena_free(&work.memory);
    if (status == KVK_OK)
        *prompt = &owned->prompt;
    else
        kvk_llama_prompt_free(&owned->prompt);
    return status;
}

void kvk_llama_prompt_free(kvk_llama_prompt *prompt)
{
    owned_prompt *owned = (owned_prompt *)prompt;
    if (owned)
        free(owned->ids);
    free(owned);
}
