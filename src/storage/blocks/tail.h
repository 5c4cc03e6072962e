/* A lane's tail: the private block that takes small appends.
 *
 * Rows too small to fill pages on their own gather in an open record, which is rewritten until
 * they do. It lies beside the session's header, so such a step touches the same few pages however
 * long the session is. It always ends where the tail does. */
#ifndef KVK_STORAGE_BLOCKS_TAIL_H
#define KVK_STORAGE_BLOCKS_TAIL_H

#include "storage/blocks/run.h"
#include "storage/index/header.h"

/* Adds a run to the lane's tail, which ends where the run begins, or starts a new tail. */
kvk_status tail_append(txn *in, const stored_session *to, const row_run *added);

/* Turns the lane's tail, which ends at `end`, into an ordinary block, if there is one. */
kvk_status tail_close(txn *in, uint64_t owner, uint8_t lane_number, int64_t end);

#endif
