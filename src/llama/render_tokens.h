/* Tokenises a rendered conversation, in which only the template may spell control tokens. */
#ifndef KVL_RENDER_TOKENS_H
#define KVL_RENDER_TOKENS_H

#include "kvkeep_llama.h"

/* What stands in `outline` for each byte of a message that is not white space. */
#define KVL_MASK '\x01'

typedef struct kvl_rendered {
    const char *text;
    const char *outline; /* the same, with the messages masked */
    size_t length;
    const size_t *marks; /* ascending offsets in the text */
    size_t mark_count;
} kvl_rendered;

typedef struct kvl_tokens {
    llama_token *ids; /* to be freed, also after a failure */
    size_t count, capacity;
} kvl_tokens;

/* `positions` gets, for each mark, how many tokens come wholly before it. */
kvk_status kvl_tokenise(const struct llama_vocab *vocab, const kvl_rendered *rendered,
                        kvl_tokens *tokens, int64_t *positions);

#endif
