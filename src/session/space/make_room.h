/* The room that a transaction's plans need. Each call evicts within the transaction. `left_out` is
 * how many of the last tokens of a yielding plan there is no room for. After KVK_NO_SPACE, that is
 * 0 if leaving tokens out would not help. */
#ifndef KVK_SESSION_SPACE_MAKE_ROOM_H
#define KVK_SESSION_SPACE_MAKE_ROOM_H

#include "session/space/evict.h"
#include "session/write/plan.h"

/* What is known of plans that cannot yield. Nothing is evicted for them until it is sure to help.
 */
typedef enum room_fit {
    FIT_UNKNOWN,
    FIT_SURE,
    FIT_DOUBTFUL /* they lack so little that only applying them can tell */
} room_fit;

/* Before they are applied. It does nothing for a small change. A call that changes `fit` was a
 * rehearsal, whose evictions must not be committed. */
kvk_status make_room_before(txn *in, const update_plan *plans, size_t count, drop_log *log,
                            int64_t *left_out, room_fit *fit);

/* When `done` bytes of their rows are staged, since others may have taken the room meanwhile. */
kvk_status make_room_during(txn *in, const update_plan *plans, size_t count, drop_log *log,
                            uint64_t done);

kvk_status make_room_after(txn *in, const update_plan *plans, size_t count, drop_log *log,
                           int64_t *left_out);

#endif
