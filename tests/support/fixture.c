#include "support/fixture.h"

kvk_store *store;

enum {
    BATCHES = 8
};

static batch *batches[BATCHES];
static size_t batches_made;
static uint64_t remembered;

void close_store(void)
{
    kvk_close(store);
    store = NULL;
}

void reopen_store(void)
{
    close_store();
    store = open_store(STORE_PATH);
}

static void keep_batch(batch *made)
{
    batch **slot = &batches[batches_made++ % BATCHES];
    if (*slot)
        batch_free(*slot);
    *slot = made;
}

static void verify_and_close(void)
{
    if (store)
        assert_sound(store);
    close_store();
    for (size_t i = 0; i < BATCHES; i++)
        keep_batch(NULL);
}

TCase *add_store_case(Suite *suite, const char *name)
{
    TCase *tests = add_case(suite, name);
    tcase_add_checked_fixture(tests, reopen_store, verify_and_close);
    return tests;
}

batch *planned(batch_plan plan)
{
    batch *made = batch_new(plan);
    keep_batch(made);
    return made;
}

kvk_update next_tokens(const char *name, const kvk_layout *layout, int64_t tokens)
{
    int64_t first = has_session(store, name) ? describe(store, name).position : 0;
    return planned(
               (batch_plan){.session = name, .layout = layout, .first = first, .tokens = tokens})
        ->update;
}

kvk_change apply_at(place at, const kvk_update *update)
{
    kvk_change change;
    if (kvk_append(store, update, &change) != KVK_OK)
        fail_at(at, "the append failed: %s", kvk_error());
    return change;
}

kvk_change grow_at(place at, const char *name, const kvk_layout *layout, int64_t tokens,
                   int64_t window, int64_t sinks)
{
    kvk_update update = next_tokens(name, layout, tokens);
    update.window = window;
    update.sinks = sinks;
    return apply_at(at, &update);
}

void expect_intact(place at, const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    if (compare_content(find_session(snapshot, name), NULL, 0) != KVK_OK)
        fail_at(at, "%s", kvk_error());
    kvk_snapshot_end(snapshot);
}

void expect_change(place at, kvk_change change, int64_t seq_len, int64_t evicted, int64_t position)
{
    expect_equal(at, "seq_len", change.seq_len, seq_len);
    expect_equal(at, "evicted_count", change.evicted_count, evicted);
    expect_equal(at, "position", change.position, position);
}

void remember_store(void)
{
    remembered = fingerprint(store);
}

void expect_store_unchanged(place at)
{
    if (fingerprint(store) != remembered)
        fail_at(at, "the store has changed");
}
