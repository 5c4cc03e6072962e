/* What a kvk_base keeps out of sight. */
#ifndef KVK_SESSION_REUSE_BASE_H
#define KVK_SESSION_REUSE_BASE_H

#include "storage/index/header.h"

enum {
    BASE_ID,
    BASE_EPOCH,
    BASE_INEXACT, /* 0 if it is exact; otherwise 1 more than the length of its exact front */
    BASE_FLAGS
};

/* The bits above these hold a hash of its tokens. */
enum {
    BASE_SAVED = 1,      /* it comes from a save, not from a match */
    BASE_MET_DAMAGE = 2, /* the next save is to withdraw what its match passed over */
    BASE_WARY = 4,       /* what the store has beyond it is not to be trusted */
    BASE_FINITE = 8,     /* rows that are not finite count as damaged */
    BASE_WHOLE = 16,     /* the hash covers all its tokens, and not just the newest */
    BASE_USES = 32,      /* it has enough of its session to count as a use of that */
    BASE_LASTING = BASE_WARY | BASE_FINITE /* these pass from one save to the next */
};

kvk_base base_of(const stored_session *session, const char *name);

/* Ties a base to the prompt's tokens before it. A save of a few tokens cannot afford `whole`. */
void base_sign(kvk_base *base, const kvk_prompt *prompt, bool whole);

/* KVK_INVALID if the prompt does not begin with the tokens that the base was signed with. */
kvk_status base_check(const kvk_base *base, const kvk_prompt *prompt);

#endif
