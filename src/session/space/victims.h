/* Choosing the session to evict next: the one that is least likely to be asked for again soon. */
#ifndef KVK_SESSION_SPACE_VICTIMS_H
#define KVK_SESSION_SPACE_VICTIMS_H

#include "session/use.h"

/* The ids of the sessions that a transaction writes or copies. */
typedef struct spared {
    const uint64_t *ids;
    size_t count;
} spared;

typedef struct candidate {
    use_place place; /* its id is 0 for none */
    double worth;
} candidate;

/* The search of one transaction. */
typedef struct victims {
    spared kept;
    uint64_t also_kept;
    outlook learnt;
    struct {
        bool known;
        candidate oldest, newest;
    } lists[LIST_COUNT];
} victims;

typedef struct victim {
    stored_session session; /* its header alone; its id is 0 if there is none */
    listing filed;
    double worth;
} victim;

kvk_status victims_begin(txn *in, spared kept, victims *search);

/* It gives the same one again until that is deleted. */
kvk_status victims_next(txn *in, victims *search, bool named_too, victim *found);

/* Reads the session at a place, if it may be evicted from there. Otherwise it files the session
 * where it belongs, and leaves an id of 0. */
kvk_status victim_at(txn *in, const use_place *place, victim *found);

#endif
