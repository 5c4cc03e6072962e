/* Comparing a prompt with a session's history. */
#ifndef KVK_SESSION_REUSE_AGREE_H
#define KVK_SESSION_REUSE_AGREE_H

#include "storage/index/header.h"

/* Lowers *position to where the ids and spans of the two are first not known to be equal. Tokens
 * that the session has evicted agree only all together, by their digest. */
kvk_status agree_up_to(txn *in, const stored_session *session, const kvk_prompt *prompt,
                       int64_t *position);

#endif
