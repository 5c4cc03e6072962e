/* Opening stores and looking at them as a whole. Each fails the test on an error. */
#ifndef TESTS_STORES_H
#define TESTS_STORES_H

#include "support/expect.h"

/* Opens or creates a store that does not sync. */
kvk_store *open_store(const char *path);

kvk_snapshot *begin_snapshot(kvk_store *handle);
const kvk_session *find_session(kvk_snapshot *snapshot, const char *name);
bool has_session(kvk_store *handle, const char *name);
kvk_usage usage_of(kvk_store *handle);

/* A session's numbers, with every pointer set to NULL. */
kvk_session describe(kvk_store *handle, const char *name);

/* kvk_verify() finds nothing; if it does, the failure shows the first problem. */
#define assert_sound(handle) expect_sound(HERE, (handle))
void expect_sound(place at, kvk_store *handle);

/* A layer holds these positions, written as for assert_ranges(). */
#define assert_holds(handle, name, layer, text)                                                    \
    expect_holds(HERE, (handle), (name), (layer), (text))
void expect_holds(place at, kvk_store *handle, const char *name, uint32_t layer, const char *text);

#endif
