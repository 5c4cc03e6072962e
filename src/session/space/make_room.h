/* The room that a transaction's plans need. Both calls evict within that transaction, and say how
 * many of the last tokens of a yielding plan there is no room for. After KVK_NO_SPACE, that is 0 if
 * leaving tokens out would not help. */
#ifndef KVK_SESSION_SPACE_MAKE_ROOM_H
#define KVK_SESSION_SPACE_MAKE_ROOM_H

#include "session/space/evict.h"
#include "session/write/plan.h"

/* Before they are applied. It does nothing for a small change. */
kvk_status make_room_before(txn *in, const update_plan *plans, size_t count, drop_log *log,
                            int64_t *left_out);

kvk_status make_room_after(txn *in, const update_plan *plans, size_t count, drop_log *log,
                           int64_t *left_out);

#endif
