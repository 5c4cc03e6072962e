/* Feeding a background writer with pattern data. Threads may call these side by side. */
#ifndef TESTS_QUEUEING_H
#define TESTS_QUEUEING_H

#include "support/fixture.h"

/* With this delay, only a flush or a filling queue makes a writer commit. */
#define LONGEST_DELAY_MS 60000

/* A writer of the fixture's store. */
kvk_writer *open_writer(int64_t memory, int64_t delay_ms);

/* Queues tokens that expect the position `first`, and frees them at once. */
kvk_status queue_tokens(kvk_writer *writer, const char *name, const kvk_layout *layout,
                        int64_t first, int64_t tokens);

/* Queues each of these positions by itself, which must succeed. */
void queue_each(kvk_writer *writer, const char *name, const kvk_layout *layout, int64_t first,
                int64_t end);

/* 0 if there is no such session. */
int64_t position_of(const char *name);

#endif
