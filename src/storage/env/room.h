/* How much of its disk a store may take. session/space/ chooses what to delete to stay so. */
#ifndef KVK_STORAGE_ENV_ROOM_H
#define KVK_STORAGE_ENV_ROOM_H

#include "core/error.h"

#include <stdatomic.h>

struct txn;

/* What the writer remembers between transactions. Start from zeros. */
typedef struct room_state {
    /* So much can be written without a look at the disk, while the other four still hold. */
    uint64_t allowance;
    uint64_t commit, budget, margin;
    int64_t until;
    uint64_t stuck;               /* free bytes that the file system did not take back */
    atomic_uint_fast64_t stalled; /* the commit of a snapshot that was waited for in vain */
} room_state;

/* What the attempts at one change hand on to each other. Start from zeros. */
typedef struct room_attempts {
    enum {
        ROOM_ENOUGH,
        ROOM_AFTER_HOLES,    /* data.mdb should shrink to `target` */
        ROOM_AFTER_SNAPSHOTS /* and before that, the snapshots that are open should end */
    } wanted;
    uint64_t target;
    uint64_t commit; /* the latest, when that was found */
    bool shrunk, waited;
    bool disk_was_full;
} room_attempts;

/* What one transaction has found. Start from zeros. */
typedef struct room_view {
    uint64_t live_before, written_before, staged_before;
    bool calm, looked, short_of_margin;
    uint64_t file, available, margin; /* bytes of the disk */
    uint64_t in_use;                  /* of pages, as it commits */
} room_view;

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

/* The bytes of records that a write transaction has written. */
uint64_t room_written_bytes(const struct txn *in);

/* The margin that is in force. */
uint64_t room_margin(const struct txn *in);

/* The rest is for txn_write(). These three bracket a transaction. Each of the last two may want
 * something done, in the transaction's `attempts`: a failure before the commit, so that it can be
 * tried again, or after it, to bring the file within its bounds. */
void room_begin(struct txn *in);
kvk_status room_before_commit(struct txn *in);
void room_after_commit(struct txn *in);

/* Does what is wanted, outside any transaction. */
kvk_status room_provide(const kvk_store *store, room_attempts *attempts);

#endif
