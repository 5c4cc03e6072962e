/* Taking space from a session, for the budget, the margin and kvk_gc(). */
#ifndef KVK_SESSION_SPACE_EVICT_H
#define KVK_SESSION_SPACE_EVICT_H

#include "session/space/victims.h"

/* The sessions that were deleted, in order. Start from zeros. */
typedef struct drop_log {
    struct drop *first, *last;
    int64_t count;
} drop_log;

/* Tells of them, and empties the log. */
void drops_report(drop_log *log, const kvk_drops *to);

/* The evictions of one transaction. Start with the rest as zeros. */
typedef struct eviction {
    spared kept; /* if there is an origin, its id follows these */
    arena *memory;
    drop_log *log;
    uint64_t origin; /* a session that the change branches off, after so many tokens; or 0 */
    int64_t origin_tokens;
    bool origin_stays_whole; /* the change could not find it again if it were shortened */
    bool rehearsal;          /* it will not be committed */
    victims *search;
    uint64_t shortened; /* the session that was shortened last, and by how many tokens in vain */
    int64_t shortened_by;
} eviction;

kvk_status eviction_next(txn *in, eviction *work, bool named_too, victim *found);

/* Frees about so many bytes from the end of an unnamed session, or else deletes the session. */
kvk_status evict(txn *in, eviction *work, const victim *chosen, uint64_t bytes);

#endif
