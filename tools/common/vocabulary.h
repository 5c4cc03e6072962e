/* The bytes that each token id stands for, from a GGUF file or a tokenizer.json. */
#ifndef TOOL_COMMON_VOCABULARY_H
#define TOOL_COMMON_VOCABULARY_H

#include "base/arena.h"
#include "base/input.h"
#include "common/spelling.h"

#define TOKENIZER_FLAG(target)                                                                     \
    {                                                                                              \
        "tokenizer", "FILE", parse_text, (target),                                                 \
            "show text, from a GGUF file, tokenizer.json or folder"                                \
    }

#define OTHER_TOKENIZERS                                                                           \
    "name a GGUF file, or the tokenizer.json that transformers' save_pretrained() writes"

typedef struct vocabulary {
    arena memory;
    token_bytes *tokens; /* by id; `data` is NULL for an id that has no token */
    size_t count;
} vocabulary;

/* `path` is either kind of file, or a folder with one. If it is NULL, so is the result. Close it
 * after a failure too. */
kvk_status vocabulary_open(const char *path, vocabulary **opened);
void vocabulary_close(vocabulary *words);

/* The part that reads a tokenizer.json. */
kvk_status vocabulary_read_json(const kvf_input *input, vocabulary *words);

#endif
