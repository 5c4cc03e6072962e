/* Finding the longest state that a prompt can start from. */
#ifndef KVK_SESSION_MATCH_H
#define KVK_SESSION_MATCH_H

#include "storage/header.h"

typedef struct match {
    int64_t position;       /* 0 if nothing can be reused */
    stored_session session; /* as it is now, with its checkpoints loaded */
    const char *name;
    kvk_reason reason;
    const char *why;
} match;

/* Checks a caller's prompt, and fills in its defaults. */
kvk_status prompt_take(const kvk_prompt *given, kvk_prompt *prompt);

/* The best position up to `limit` that any session offers through the index. */
kvk_status match_any(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory, match *found);

/* The same, or a position of the prompt's own session, if that is no shorter. */
kvk_status match_best(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory,
                      match *found);

#endif
