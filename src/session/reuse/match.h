/* Finding the longest state that a prompt can start from. */
#ifndef KVK_SESSION_REUSE_MATCH_H
#define KVK_SESSION_REUSE_MATCH_H

#include "storage/index/header.h"

typedef struct match {
    int64_t position;       /* 0 if nothing can be reused */
    stored_session session; /* as it is now, with its checkpoints loaded */
    const char *name;
    kvk_reason reason;
    const char *why;
    int64_t agreed; /* if the reason is KVK_CANNOT_GO_BACK */
} match;

/* The sessions that a search is to pass over. Once it is full, a search finds nothing, which
 * bounds what a damaged store can cost. */
typedef struct rejections {
    struct rejection {
        uint64_t session; /* 0 for the index itself */
        int64_t position; /* that it would have offered */
        kvk_status cause;
        const char *why;
    } at[KVK_MAX_CANDIDATES];
    size_t count;
} rejections;

/* Checks a caller's prompt, and fills in its defaults. */
kvk_status prompt_take(const kvk_prompt *given, kvk_prompt *prompt);

/* The position, or the start of the span that it lies inside. */
int64_t outside_spans(const kvk_prompt *prompt, int64_t position);

/* Whether a match is of the public session, and so of another scope than the prompt. */
static inline bool match_is_public(const match *found, const kvk_prompt *prompt)
{
    return prompt->public_session && found->session.shape.scope[0] == '\0';
}

/* Adds a candidate, with the thread's message, if `cause` is a fault of the candidate's. Any other
 * failure is returned. */
kvk_status match_reject(rejections *passed, const match *candidate, kvk_status cause,
                        arena *memory);

bool rejections_have(const rejections *passed, kvk_status cause);

/* Sets the name from the session's id, unless there is no such session. */
kvk_status match_name(txn *in, arena *memory, match *found);

/* The best position up to `limit`, which is in no span, that the index offers. It reads no rows,
 * but rejects the sessions that it finds damaged otherwise. */
kvk_status match_in_scope(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                          arena *memory, match *found);

/* The same for any limit, or a position of the prompt's public session, if that is longer. */
kvk_status match_any(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                     arena *memory, match *found);

/* The same, or a position of the prompt's own session, if that is no shorter. */
kvk_status match_best(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                      arena *memory, match *found);

#endif
