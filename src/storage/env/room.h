/* How much of its disk a store may take. session/space/ chooses what to delete to stay so. */
#ifndef KVK_STORAGE_ENV_ROOM_H
#define KVK_STORAGE_ENV_ROOM_H

#include "core/error.h"

struct txn;

/* What the writer remembers between transactions. Start from zeros. */
typedef struct room_state {
    uint64_t checked_at;
} room_state;

/* About how many bytes of records must be deleted. Ask again after each deletion. */
typedef struct shortage {
    uint64_t budget; /* for the live bytes, and the pages that hold them, to be within the budget */
    uint64_t margin; /* for the disk to keep its margin, once the free pages are given back */
} shortage;

/* What is lacking as a write transaction now stands, if `incoming` more bytes of records follow. */
kvk_status room_shortage(struct txn *in, uint64_t incoming, shortage *lacking);

/* Whether so many bytes are too many to write before what they displace is deleted. */
bool room_is_needed_first(const struct txn *in, uint64_t incoming);

/* Says why a shortage that deleting could not end is KVK_NO_SPACE. */
kvk_status room_fail(struct txn *in, uint64_t incoming, shortage lacking);

/* Fails, and names the holder, if a snapshot keeps so much from reuse that `incoming` bytes would
 * not fit, whatever is deleted. */
kvk_status room_check_snapshots(struct txn *in, uint64_t incoming);

#endif
