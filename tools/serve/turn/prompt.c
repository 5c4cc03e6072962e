#include "serve/turn/prompt.h"

#include "common/memory.h"
#include "serve/turn/chat_form.h"

#include <stdlib.h>
#include <string.h>

static ids ids_from(const json_t *list)
{
    size_t count = json_array_size(list);
    int32_t *at = must(malloc((count + 1) * sizeof *at));
    for (size_t i = 0; i < count; i++) {
        double id = json_number_value(json_array_get(list, i));
        at[i] = id >= 0 && id <= INT32_MAX ? (int32_t)id : -1;
    }
    return (ids){at, (int64_t)count};
}

static kvk_status tokenize(const model *served, const caller *who, json_t *content, ids *prompt)
{
    size_t numbers = 0;
    while (json_is_number(json_array_get(content, numbers)))
        numbers++;
    if (numbers > 0 && numbers == json_array_size(content)) {
        *prompt = ids_from(content);
        return KVK_OK;
    }
    if (!json_is_string(content) && !json_is_array(content))
        return FAIL(KVK_INVALID, "its prompt is neither text nor ids");
    json_t *answer = NULL;
    TRY(model_call(served, who, "/tokenize",
                   json_pack("{sOsb}", "content", content, "add_special", true), &answer));
    *prompt = ids_from(json_object_get(answer, "tokens"));
    json_decref(answer);
    return KVK_OK;
}

/* It takes over `chat`. */
static kvk_status render(const model *served, const caller *who, json_t *chat, ids *prompt)
{
    json_t *answer = NULL;
    TRY(model_call(served, who, "/apply-template", chat, &answer));
    json_t *text = json_object_get(answer, "prompt");
    const char *all = json_string_value(text);
    const char *media =
        all ? memmem(all, json_string_length(text), MEDIA_MARK, strlen(MEDIA_MARK)) : NULL;
    json_t *before = media ? json_stringn(all, (size_t)(media - all)) : json_incref(text);
    kvk_status status = tokenize(served, who, before, prompt);
    /* The server joins media to text with other separators than text to text. */
    if (status == KVK_OK && media)
        prompt->count = prompt->count > 2 ? prompt->count - 2 : 0;
    json_decref(before);
    json_decref(answer);
    return status;
}

kvk_status prompt_predict(const model *served, const caller *who, const request *read, ids *prompt)
{
    *prompt = (ids){0};
    if (read->route == ROUTE_TEXT)
        return tokenize(served, who, request_prompt(read), prompt);
    return render(served, who, json_copy(read->body), prompt);
}

/* How much of the prompt stays if the chat keeps `count` messages, and then gets an answer or a
 * question that it has not seen. With neither, it gets no opening of an answer. */
static int64_t stays(const model *served, const caller *who, const request *read, ids prompt,
                     size_t count, bool answer, bool question)
{
    json_t *chat = json_copy(read->body), *messages = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(messages, json_array_get(json_object_get(chat, "messages"), i));
    if (answer)
        json_array_append_new(messages, json_pack("{ssss}", "role", "assistant", "content", "~"));
    if (question)
        json_array_append_new(messages, json_pack("{ssss}", "role", "user", "content", "~"));
    else
        json_object_set_new(chat, "add_generation_prompt", json_false());
    json_object_set_new(chat, "messages", messages);
    json_object_del(chat, "continue_final_message");
    ids probe = {0};
    int64_t common = render(served, who, chat, &probe) == KVK_OK ? ids_common(probe, prompt) : 0;
    free(probe.at);
    return common;
}

typedef struct boundary {
    int64_t at;
    int64_t worth; /* each costs a save, so it must spare one part in this many of the prompt */
} boundary;

enum {
    LIKELY = 512,
    POSSIBLE = 128
};

static int earlier_first(const void *a, const void *b)
{
    int64_t first = ((const boundary *)a)->at, second = ((const boundary *)b)->at;
    return (first > second) - (first < second);
}

static size_t chat_boundaries(const model *served, const caller *who, const request *read,
                              ids prompt, int64_t held, boundary *found)
{
    const json_t *messages = json_object_get(read->body, "messages");
    size_t count = json_array_size(messages), first_user = 0, n = 0;
    const json_t *last = json_array_get(messages, count - 1);
    while (first_user < count && !member_is(json_array_get(messages, first_user), "role", "user"))
        first_user++;
    /* Another conversation under the same system prompt and tools. */
    found[n++] = (boundary){stays(served, who, read, prompt, first_user, false, true), LIKELY};
    /* The next question, for which a template may drop thinking or rewrite a whole tool loop. */
    bool open = member_is(last, "role", "assistant");
    found[n++] = (boundary){stays(served, who, read, prompt, count, !open, true), LIKELY};
    if (member_is(last, "role", "tool")) /* The loop's next step. */
        found[n++] = (boundary){stays(served, who, read, prompt, count, false, false), LIKELY};
    else if (!open && count > first_user + 1 && prompt.count - held > prompt.count / POSSIBLE)
        /* An edit of the last question. */
        found[n++] = (boundary){stays(served, who, read, prompt, count - 1, false, true), POSSIBLE};
    return n;
}

size_t prompt_boundaries(const model *served, const caller *who, const request *read, ids prompt,
                         int64_t held, int64_t diverged, int64_t stops[MOST_BOUNDARIES])
{
    /* The server must compute the last token, so a repeat of the prompt resumes before it. */
    int64_t end = prompt.count - 1;
    boundary found[MOST_BOUNDARIES] = {{diverged, POSSIBLE}};
    size_t n = 1, count = 0;
    if (end - held <= prompt.count / LIKELY)
        return 0;
    if (read->route != ROUTE_TEXT)
        n += chat_boundaries(served, who, read, prompt, held, found + n);
    found[n++] = (boundary){end, read->route == ROUTE_TEXT ? LIKELY : POSSIBLE};
    qsort(found, n, sizeof *found, earlier_first);
    for (size_t i = 0; i < n; i++) {
        int64_t at = found[i].at < end ? found[i].at : end;
        int64_t least = prompt.count / found[i].worth + (found[i].worth == POSSIBLE ? 16 : 0);
        if (at - held > least)
            held = stops[count++] = at;
    }
    return count;
}
