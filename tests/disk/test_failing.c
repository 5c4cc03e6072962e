/* Each write and each sync of an operation fails in turn, below LMDB. */
#include "support/fixture.h"
#include "system/confine.h"
#include "system/intercept.h"
#include "system/peer.h"

typedef struct failure {
    const char *name;
    verdict verdict;
    bool lasting; /* every later write and sync fails too, and has no effect */
    kvk_status status;
    const char *cause;
} failure;

static const failure failures[] = {
    {"an error", {.error = EIO}, false, KVK_IO, "Input/output error"},
    {"a late error", {.error = EIO, .after_effect = true}, false, KVK_IO, "Input/output error"},
    {"a dead disk", {.error = EIO, .after_effect = true}, true, KVK_IO, "Input/output error"},
    {"a quota", {.error = EDQUOT}, true, KVK_NO_SPACE, "quota"},
    {"a short write", {.cut_short = true}, false, KVK_IO, "Input/output error"},
};

/* The number of writes varies, so counting up to it could miss the last. */
#define DECIDING_WRITE INT32_MAX

static struct {
    int deciding; /* which commit that is */
    const failure *how;
    int nth, calls;
    int commits; /* that came to their meta write, up to the failure */
    system_call struck;
} plan;

static verdict fail_nth(system_call call)
{
    bool writes = call == CALL_PAGE_WRITE || call == CALL_META_WRITE;
    if (!writes && (call != CALL_SYNC || plan.how->verdict.cut_short))
        return (verdict){0};
    if (plan.nth == DECIDING_WRITE && call == CALL_META_WRITE && plan.commits + 1 == plan.deciding)
        plan.nth = plan.calls + 1;
    if (++plan.calls > plan.nth)
        return (verdict){.error = plan.how->lasting ? plan.how->verdict.error : 0};
    plan.commits += call == CALL_META_WRITE;
    plan.struck = call;
    return plan.calls == plan.nth ? plan.how->verdict : (verdict){0};
}

static void arm(const failure *how, int nth)
{
    plan.how = how;
    plan.nth = nth;
    plan.calls = plan.commits = 0;
    set_context("%s at call %d", how->name, nth);
    intercept(fail_nth);
}

/* Returns whether the failure struck. */
static bool disarm(void)
{
    intercept(NULL);
    return plan.calls >= plan.nth;
}

static void reopen_with(kvk_durability durability)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = durability;
    close_store();
    assert_ok(kvk_open(STORE_PATH, &options, &store));
}

static kvk_status append_directly(void)
{
    kvk_update update = next_tokens("chat", &plain_layout, 300);
    return kvk_append(store, &update, NULL);
}

static kvk_status append_staged(void)
{
    batch *tokens = planned((batch_plan){"chat", &plain_layout, describe(store, "chat").position,
                                         300, .from_source = true});
    return kvk_append(store, &tokens->update, NULL);
}

static kvk_status delete_chat(void)
{
    return kvk_delete(store, (const char *[]){"chat"}, 1);
}

static const struct {
    kvk_status (*run)(void);
    kvk_durability durability;
    int commits;
} operations[] = {{append_directly, KVK_DURABLE, 1},
                  {append_directly, KVK_RELAXED, 1},
                  {append_staged, KVK_DURABLE, 3},
                  {delete_chat, KVK_NO_SYNC, 1}};

static int64_t revision_of_chat(void)
{
    return has_session(store, "chat") ? describe(store, "chat").revision : 0;
}

START_TEST(failure_is_reported_and_only_the_deciding_write_is_in_doubt)
{
    const failure *how = &failures[(size_t)_i % COUNT(failures)];
    size_t which = (size_t)_i / COUNT(failures);
    reopen_with(operations[which].durability);
    int doubts = 0;
    plan.deciding = operations[which].commits;
    for (int nth = 0;; nth++) {
        int64_t before = grow("chat", &plain_layout, 1).revision;
        arm(how, nth == 0 ? DECIDING_WRITE : nth);
        kvk_status status = operations[which].run();
        if (!disarm()) {
            assert_ok(status);
            break;
        }
        bool deciding = plan.struck == CALL_META_WRITE && plan.commits == operations[which].commits;
        assert_fails(status, deciding ? KVK_UNKNOWN_OUTCOME : how->status, STORE_PATH, how->cause);
        bool happened = deciding && how->lasting && how->verdict.after_effect;
        assert_equal(revision_of_chat() != before, happened);
        doubts += deciding;
        assert_sound(store);
        grow("chat", &plain_layout, 1);
        assert_intact("chat");
    }
    ck_assert_int_gt(doubts, 0);
}
END_TEST

static verdict fail_meta_write(system_call call)
{
    return (verdict){.error = call == CALL_META_WRITE ? EIO : 0};
}

static void append_when_told(peer parent, int64_t unused)
{
    (void)unused;
    reopen_store();
    ask(parent, 0);
    grow("chat", &plain_layout, 1);
}

START_TEST(failed_commit_harms_neither_open_snapshots_nor_other_processes)
{
    grow("chat", &plain_layout, 3);
    peer other = start_process(append_when_told, 0);
    hear(other);
    kvk_snapshot *snapshot = begin_snapshot(store);
    intercept(fail_meta_write);
    assert_fails(append_directly(), KVK_UNKNOWN_OUTCOME, "may or may not");
    intercept(NULL);
    tell(other, 0);
    finish(other);
    assert_ok(compare_content(find_session(snapshot, "chat"), NULL, 0));
    kvk_snapshot_end(snapshot);
    assert_change(grow("chat", &plain_layout, 1), 5, 0, 5);
}
END_TEST

START_TEST(failed_sync_is_an_unknown_outcome)
{
    grow("chat", &plain_layout, 3);
    arm(&failures[0], 1);
    assert_refused(kvk_sync(store), KVK_UNKNOWN_OUTCOME, "power cut", failures[0].cause);
    ck_assert(disarm());
    assert_ok(kvk_sync(store));
    grow("chat", &plain_layout, 1);
}
END_TEST

/* Short writes are left to test_full.c, since LMDB takes the first for a full disk. */
START_TEST(failed_creation_can_be_tried_again)
{
    const failure *how = &failures[_i];
    for (int nth = 1;; nth++) {
        close_store();
        ck_assert(remove_tree(STORE_PATH));
        arm(how, nth);
        kvk_status status = kvk_open(STORE_PATH, NULL, &store);
        if (!disarm()) {
            assert_ok(status);
            ck_assert_int_gt(nth, 3);
            break;
        }
        assert_fails(status, how->status, STORE_PATH, how->cause);
        reopen_store();
        grow("chat", &plain_layout, 1);
        assert_sound(store);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("failing");
    TCase *tests = add_store_case(suite, "failing");
    tcase_add_loop_test(tests, failure_is_reported_and_only_the_deciding_write_is_in_doubt, 0,
                        COUNT(failures) * COUNT(operations));
    tcase_add_test(tests, failed_commit_harms_neither_open_snapshots_nor_other_processes);
    tcase_add_test(tests, failed_sync_is_an_unknown_outcome);
    tcase_add_loop_test(tests, failed_creation_can_be_tried_again, 0, COUNT(failures) - 1);
    return suite;
}
