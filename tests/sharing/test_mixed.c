/* Readers and writers at full speed, as threads, as processes and as both. KVKEEP_TEST_SEED chooses
 * other steps, and KVKEEP_TEST_STEPS makes a longer run. */
#include "roles.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WRITERS = 4, /* and as many readers */
    BULK_TOKENS = 2 * WIDE_TOKENS_PER_MIB,
    BULK_EVERY = 50
};

/* Every change takes both twins, so no snapshot may tell them apart. */
static const char *const twins[] = {"left", "right"};
static const char *const own_names[WRITERS] = {"own 0", "own 1", "own 2", "own 3"};

static int64_t steps;
static int writers_per_process;

/* On a loaded machine, a snapshot can outlast the wait of a thread that must grow the map. */
static bool must_retry(kvk_status status)
{
    return status == KVK_BUSY && strstr(kvk_error(), "mapped anew");
}

static kvk_snapshot *take_snapshot(void)
{
    kvk_snapshot *snapshot = NULL;
    kvk_status status = KVK_OK;
    do
        status = kvk_snapshot_begin(store, NULL, &snapshot);
    while (must_retry(status));
    assert_ok(status);
    return snapshot;
}

static const kvk_session *find_or_null(kvk_snapshot *snapshot, const char *name)
{
    const kvk_session *session = NULL;
    kvk_status status = kvk_find(snapshot, name, &session);
    assert_that(status == KVK_OK || status == KVK_NOT_FOUND, "%s", kvk_error());
    return session;
}

static int64_t position_of(const char *name)
{
    kvk_snapshot *snapshot = take_snapshot();
    const kvk_session *session = find_or_null(snapshot, name);
    int64_t position = session ? session->position : 0;
    kvk_snapshot_end(snapshot);
    return position;
}

/* Appends to each session, and notes the position in its metadata. False if another came first. */
static bool advance(const char *const *names, size_t count, const kvk_layout *layout,
                    int64_t tokens, int64_t window)
{
    int64_t first = position_of(names[0]);
    char end[32];
    snprintf(end, sizeof end, "%" PRId64, first + tokens);
    const kvk_field note = {"end", end};
    batch *batches[COUNT(twins)];
    kvk_update updates[COUNT(twins)];
    for (size_t i = 0; i < count; i++) {
        batches[i] = batch_new((batch_plan){names[i], layout, first, .tokens = tokens});
        updates[i] = batches[i]->update;
        updates[i].expect_position = first;
        updates[i].window = window;
        updates[i].metadata = &note;
        updates[i].metadata_count = 1;
    }
    kvk_status status = KVK_OK;
    do
        status = kvk_append_many(store, updates, count, NULL);
    while (must_retry(status));
    assert_that(status == KVK_OK || status == KVK_CONFLICT, "%s", kvk_error());
    for (size_t i = 0; i < count; i++)
        batch_free(batches[i]);
    return status == KVK_OK;
}

static void expect_done_or_gone(kvk_status status)
{
    assert_that(status == KVK_OK || status == KVK_NOT_FOUND || must_retry(status), "%s",
                kvk_error());
}

/* Returns how many tokens it added to "shared". */
static int64_t take_step(rng *random)
{
    int64_t choice = rng_between(random, 0, 99);
    int64_t tokens = rng_between(random, 1, 40);
    if (choice < 45)
        return tokens * advance((const char *[]){"shared"}, 1, &plain_layout, tokens, 500);
    if (choice < 85)
        advance(twins, 2, &sliding_layout, tokens, choice < 65 ? KVK_NO_WINDOW : 30);
    else if (choice < 95)
        expect_done_or_gone(kvk_trim(store, "shared", tokens, KVK_UNSET, NULL));
    else
        expect_done_or_gone(kvk_delete(store, twins, 2));
    return 0;
}

static void write_steps(peer parent, int64_t writer)
{
    rng random = {mix((uint64_t)setting("KVKEEP_TEST_SEED", 1), (uint64_t)writer)};
    int64_t added = 0;
    for (int64_t step = 0; step < steps; step++) {
        added += take_step(&random);
        if (step % BULK_EVERY == BULK_EVERY / 2)
            assert_that(advance(&own_names[writer], 1, wide_layout(), BULK_TOKENS, BULK_TOKENS),
                        "a session with one writer had a conflict");
    }
    tell(parent, added);
}

static void check_whole(const kvk_session *session)
{
    const kvk_field *notes = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(session, &notes, &count));
    assert_equal(count, 1);
    assert_equal(strtoll(notes[0].value, NULL, 10), session->position);
    assert_ok(compare_content(session, NULL, 0));
}

static void check_twins(kvk_snapshot *snapshot)
{
    const kvk_session *left = find_or_null(snapshot, twins[0]);
    const kvk_session *right = find_or_null(snapshot, twins[1]);
    assert_equal(left != NULL, right != NULL);
    if (!left || !right)
        return;
    assert_equal(left->position, right->position);
    assert_equal(left->seq_len, right->seq_len);
    check_whole(left);
    check_whole(right);
}

static void read_until_done(peer parent, int64_t reader)
{
    (void)parent;
    int64_t revision = 0;
    bool done = false;
    for (int look = 0; !done; look++) {
        kvk_snapshot *snapshot = take_snapshot();
        done = find_or_null(snapshot, "done") != NULL;
        const kvk_session *shared = find_or_null(snapshot, "shared");
        const kvk_session *own = find_or_null(snapshot, own_names[reader]);
        assert_that((shared ? shared->revision : 0) >= revision, "a reader went back in time");
        if (own && look % 64 == 0)
            check_whole(own);
        if (shared) {
            revision = shared->revision;
            check_whole(shared);
        }
        check_twins(snapshot);
        kvk_snapshot_end(snapshot);
    }
}

/* A process, whose threads share one handle. */
static void run_team(peer parent, int64_t first)
{
    reopen_with_small_map();
    int64_t small = map_bytes(store);
    ask(parent, 0);
    int count = writers_per_process;
    peer readers[WRITERS];
    peer writers[WRITERS];
    for (int i = 0; i < count; i++) {
        readers[i] = start_thread(read_until_done, (first + i + 1) % WRITERS);
        writers[i] = start_thread(write_steps, first + i);
    }
    int64_t added = 0;
    for (int i = 0; i < count; i++) {
        added += hear(writers[i]);
        finish(writers[i]);
    }
    tell(parent, added);
    for (int i = 0; i < count; i++)
        finish(readers[i]);
    assert_that(map_bytes(store) > small, "the map never grew");
}

START_TEST(readers_see_only_committed_states_and_no_write_is_lost)
{
    int processes = 1 << _i;
    writers_per_process = WRITERS / processes;
    steps = setting("KVKEEP_TEST_STEPS", 150);
    peer teams[WRITERS];
    for (int i = 0; i < processes; i++) {
        teams[i] = start_process(run_team, (int64_t)i * writers_per_process);
        hear(teams[i]);
    }
    for (int i = 0; i < processes; i++)
        tell(teams[i], 0);
    int64_t added = 0;
    for (int i = 0; i < processes; i++)
        added += hear(teams[i]);
    grow("done", &plain_layout, 1);
    for (int i = 0; i < processes; i++)
        finish(teams[i]);
    assert_equal(describe(store, "shared").position, added);
    for (int i = 0; i < WRITERS; i++)
        assert_intact(own_names[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("mixed");
    tcase_add_loop_test(add_store_case(suite, "mixed"),
                        readers_see_only_committed_states_and_no_write_is_lost, 0, 3);
    return suite;
}
