/* Taking, restoring and dropping checkpoints. Each changes the session's list in memory, and
 * checkpoints_put() stores that. */
#ifndef KVK_SESSION_CHECKPOINT_H
#define KVK_SESSION_CHECKPOINT_H

#include "storage/index/header.h"

/* Adds an empty checkpoint, in place of any at that position, and gives its owner's id. A NULL
 * label keeps the one that was there. */
kvk_status checkpoint_open(txn *in, stored_session *session, int64_t position, const char *label,
                           arena *memory, uint64_t *owner);

/* Adds one to `session` that shares the windows and the state of `as_it_was`, at its position. */
kvk_status checkpoint_take(txn *in, stored_session *session, const stored_session *as_it_was,
                           const char *label, arena *memory);

/* Deletes the records of a checkpoint. */
kvk_status checkpoint_erase(txn *in, uint64_t owner);

kvk_status checkpoint_drop(txn *in, stored_session *session, size_t index);

/* Drops those whose last token is not in `kept`. */
kvk_status checkpoints_forget(txn *in, stored_session *session, const kvk_ranges *kept);

/* Drops those that are past the session's limit. */
kvk_status checkpoints_thin(txn *in, stored_session *session);

#endif
