/* Timing restores of one session. Each rival's first one, which warms up, is checked. */
#ifndef BENCH_RESTORER_H
#define BENCH_RESTORER_H

#include "keeper.h"
#include "measure.h"

typedef struct stored {
    instance kept;
    stream stream;
} stored;

/* Writes session 0 durably, in one append. */
stored store_in_bulk(const keeper *by, const shape *of, const uint8_t *tokens, size_t count);

/* The time of the last two includes opening the store. */
typedef enum warmth {
    WARM,     /* open, and read before */
    REOPENED, /* in the page cache, but not mapped */
    COLD      /* on the disk alone */
} warmth;

typedef struct restorer {
    stored *from;
    uint8_t *cache;
    warmth warmth;
    uint32_t threads;
    bool checked;
} restorer;

/* The two halves of a round, around the read. The first returns the time at which it starts. */
double restorer_begin(restorer *of);
void restorer_end(restorer *of);

/* Rounds, which take a restorer. */
double restore_seconds(void *context);
double restore_speed(void *context);

/* It measures bytes per second. */
rival restore_rival(restorer *of);

#endif
