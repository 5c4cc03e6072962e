#include "common/vocabulary.h"

#include "common/command.h"
#include "common/memory.h"
#include "ggml/vocabulary.h"

#include <stdlib.h>
#include <sys/stat.h>

static const char SPACE_MARK[] = "\xe2\x96\x81", SPACE_BYTE[] = "\xc4\xa0";

static size_t count_beginning(const kvg_vocabulary *file, const char *start)
{
    size_t count = 0;
    for (size_t id = 0; id < file->count; id++)
        count += strncmp(file->tokens[id].text, start, strlen(start)) == 0;
    return count;
}

/* Other families mark spaces as SentencePiece does, even WordPiece. So do a few of GPT-2's family,
 * which llama.cpp knows by a list of names that keeps growing. */
static spelling spelling_of(const kvg_vocabulary *file)
{
    if (strcmp(file->family, "rwkv") == 0)
        return (spelling){.backslashes = true};
    bool like_gpt2 = strcmp(file->family, "gpt2") == 0 || strcmp(file->family, "hybriddna") == 0 ||
                     strcmp(file->family, "whitespace") == 0;
    if (like_gpt2 && count_beginning(file, SPACE_BYTE) >= count_beginning(file, SPACE_MARK))
        return (spelling){.byte_level = true};
    return (spelling){.space = SPACE_MARK, .byte_tokens = true};
}

static token_kind kind_of(uint32_t type)
{
    if (type == KVG_UNKNOWN_TOKEN || type == KVG_CONTROL_TOKEN)
        return TOKEN_SPECIAL;
    return type == KVG_USER_TOKEN ? TOKEN_ADDED : TOKEN_LEARNT;
}

static kvk_status read_gguf(kvg_cursor *cursor, vocabulary *words)
{
    kvg_vocabulary file;
    TRY(kvg_vocabulary_read(cursor, &words->memory, &file));
    spelling rules = spelling_of(&file);
    ALLOC(&words->memory, words->tokens, file.count);
    words->count = file.count;
    for (size_t id = 0; id < file.count; id++) {
        const kvg_token *token = &file.tokens[id];
        words->tokens[id] = spelling_undo(&rules, kind_of(token->type),
                                          (token_bytes){token->text, token->size}, &words->memory);
    }
    return KVK_OK;
}

static kvk_status read_file(kvg_cursor *cursor, const char *path, vocabulary *words)
{
    char magic[4] = {0};
    TRY(kvf_input_open(&cursor->input, path));
    if (cursor->input.size >= sizeof magic)
        TRY(kvg_take(cursor, magic, sizeof magic));
    return memcmp(magic, "GGUF", sizeof magic) == 0 ? read_gguf(cursor, words)
                                                    : vocabulary_read_json(&cursor->input, words);
}

kvk_status vocabulary_open(const char *path, vocabulary **opened)
{
    *opened = path ? must(calloc(1, sizeof **opened)) : NULL;
    if (!path)
        return KVK_OK;
    struct stat about;
    bool folder = stat(path, &about) == 0 && S_ISDIR(about.st_mode);
    char *file = formatted("%s%s", path, folder ? "/tokenizer.json" : "");
    kvg_cursor cursor = {0};
    kvk_status status = read_file(&cursor, file, *opened);
    kvf_input_close(&cursor.input);
    if (status == KVK_NOT_FOUND && folder)
        kvk_fail(status, "%s has no tokenizer.json; " OTHER_TOKENIZERS, path);
    else if (status != KVK_OK)
        kvk_fail(status, "cannot read the tokenizer %s: %s", file, kvk_error());
    free(file);
    return status;
}

void vocabulary_close(vocabulary *words)
{
    if (words)
        arena_free(&words->memory);
    free(words);
}
