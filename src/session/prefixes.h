/* What a session offers for reuse, and keeping the prefix index in step with that. */
#ifndef KVK_SESSION_PREFIXES_H
#define KVK_SESSION_PREFIXES_H

#include "storage/index/header.h"
#include "storage/index/trie.h"

/* A token's word is its id, mixed with its span if it is in one. Two sequences with equal words
 * are only likely to be equal. */
void words_mix_span(uint32_t *words, kvk_range positions, const kvk_span *span);

/* Other prompts may reuse no position of a session past this. */
int64_t prefixes_reach(const stored_session *session);

/* Brings the terminals of a session, with its checkpoints loaded, up to date. Its tokens before
 * `unchanged` are as they were. The checkpoints' are looked at only with `checkpoints_too`. */
kvk_status prefixes_update(txn *in, const stored_session *session, int64_t unchanged,
                           bool checkpoints_too);

/* Checks them, and adds their number to *terminals. */
kvk_status prefixes_check(txn *in, const stored_session *session, uint64_t *terminals);

#endif
