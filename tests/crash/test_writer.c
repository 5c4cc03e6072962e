/* A background writer whose process is killed, or forks. */
#include "trials.h"

#include "support/queueing.h"
#include "support/random.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOKENS 3 /* in each update */

static const char *const names[] = {"a", "b", "c"};
static shape wide;

/* Updates go round the sessions, so their positions tell whether the store has a prefix. */
static int64_t updates_stored(void)
{
    int64_t sessions = COUNT(names), count = 0;
    for (int64_t i = 0; i < sessions; i++)
        count += position_of(names[i]) / TOKENS;
    for (int64_t i = 0; i < sessions; i++)
        assert_equal(position_of(names[i]), (count + sessions - 1 - i) / sessions * TOKENS);
    return count;
}

static _Noreturn void queue_for_ever(rng random, _Atomic int64_t *flushed)
{
    int64_t sessions = COUNT(names);
    reopen_store();
    kvk_writer *writer = open_writer(128 * KIB, rng_between(&random, 0, 2));
    for (int64_t next = updates_stored();; next++) {
        assert_ok(queue_tokens(writer, names[next % sessions], &wide.layout,
                               next / sessions * TOKENS, TOKENS));
        if (rng_percent(&random, 4)) {
            assert_ok(kvk_writer_flush(writer));
            *flushed = next + 1;
        }
    }
}

START_TEST(kill_leaves_a_prefix_with_all_that_was_flushed)
{
    rng random = {(uint64_t)setting("KVKEEP_TEST_SEED", 1)};
    _Atomic int64_t *flushed = share(sizeof *flushed);
    shape_add_bytes(&wide, 700);
    for (int trial = 0; trial < 60; trial++) {
        set_context("trial %d", trial);
        *flushed = 0;
        pid_t victim = start_child();
        if (victim == 0)
            queue_for_ever(random, flushed);
        while (*flushed == 0 && waitpid(victim, NULL, WNOHANG) == 0)
            usleep(100);
        usleep((useconds_t)rng_between(&random, 0, 3000));
        assert_that(*flushed > 0 && kill(victim, SIGKILL) == 0, "it ended by itself");
        assert_equal(WTERMSIG(wait_for(victim)), SIGKILL);

        reopen_store();
        ck_assert_int_ge(updates_stored(), *flushed);
        assert_sound(store);
        for (size_t i = 0; i < COUNT(names) && has_session(store, names[i]); i++)
            assert_intact(names[i]);
        if (trial % 3 == 2 && updates_stored() >= (int64_t)COUNT(names))
            assert_ok(kvk_delete(store, names, COUNT(names)));
    }
}
END_TEST

START_TEST(child_cannot_use_the_writer_and_repeats_nothing)
{
    reopen_store();
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    queue_each(writer, "chat", &plain_layout, 0, 5);
    pid_t child = start_child();
    if (child == 0) {
        assert_fails(queue_tokens(writer, "chat", &plain_layout, 5, 1), KVK_FORKED, "fork");
        assert_fails(kvk_writer_flush(writer), KVK_FORKED, "fork");
        assert_fails(kvk_writer_close(writer), KVK_FORKED, "fork");
        assert_fails(kvk_writer_open(store, NULL, &writer), KVK_FORKED, "fork");
        reopen_store();
        writer = open_writer(MIB, 0);
        queue_each(writer, "child", &plain_layout, 0, 3);
        assert_ok(kvk_writer_close(writer));
        _exit(0);
    }
    assert_equal(wait_for(child), 0);
    assert_equal(position_of("child"), 3);
    queue_each(writer, "chat", &plain_layout, 5, 8);
    assert_ok(kvk_writer_close(writer));
    assert_equal(position_of("chat"), 8);
    assert_intact("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("writer");
    TCase *tests = add_store_case(suite, "writer");
    tcase_add_test(tests, kill_leaves_a_prefix_with_all_that_was_flushed);
    tcase_add_test(tests, child_cannot_use_the_writer_and_repeats_nothing);
    return suite;
}
