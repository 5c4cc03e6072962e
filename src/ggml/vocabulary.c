#include "ggml/vocabulary.h"

/* Either the tokens or their types may come first. */
static kvk_status take_list(kvg_cursor *cursor, uint32_t type, arena *memory,
                            kvg_vocabulary *vocabulary, uint32_t *item_type)
{
    uint64_t count = 0;
    if (type != KVG_ARRAY)
        return FAIL(KVK_INVALID, "it is not an array");
    TRY(kvg_take(cursor, item_type, sizeof *item_type));
    TRY(kvg_take(cursor, &count, sizeof count));
    if (count > KVG_MAX_TOKENS)
        return FAIL(KVK_LIMIT, "it is past the limit of %d tokens", KVG_MAX_TOKENS);
    if (vocabulary->tokens && count != vocabulary->count)
        return FAIL(KVK_INVALID, "the tokens and their types differ in number");
    if (!vocabulary->tokens)
        ALLOC(memory, vocabulary->tokens, count);
    vocabulary->count = count;
    return KVK_OK;
}

static kvk_status take_token(kvg_cursor *cursor, arena *memory, kvg_token *token)
{
    uint64_t size = 0;
    TRY(kvg_take(cursor, &size, sizeof size));
    if (size > sizeof cursor->buffer)
        return FAIL(KVK_LIMIT, "a token is past the limit of %zu bytes", sizeof cursor->buffer);
    ALLOC(memory, token->text, size + 1);
    token->size = (uint32_t)size;
    return kvg_take(cursor, token->text, size);
}

static kvk_status read_value(kvg_cursor *cursor, const char *key, uint32_t type, arena *memory,
                             kvg_vocabulary *vocabulary)
{
    if (strcmp(key, "tokenizer.ggml.model") == 0 && type == KVG_STRING)
        return kvg_take_text(cursor, vocabulary->family, sizeof vocabulary->family);
    bool texts = strcmp(key, "tokenizer.ggml.tokens") == 0;
    if (!texts && strcmp(key, "tokenizer.ggml.token_type") != 0)
        return kvg_skip_value(cursor, type);
    TRY(take_list(cursor, type, memory, vocabulary, &type));
    if (texts && type != KVG_STRING)
        return FAIL(KVK_INVALID, "the tokens are not strings");
    for (size_t i = 0; i < vocabulary->count; i++)
        TRY(texts ? take_token(cursor, memory, &vocabulary->tokens[i])
                  : kvg_take_number(cursor, type, &vocabulary->tokens[i].type));
    return KVK_OK;
}

kvk_status kvg_vocabulary_read(kvg_cursor *cursor, arena *memory, kvg_vocabulary *vocabulary)
{
    uint64_t tensor_count = 0, key_count = 0;
    *vocabulary = (kvg_vocabulary){0};
    TRY(kvg_take_start(cursor, &tensor_count, &key_count));
    for (uint64_t i = 0; i < key_count; i++) {
        char key[128];
        uint32_t type = 0;
        TRY(kvg_take_text(cursor, key, sizeof key));
        TRY(kvg_take(cursor, &type, sizeof type));
        kvk_status status = read_value(cursor, key, type, memory, vocabulary);
        if (status != KVK_OK)
            return FAIL(status, "at the key \"%s\": %s", key, kvk_error());
    }
    if (vocabulary->count == 0 || !vocabulary->tokens[0].text)
        return FAIL(KVK_INVALID,
                    "it has no tokens; name the language model's own file, or its first part");
    return KVK_OK;
}
