#include "prompt.h"

#include "common/command.h"
#include "common/memory.h"

#include <stdlib.h>

/* Models that think aloud are trained on histories that leave the thinking out. */
static const char *without_thinking(const char *answer)
{
    static const char opening[] = "<think>";
    static const char closing[] = "</think>";
    const char *end = strstr(answer, closing);
    if (!end || strncmp(answer + strspn(answer, " \n"), opening, strlen(opening)) != 0)
        return answer;
    end += strlen(closing);
    return end + strspn(end, "\n");
}

kvk_status prompt_render(const chat *talk, kvk_llama_prompt **rendered)
{
    const transcript *said = &talk->said;
    llama_chat_message *messages = must(calloc(transcript_count(said) + 1, sizeof *messages));
    size_t count = 0;
    if (said->system)
        messages[count++] = (llama_chat_message){"system", json_string_value(said->system)};
    for (size_t i = 0; i < transcript_count(said); i++) {
        const char *text = transcript_text(said, i);
        messages[count++] =
            (llama_chat_message){transcript_role(i), i % 2 ? without_thinking(text) : text};
    }
    kvk_status status = kvk_llama_render(talk->engine->model, talk->chat_template, messages, count,
                                         transcript_awaits_answer(said), rendered);
    free(messages);
    return status;
}

void prompt_extend(chat *talk, const llama_token *ids, size_t count)
{
    if (count == 0)
        return;
    if (talk->count + (int64_t)count > talk->capacity) {
        talk->capacity = 2 * (talk->count + (int64_t)count);
        talk->ids = must(reallocarray(talk->ids, (size_t)talk->capacity, sizeof *ids));
    }
    memcpy(talk->ids + talk->count, ids, count * sizeof *ids);
    talk->count += (int64_t)count;
}

/* It has no checkpoints, because the adapter would save those without expecting a revision. */
kvk_llama_prompt prompt_front(const chat *talk, const kvk_llama_prompt *rendered, int64_t count)
{
    kvk_llama_prompt prompt = kvk_llama_prompt_init(talk->name, talk->ids, count);
    prompt.sinks = rendered->sinks;
    prompt.replace = true;
    return prompt;
}

kvk_status prompt_resume(chat *talk, const kvk_llama_prompt *rendered, const llama_token *more,
                         size_t count)
{
    bool follows = talk->decoded > 0 && talk->decoded < rendered->count &&
                   memcmp(talk->ids, rendered->ids, (size_t)talk->decoded * sizeof *more) == 0;
    talk->count = 0;
    prompt_extend(talk, rendered->ids, (size_t)rendered->count);
    prompt_extend(talk, more, count);
    talk->resumed.passed_over = NULL;
    if (follows && count == 0)
        return KVK_OK;
    double start = chat_clock();
    const kvk_llama_reuse *reused = NULL;
    kvk_llama_prompt prompt = prompt_front(talk, rendered, talk->count);
    talk->decoded = 0;
    TRY(chat_explain(talk, kvk_llama_resume(talk->engine->adapter, 0, &prompt, &reused)));
    talk->decoded = reused->tokens;
    bool passed_over = reused->reason == KVK_UNSOUND ||
                       (reused->reason == KVK_OTHER_MODEL && talk->has_cache && !talk->other_model);
    talk->resumed =
        (resumption){reused->tokens, chat_clock() - start, passed_over ? reused->why : NULL};
    return KVK_OK;
}
