/* Finding the records that a read needs, without touching their pages. */
#ifndef KVK_SESSION_READ_WALK_H
#define KVK_SESSION_READ_WALK_H

#include "session/read/copy_out.h"
#include "storage/blocks/lane.h"

#define BATCH_RECORDS 64

/* A record, and where its rows go. */
typedef struct read_item {
    record_ref seen;
    const lane_layer *first; /* of those in it that are wanted */
    int64_t to_row;
} read_item;

/* A few MiB of one pass: what a thread takes at a time. */
typedef struct read_batch {
    const pass *pass;
    size_t count;
    uint64_t bytes; /* of the records, whole */
    read_item at[BATCH_RECORDS];
} read_batch;

/* Set the job and zero the rest. A copy goes on by itself. */
typedef struct walk {
    const copy_out *job;
    size_t pass;    /* every pass before this one has been handed out */
    size_t range;   /* the next of the pass's positions */
    kvk_range rest; /* of the range before that, from the entry on */
    int64_t to_row; /* of rest.begin */
    lane_place place;
    kvk_range piece; /* of `rest`, what the entry has */
    int64_t layer;   /* the first that is wanted of the group being walked */
    kvk_range left;  /* of the piece, in that group */
} walk;

/* At the end, the batch is empty. */
kvk_status walk_next(walk *records, read_batch *next);

#endif
