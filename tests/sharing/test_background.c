/* The background writer among other threads. */
#include "internals.h"
#include "support/queueing.h"
#include "support/random.h"
#include "system/peer.h"

#include <stdatomic.h>
#include <unistd.h>

static kvk_writer *writer;
static shape wide;
static atomic_int queued;
static const char *const names[] = {"a", "b", "c", "d"};

static void prepare(void)
{
    shape_add_bytes(&wide, KIB);
}

static void await_position(const char *name, int64_t position)
{
    for (int64_t revision = 0; position_of(name) < position;)
        assert_ok(kvk_wait(store, name, revision, KVK_UNSET, &revision));
}

START_TEST(many_updates_share_a_commit)
{
    writer = open_writer(16 * MIB, LONGEST_DELAY_MS);
    int64_t before = commit_count(store);
    queue_each(writer, "chat", &plain_layout, 0, 300);
    queue_each(writer, "other", &sliding_layout, 0, 300);
    assert_ok(kvk_writer_flush(writer));
    assert_equal(commit_count(store) - before, 1);
    queue_each(writer, "chat", &plain_layout, 300, 2300);
    assert_ok(kvk_writer_close(writer));
    assert_equal(commit_count(store) - before, 3);
    assert_equal(position_of("chat"), 2300);
    assert_intact("chat");
    assert_intact("other");
}
END_TEST

START_TEST(updates_appear_without_a_flush_also_after_a_rest)
{
    writer = open_writer(MIB, _i ? 5 : 0);
    for (int64_t position = 0; position < 4; position++) {
        if (_i && position == 2)
            usleep(1200000);
        queue_each(writer, "chat", &plain_layout, position, position + 1);
        await_position("chat", position + 1);
    }
    assert_ok(kvk_writer_close(writer));
    assert_intact("chat");
}
END_TEST

static void queue_counting(peer parent, int64_t count)
{
    (void)parent;
    for (int64_t i = 0; i < count; i++, queued++)
        assert_ok(queue_tokens(writer, "chat", &wide.layout, 5 * i, 5));
}

static void overfill(void *producer)
{
    *(peer *)producer = start_thread(queue_counting, 200);
    while (waiting_threads(store) == 0 || queued < 10)
        usleep(1000);
    usleep(50000);
    ck_assert_int_le(queued, 64 / 5);
}

START_TEST(full_queue_blocks_until_there_is_room)
{
    peer producer;
    writer = open_writer(64 * KIB, LONGEST_DELAY_MS);
    keep_writers_out(store, overfill, &producer);
    finish(producer);
    assert_ok(kvk_writer_close(writer));
    assert_equal(position_of("chat"), 1000);
    assert_intact("chat");
}
END_TEST

static void queue_large(peer parent, int64_t tokens)
{
    tell(parent, 0);
    assert_ok(queue_tokens(writer, "large", &wide.layout, 0, tokens));
}

static void queue_small(peer parent, int64_t tokens)
{
    tell(parent, 0);
    assert_ok(queue_tokens(writer, "small", &wide.layout, 0, tokens));
    queued++;
}

static void queue_behind_a_large_update(void *context)
{
    peer *others = context;
    assert_ok(queue_tokens(writer, "first", &wide.layout, 0, 20));
    others[0] = start_thread(queue_large, 50);
    /* Only a caller that waits for room makes the thread want to commit. */
    while (waiting_threads(store) == 0)
        usleep(1000);
    others[1] = start_thread(queue_small, 1);
    hear(others[0]);
    hear(others[1]);
    usleep(50000);
    assert_equal(queued, 0);
}

START_TEST(small_updates_do_not_overtake_one_that_waits_for_room)
{
    peer others[2];
    writer = open_writer(64 * KIB, LONGEST_DELAY_MS);
    keep_writers_out(store, queue_behind_a_large_update, others);
    finish(others[0]);
    finish(others[1]);
    assert_ok(kvk_writer_close(writer));
    ck_assert_int_lt(describe(store, "large").revision, describe(store, "small").revision);
}
END_TEST

/* Tells how far it came. */
static void produce(peer parent, int64_t index)
{
    rng random = {(uint64_t)index};
    int64_t position = 0;
    kvk_status status = KVK_OK;
    while (status == KVK_OK && position < 1500) {
        int64_t tokens = rng_between(&random, 1, rng_percent(&random, 5) ? 90 : 4);
        status = queue_tokens(writer, names[index], &wide.layout, position, tokens);
        position += tokens;
        queued++;
        if (status == KVK_OK && rng_percent(&random, 5) &&
            (status = kvk_writer_flush(writer)) == KVK_OK)
            assert_equal(position_of(names[index]), position);
    }
    if (status != KVK_OK)
        assert_fails(status, KVK_CONFLICT, "\"wrong\"");
    tell(parent, position);
}

START_TEST(threads_share_a_writer_even_when_it_fails)
{
    static const int64_t delays[] = {0, 1, LONGEST_DELAY_MS};
    bool fails = _i >= (int)COUNT(delays);
    peer producers[COUNT(names)];
    writer = open_writer(64 * KIB, delays[(size_t)_i % COUNT(delays)]);
    for (size_t i = 0; i < COUNT(names); i++)
        producers[i] = start_thread(produce, (int64_t)i);
    while (fails && queued < 100)
        usleep(100);
    if (fails)
        assert_ok(queue_tokens(writer, "wrong", &wide.layout, 7, 1));
    int64_t reached[COUNT(names)];
    for (size_t i = 0; i < COUNT(names); i++) {
        reached[i] = hear(producers[i]);
        finish(producers[i]);
    }
    assert_equal(kvk_writer_close(writer), fails ? KVK_CONFLICT : KVK_OK);
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_that(fails || position_of(names[i]) == reached[i], "%s is short", names[i]);
        if (has_session(store, names[i]))
            assert_intact(names[i]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("background");
    TCase *tests = add_store_case(suite, "background");
    tcase_add_checked_fixture(tests, prepare, NULL);
    tcase_add_test(tests, many_updates_share_a_commit);
    tcase_add_loop_test(tests, updates_appear_without_a_flush_also_after_a_rest, 0, 2);
    tcase_add_test(tests, full_queue_blocks_until_there_is_room);
    tcase_add_test(tests, small_updates_do_not_overtake_one_that_waits_for_room);
    tcase_add_loop_test(tests, threads_share_a_writer_even_when_it_fails, 0, 6);
    return suite;
}
