/* How vocabularies spell their tokens' bytes. */
#ifndef TOOL_COMMON_SPELLING_H
#define TOOL_COMMON_SPELLING_H

#include "base/arena.h"

/* They may hold zero bytes, and one follows them. */
typedef struct token_bytes {
    const char *data;
    size_t size;
} token_bytes;

/* A mark that is NULL is not in use, and none is empty. */
typedef struct spelling {
    bool byte_level;       /* each byte is a printable character, as in GPT-2 */
    bool byte_tokens;      /* <0x0A> is one byte */
    bool backslashes;      /* bytes are escaped as in Python, for RWKV */
    bool words;            /* a token begins a word, and so follows a space */
    const char *continues; /* unless it begins with this, as with WordPiece's ## */
    const char *space;     /* stands for a space anywhere, as SentencePiece's U+2581 does */
    const char *word_end;  /* stands for one at the end, as </w> does */
    const char *zero;      /* stands for a zero byte */
} spelling;

typedef enum token_kind {
    TOKEN_LEARNT,
    TOKEN_ADDED,  /* given as text, where only spaces may be spelled */
    TOKEN_SPECIAL /* a name, such as <|im_end|> */
} token_kind;

/* The bytes that a token stands for. */
token_bytes spelling_undo(const spelling *rules, token_kind kind, token_bytes token, arena *memory);

#endif
