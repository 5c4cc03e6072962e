/* Sessions that are large enough for threads and for streaming, and whole reads of them. */
#ifndef TESTS_RESTORING_H
#define TESTS_RESTORING_H

#include "support/fixture.h"

enum {
    LARGE_LAYERS = 6,
    LARGE_TOKENS = 1700 /* of 12 KiB */
};

typedef enum past {
    IN_BULK,
    BY_TOKEN, /* in turn with another session */
    MIXED,
    SLIDING, /* in two of its layers */
    FORKED,
    GAPPED, /* after its sinks */
    PASTS
} past;

/* Writes the session "chat" into the fixture's store. */
void write_large(past how);

/* Begins a snapshot of the fixture's store. */
kvk_snapshot *begin_with_threads(uint32_t threads);

typedef struct restore_plan {
    const kvk_range *range;
    arrangement form;
    size_t shift;     /* bytes by which every buffer is moved off its alignment */
    uint32_t omitted; /* a bit for each tensor */
} restore_plan;

typedef struct restore {
    restore_plan plan;
    buffer buffers[2 * LARGE_LAYERS];
    kvk_output outputs[2 * LARGE_LAYERS];
} restore;

/* Zeroed room for a read. */
restore *restore_new(const kvk_session *session, restore_plan plan);
void restore_clear(restore *room);
void restore_free(restore *room);

/* Reads "chat", in order if there are `arrivals`. */
kvk_status restore_run(restore *room, kvk_snapshot *snapshot, const kvk_arrivals *arrivals);

/* What a read with this plan should give, from the pattern. */
restore *restore_expected(restore_plan plan);

void assert_same_layer(const restore *actual, const restore *expected, uint32_t layer);
void assert_same_layers(const restore *actual, const restore *expected);

/* For arrivals of no interest. */
extern const kvk_arrivals ignored_arrivals;

/* Flips a bit of a byte in a view, in the file. Closing that drops the process's locks, so no
 * other process may be using the store. */
void flip_in_view(const void *byte);

#endif
