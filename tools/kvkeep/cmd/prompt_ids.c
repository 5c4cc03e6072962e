#include "kvkeep/cmd/prompt_ids.h"

#include "common/command.h"
#include "common/lines.h"
#include "common/memory.h"

#include <jansson.h>
#include <stdlib.h>

static const char EXPECTED[] = "expected one JSON array of token ids, such as [1, 15043, 29892], "
                               "or an object with one as \"input_ids\", \"ids\" or \"tokens\"";
static const char MASK[] = "attention_mask";

/* Before parsing, since jansson takes many times the text's size for what it builds. There is room
 * for an object for each token, or for a few lists beside the ids. */
static kvk_status check_size(const lines *input)
{
    size_t commas = 0;
    size_t openings = 0;
    for (size_t i = 0; i < input->length; i++) {
        commas += input->text[i] == ',';
        openings += input->text[i] == '[' || input->text[i] == '{';
    }
    if (openings > KVK_MAX_MATCH || commas > (size_t)4 * KVK_MAX_MATCH)
        return kvk_fail(KVK_LIMIT, "it has far more than the limit of %d token ids", KVK_MAX_MATCH);
    return KVK_OK;
}

/* A token is a number, or an object with its "id" and its text. */
static const json_t *id_of(const json_t *token)
{
    return json_is_object(token) ? json_object_get(token, "id") : token;
}

/* Takes the only prompt out of a batch. */
static kvk_status unbatch(const json_t **list)
{
    const json_t *first = json_array_get(*list, 0);
    if (!json_is_array(first) && (!json_is_object(first) || id_of(first)))
        return KVK_OK;
    if (json_array_size(*list) > 1)
        return kvk_fail(KVK_INVALID, "it is a batch of %zu prompts; give one at a time",
                        json_array_size(*list));
    *list = first;
    return KVK_OK;
}

/* Beside "ids", the tokenizers library gives the tokens' text as "tokens". */
static kvk_status find_ids(const json_t *object, const json_t **found)
{
    static const char *const keys[] = {"input_ids", "ids", "token_ids", "prompt_token_ids",
                                       "tokens"};
    const char *chosen = NULL;
    for (size_t i = 0; i < COUNT(keys); i++) {
        const json_t *list = json_object_get(object, keys[i]);
        if (!json_is_array(list))
            continue;
        TRY(unbatch(&list));
        if (chosen && !json_is_string(json_array_get(list, 0)) && !json_equal(list, *found))
            return kvk_fail(KVK_INVALID, "its \"%s\" and \"%s\" differ; give only one of them",
                            chosen, keys[i]);
        if (!chosen) {
            chosen = keys[i];
            *found = list;
        }
    }
    return chosen ? KVK_OK : kvk_fail(KVK_INVALID, "%s", EXPECTED);
}

/* What the padding at either end leaves of `count` tokens. */
static kvk_status read_mask(const json_t *mask, size_t count, size_t *begin, size_t *end)
{
    TRY(unbatch(&mask));
    if (!json_is_array(mask) || json_array_size(mask) != count)
        return kvk_fail(KVK_INVALID, "the %s must be an array as long as the %zu ids", MASK, count);
    *begin = *end = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(mask, i);
        double seen = json_is_number(item) ? json_number_value(item) : json_is_true(item);
        if ((seen != 0 && seen != 1) || (!json_is_number(item) && !json_is_boolean(item)))
            return kvk_fail(KVK_INVALID, "the %s is not 0 or 1 at position %zu", MASK, i);
        if (seen == 0)
            continue;
        if (*end > 0 && *end < i)
            return kvk_fail(KVK_INVALID,
                            "the %s hides position %zu, inside the prompt; only padding at the "
                            "ends can be left out",
                            MASK, *end);
        *begin = *end > 0 ? *begin : i;
        *end = i + 1;
    }
    return KVK_OK;
}

static kvk_status take_ids(const json_t *list, size_t begin, size_t end, id_list *ids)
{
    ids->count = end - begin;
    if (ids->count > KVK_MAX_MATCH)
        return kvk_fail(KVK_LIMIT, "it has more than the limit of %d token ids", KVK_MAX_MATCH);
    ids->at = must(calloc(ids->count + 1, sizeof *ids->at));
    for (size_t i = begin; i < end; i++) {
        const json_t *id = id_of(json_array_get(list, i));
        double number = json_number_value(id);
        if (!json_is_number(id) || kvk_encode(KVK_I32, &number, 1, &ids->at[i - begin]) != KVK_OK)
            return kvk_fail(KVK_INVALID,
                            "the id at position %zu is not a whole number that fits in 32 bits%s",
                            i, json_is_string(id) ? "; give the ids as numbers, not text" : "");
    }
    return KVK_OK;
}

static kvk_status take_prompt(const json_t *prompt, id_list *ids)
{
    TRY(unbatch(&prompt));
    const json_t *list = prompt, *mask = json_object_get(prompt, MASK);
    if (json_is_object(prompt))
        TRY(find_ids(prompt, &list));
    if (!json_is_array(list))
        return kvk_fail(KVK_INVALID, "%s", EXPECTED);
    size_t begin = 0, end = json_array_size(list);
    if (mask && !json_is_null(mask))
        TRY(read_mask(mask, end, &begin, &end));
    return take_ids(list, begin, end, ids);
}

static kvk_status blame(const lines *input, kvk_status status)
{
    return status == KVK_OK ? status : kvk_fail(status, "%s: %s", input->name, kvk_error());
}

static kvk_status parse(lines *input, id_list *ids)
{
    TRY(lines_read_all(input));
    if (strspn(input->text, " \t\r\n") == input->length)
        return kvk_fail(KVK_INVALID, "%s is empty; %s", input->name, EXPECTED);
    TRY(blame(input, check_size(input)));
    json_error_t error;
    size_t flags =
        JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    json_t *prompt = json_loadb(input->text, input->length, flags, &error);
    if (!prompt)
        return kvk_fail(KVK_INVALID, "%s line %d: bad JSON at column %d: %s; %s", input->name,
                        error.line, error.column, error.text, EXPECTED);
    kvk_status status = take_prompt(prompt, ids);
    json_decref(prompt);
    return blame(input, status);
}

kvk_status ids_read(const char *path, id_list *ids)
{
    lines input;
    *ids = (id_list){0};
    TRY(lines_open(&input, path));
    kvk_status status = parse(&input, ids);
    lines_close(&input);
    return status;
}
