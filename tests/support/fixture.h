/* All that a test of a store needs, and a fresh store for it. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "support/batch.h"
#include "support/content.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/fingerprint.h"
#include "support/pattern.h"
#include "support/shapes.h"
#include "support/stores.h"
#include "support/suite.h"

#define STORE_PATH "store"
#define DATA_PATH STORE_PATH "/data.mdb"

extern kvk_store *store;

/* As add_case(), and `store` is open and empty. It must verify when a test ends,
 * unless the test has called close_store(). */
TCase *add_store_case(Suite *suite, const char *name);

void close_store(void);
void reopen_store(void);

/* A batch that the fixture frees: it lasts until eight more have been made. */
batch *planned(batch_plan plan);

/* Such a batch's update, with the session's next tokens and their ids. */
kvk_update next_tokens(const char *name, const kvk_layout *layout, int64_t tokens);

/* Appends that must succeed. */
#define apply(update) apply_at(HERE, (update))
#define grow(name, layout, tokens) grow_under((name), (layout), (tokens), KVK_NO_WINDOW, KVK_UNSET)
#define grow_under(name, layout, tokens, window, sinks)                                            \
    grow_at(HERE, (name), (layout), (tokens), (window), (sinks))

/* The session holds the pattern with salt 0. */
#define assert_intact(name) expect_intact(HERE, (name))

#define assert_change(change, want_seq_len, want_evicted, want_position)                           \
    expect_change(HERE, (change), (want_seq_len), (want_evicted), (want_position))

/* As assert_fails(), and the store is exactly as it was. */
#define assert_refused(call, status, ...)                                                          \
    (remember_store(), assert_fails(call, status, __VA_ARGS__), assert_store_unchanged())

void remember_store(void);
#define assert_store_unchanged() expect_store_unchanged(HERE)

kvk_change apply_at(place at, const kvk_update *update);
kvk_change grow_at(place at, const char *name, const kvk_layout *layout, int64_t tokens,
                   int64_t window, int64_t sinks);
void expect_intact(place at, const char *name);
void expect_change(place at, kvk_change change, int64_t seq_len, int64_t evicted, int64_t position);
void expect_store_unchanged(place at);

#endif
