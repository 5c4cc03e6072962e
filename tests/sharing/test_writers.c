/* One writer at a time: who wins, who waits, and for how long. */
#include "roles.h"

#include <unistd.h>

static peer_starter *const starters[] = {start_thread, start_process};

enum {
    RIVALS = 4,
    ROUNDS = 60
};

/* Every other round is staged, so that rivals overlap for several transactions. */
static void compete(peer parent, int64_t salt)
{
    if (parent.pid != getpid())
        reopen_store();
    for (int round = 0; round < ROUNDS; round++) {
        batch *token = batch_new((batch_plan){"chat", &plain_layout, round, 1,
                                              .salt = (uint32_t)salt, .from_source = round % 2});
        token->update.expect_revision = hear(parent);
        tell(parent, kvk_append(store, &token->update, NULL));
        batch_free(token);
    }
}

START_TEST(exactly_one_of_those_who_expect_a_revision_wins)
{
    peer rivals[RIVALS];
    for (int i = 0; i < RIVALS; i++)
        rivals[i] = (i < 2 * _i ? start_process : start_thread)(compete, i + 1);
    uint32_t winners[ROUNDS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        int64_t revision = round ? describe(store, "chat").revision : 0;
        for (int i = 0; i < RIVALS; i++)
            tell(rivals[(i + round / 2) % RIVALS], revision);
        for (uint32_t i = 0; i < RIVALS; i++) {
            int64_t status = hear(rivals[i]);
            assert_that(status == KVK_CONFLICT || (status == KVK_OK && !winners[round]),
                        "round %d has a second winner, or the status %d", round, (int)status);
            if (status == KVK_OK)
                winners[round] = i + 1;
        }
        assert_that(winners[round], "round %d has no winner", round);
    }
    for (int i = 0; i < RIVALS; i++)
        finish(rivals[i]);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_equal(find_session(snapshot, "chat")->position, ROUNDS);
    assert_ok(compare_content(find_session(snapshot, "chat"), winners, 0));
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(reader_neither_waits_for_a_commit_nor_sees_half_of_it)
{
    grow("chat", &plain_layout, 3);
    remember_store();
    peer writer = starters[_i](pause_in_commit, 0);
    hear(writer);
    assert_store_unchanged();
    tell(writer, 0);
    finish(writer);
    assert_holds(store, "chat", 0, "0-3");
}
END_TEST

START_TEST(time_out_behind_a_stopped_writer_names_it)
{
    grow("chat", &plain_layout, 3);
    peer writer = start_process(pause_in_commit, 0);
    hear(writer);
    stop_process(writer);
    assert_ok(reopen_as(KVK_WRITE, _i ? BRIEFLY_MS : 0));
    const char *name = naming(writer.pid);
    assert_refused(append_one("other"), KVK_BUSY, name, "writing", "stopped");
    assert_refused(kvk_delete(store, (const char *[]){"chat"}, 1), KVK_BUSY, name);
    assert_refused(kvk_sync(store), KVK_BUSY, name);
    continue_process(writer);
    tell(writer, 0);
    finish(writer);
    assert_ok(append_one("chat"));
    assert_holds(store, "chat", 0, "0-4");
}
END_TEST

START_TEST(time_out_behind_another_thread_says_so)
{
    assert_ok(reopen_as(KVK_WRITE, BRIEFLY_MS));
    peer writer = start_thread(pause_in_commit, 0);
    hear(writer);
    assert_fails(append_one("other"), KVK_BUSY, "another thread", naming(getpid()));
    tell(writer, 0);
    finish(writer);
    assert_ok(append_one("other"));
}
END_TEST

START_TEST(writer_killed_in_its_commit_lets_the_next_one_in)
{
    grow("chat", &plain_layout, 3);
    peer writer = start_process(pause_in_commit, 0);
    hear(writer);
    peer next = start_process(append_to_other, 0);
    await_waiting_process(store);
    kill_process(writer);
    finish(next);
    assert_holds(store, "chat", 0, "0-2");
    assert_holds(store, "other", 0, "0");
}
END_TEST

static verdict cancel_in_commit(system_call call)
{
    if (call == CALL_META_WRITE) {
        pthread_cancel(pthread_self());
        pthread_testcancel();
    }
    return (verdict){0};
}

static void append_and_be_cancelled(peer parent, int64_t unused)
{
    (void)parent;
    (void)unused;
    intercept(cancel_in_commit);
    assert_ok(append_one("chat"));
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    assert_equal(state, PTHREAD_CANCEL_ENABLE);
}

START_TEST(cancelled_thread_finishes_its_commit_first)
{
    assert_ok(reopen_as(KVK_WRITE, 0));
    finish(start_thread(append_and_be_cancelled, 0));
    assert_ok(append_one("chat"));
    assert_holds(store, "chat", 0, "0-1");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("writers");
    TCase *tests = add_store_case(suite, "writers");
    tcase_add_loop_test(tests, exactly_one_of_those_who_expect_a_revision_wins, 0, 3);
    tcase_add_loop_test(tests, reader_neither_waits_for_a_commit_nor_sees_half_of_it, 0, 2);
    tcase_add_loop_test(tests, time_out_behind_a_stopped_writer_names_it, 0, 2);
    tcase_add_test(tests, time_out_behind_another_thread_says_so);
    tcase_add_test(tests, writer_killed_in_its_commit_lets_the_next_one_in);
    tcase_add_test(tests, cancelled_thread_finishes_its_commit_first);
    return suite;
}
