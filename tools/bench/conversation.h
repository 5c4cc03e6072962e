/* Prompts that are resumed and saved as a server does, with one tensor and rows of zeros. */
#ifndef BENCH_CONVERSATION_H
#define BENCH_CONVERSATION_H

#include "support.h"

#define CONVERSATION_TOKENS 4096

typedef struct conversation {
    uint64_t number; /* decides its ids; two conversations differ from the first on */
    uint32_t token_bytes;
    int64_t tokens;
    const char *name; /* or NULL */
    uint32_t flags;   /* for its saves */
} conversation;

/* Resumes it, and saves the rest. */
kvk_change conversation_save(kvk_store *store, const conversation *of);

/* Returns the seconds of a resume, which must find all but the last token. */
double conversation_resume(kvk_store *store, const conversation *of);

/* Saves `count` conversations like `first`, with the numbers from its own on. */
void conversations_save(kvk_store *store, conversation first, size_t count);

#endif
