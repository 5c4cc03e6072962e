/* The tokens of a GGUF file, as it spells them. */
#ifndef KVG_VOCABULARY_H
#define KVG_VOCABULARY_H

#include "base/arena.h"
#include "ggml/cursor.h"

enum {
    KVG_MAX_TOKENS = 1 << 22
};

/* The values of tokenizer.ggml.token_type that are not spelled like other tokens. */
enum {
    KVG_UNKNOWN_TOKEN = 2,
    KVG_CONTROL_TOKEN = 3,
    KVG_USER_TOKEN = 4
};

typedef struct kvg_token {
    char *text; /* it may hold zero bytes, and one follows it */
    uint32_t size, type;
} kvg_token;

typedef struct kvg_vocabulary {
    char family[32]; /* tokenizer.ggml.model, such as "gpt2" or "llama" */
    kvg_token *tokens;
    size_t count;
} kvg_vocabulary;

/* The cursor's input is open. A failure does not name the file. */
kvk_status kvg_vocabulary_read(kvg_cursor *cursor, arena *memory, kvg_vocabulary *vocabulary);

#endif
