/* The tokenizer.json of Hugging Face's tokenizers. */
#include "common/vocabulary.h"

#include "common/command.h"
#include "common/memory.h"
#include "ggml/vocabulary.h"

#include <jansson.h>
#include <stdlib.h>

#define NEITHER "it is neither a GGUF file nor a tokenizer.json"

enum {
    MAX_BYTES = 256 << 20
};

/* Jansson takes no key with U+0000, which some vocabularies have. A noncharacter stands in. */
static const char ZERO_ESCAPE[] = "\\u0000", STAND_IN_ESCAPE[] = "\\ufdd0";
static const char STAND_IN[] = "\xef\xb7\x90";
static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

static void replace_zeros(char *text)
{
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strncmp(at, ZERO_ESCAPE, strlen(ZERO_ESCAPE)) == 0)
            memcpy(at, STAND_IN_ESCAPE, sizeof STAND_IN_ESCAPE - 1);
}

static kvk_status parse(const kvf_input *input, char *text, json_t **root)
{
    TRY(kvf_input_read(input, 0, text, input->size));
    size_t start = strlen(BYTE_ORDER_MARK);
    start = strncmp(text, BYTE_ORDER_MARK, start) == 0 ? start : 0;
    if (text[start + strspn(text + start, " \t\r\n")] != '{')
        return FAIL(KVK_INVALID, NEITHER " in UTF-8; " OTHER_TOKENIZERS);
    replace_zeros(text);
    json_error_t error;
    *root = json_loadb(text + start, input->size - start, 0, &error);
    return *root ? KVK_OK
                 : FAIL(KVK_INVALID, "it is not valid JSON at line %d, column %d: %s", error.line,
                        error.column, error.text);
}

/* NULL unless the field is a string with something in it. */
static const char *mark_of(const json_t *object, const char *key)
{
    const char *mark = json_string_value(json_object_get(object, key));
    return mark && *mark ? mark : NULL;
}

static bool has(const json_t *object, const char *key, const char *value)
{
    return mark_of(object, key) && strcmp(mark_of(object, key), value) == 0;
}

/* A decoder, or a pre-tokenizer. False if it is of no known kind. */
static bool take_step(spelling *rules, const json_t *step)
{
    const char *replaced = mark_of(json_object_get(step, "pattern"), "String");
    if (has(step, "type", "ByteLevel"))
        rules->byte_level = true;
    else if (has(step, "type", "ByteFallback"))
        rules->byte_tokens = true;
    else if (has(step, "type", "Metaspace"))
        rules->space = mark_of(step, "replacement");
    else if (has(step, "type", "Replace"))
        rules->space = replaced && has(step, "content", " ") ? replaced : rules->space;
    else if (has(step, "type", "WordPiece"))
        rules->continues = mark_of(step, "prefix");
    else if (has(step, "type", "BPEDecoder"))
        rules->word_end = mark_of(step, "suffix");
    else /* These join tokens, and trim the ends of a whole text. */
        return has(step, "type", "Fuse") || has(step, "type", "Strip");
    return true;
}

/* If there is no decoder, the pre-tokenizer tells what marks it made. */
static kvk_status find_spelling(const json_t *root, const json_t *model, spelling *rules)
{
    *rules = (spelling){.byte_tokens = json_is_true(json_object_get(model, "byte_fallback")),
                        .continues = mark_of(model, "continuing_subword_prefix"),
                        .word_end = mark_of(model, "end_of_word_suffix"),
                        .zero = STAND_IN};
    bool decodes = json_is_object(json_object_get(root, "decoder"));
    const json_t *whole = json_object_get(root, decodes ? "decoder" : "pre_tokenizer");
    const json_t *steps = json_object_get(whole, decodes ? "decoders" : "pretokenizers");
    for (size_t i = 0; i < (steps ? json_array_size(steps) : 1); i++) {
        const json_t *step = steps ? json_array_get(steps, i) : whole;
        if (!take_step(rules, step) && decodes)
            return FAIL(KVK_UNSUPPORTED,
                        "kvkeep does not know its decoder's type, \"%.80s\"; name a GGUF file",
                        mark_of(step, "type") ? mark_of(step, "type") : "");
    }
    bool has_spaces = rules->byte_level || rules->space || rules->word_end;
    rules->words = rules->continues || (has(model, "type", "WordLevel") && !decodes && !has_spaces);
    return KVK_OK;
}

/* Without `rules`, this only makes the count large enough. */
static kvk_status take_token(vocabulary *words, const spelling *rules, token_kind kind,
                             const char *token, json_int_t id)
{
    if (!token)
        return FAIL(KVK_INVALID, "it is damaged: token %lld is not a string", id);
    if (id < 0 || id >= KVG_MAX_TOKENS)
        return FAIL(KVK_INVALID, "the id of \"%.80s\" is not a whole number from 0 to %d", token,
                    KVG_MAX_TOKENS - 1);
    if (rules)
        words->tokens[id] =
            spelling_undo(rules, kind, (token_bytes){token, strlen(token)}, &words->memory);
    else if ((size_t)id >= words->count)
        words->count = (size_t)id + 1;
    return KVK_OK;
}

static json_int_t id_of(const json_t *number)
{
    return json_is_integer(number) ? json_integer_value(number) : -1;
}

/* Unigram lists [token, score] by id, and the other models map tokens to ids. */
static kvk_status take_tokens(vocabulary *words, const spelling *rules, json_t *learnt,
                              const json_t *added)
{
    for (size_t i = 0; i < json_array_size(learnt); i++)
        TRY(take_token(words, rules, TOKEN_LEARNT,
                       json_string_value(json_array_get(json_array_get(learnt, i), 0)),
                       (json_int_t)i));
    for (void *at = json_object_iter(learnt); at; at = json_object_iter_next(learnt, at))
        TRY(take_token(words, rules, TOKEN_LEARNT, json_object_iter_key(at),
                       id_of(json_object_iter_value(at))));
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        bool special = json_is_true(json_object_get(token, "special"));
        TRY(take_token(words, rules, special ? TOKEN_SPECIAL : TOKEN_ADDED,
                       json_string_value(json_object_get(token, "content")),
                       id_of(json_object_get(token, "id"))));
    }
    return KVK_OK;
}

static kvk_status take_vocabulary(const json_t *root, vocabulary *words)
{
    const json_t *model = json_object_get(root, "model");
    const json_t *added = json_object_get(root, "added_tokens");
    json_t *learnt = json_object_get(model, "vocab");
    if (!json_is_array(learnt) && !json_is_object(learnt))
        return FAIL(KVK_INVALID, NEITHER ", which has \"vocab\" in \"model\"; " OTHER_TOKENIZERS);
    spelling rules;
    TRY(find_spelling(root, model, &rules));
    TRY(take_tokens(words, NULL, learnt, added));
    ALLOC(&words->memory, words->tokens, words->count);
    return take_tokens(words, &rules, learnt, added);
}

kvk_status vocabulary_read_json(const kvf_input *input, vocabulary *words)
{
    if (input->size > MAX_BYTES)
        return FAIL(KVK_INVALID, NEITHER " of up to 256 MiB; " OTHER_TOKENIZERS);
    char *text = must(calloc(input->size + 1, 1));
    json_t *root = NULL;
    kvk_status status = parse(input, text, &root);
    free(text);
    if (status == KVK_OK)
        status = take_vocabulary(root, words);
    json_decref(root);
    return status;
}
