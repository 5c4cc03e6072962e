/* Finding the records that a read needs, without touching their pages. */
#ifndef KVK_SESSION_READ_WALK_H
#define KVK_SESSION_READ_WALK_H

#include "session/read/copy_out.h"
#include "storage/blocks/lane.h"

#define LOAD_RECORDS 64

/* A record, and where its rows go. */
typedef struct parcel {
    sighting seen;
    const slot *first; /* of those in it that are wanted */
    int64_t to_row;
} parcel;

/* A few MiB of one pass: what a thread takes at a time. */
typedef struct load {
    const pass *pass;
    size_t count;
    uint64_t bytes; /* of the records, whole */
    parcel at[LOAD_RECORDS];
} load;

/* Set the job and zero the rest. A copy goes on by itself. */
typedef struct walk {
    const copy_out *job;
    size_t pass;    /* every pass before this one has been handed out */
    size_t range;   /* the next of the pass's positions */
    kvk_range rest; /* of the range before that, from the entry on */
    int64_t to_row; /* of rest.begin */
    lane_place place;
    kvk_range piece; /* of `rest`, what the entry has */
    int64_t slot;    /* the first that is wanted of the part being walked */
    kvk_range left;  /* of the piece, in that part */
} walk;

/* At the end, the load is empty. */
kvk_status walk_next(walk *records, load *next);

#endif
