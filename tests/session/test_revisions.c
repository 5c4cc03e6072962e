/* Expectations, revisions, and the flags of an update. */
#include "support/fixture.h"

#include <time.h>

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

static void assert_newest(int64_t *newest, const char *name)
{
    int64_t revision = describe(store, name).revision;
    ck_assert_int_gt(revision, *newest);
    *newest = revision;
}

START_TEST(second_writer_to_expect_a_position_gets_a_conflict)
{
    grow("chat", &plain_layout, 17);
    kvk_update update = next_tokens("chat", &plain_layout, 6);
    update.expect_position = 17;
    apply(&update);
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"", "17", "23");
}
END_TEST

START_TEST(revision_catches_a_change_that_kept_the_position)
{
    int64_t revision = grow("chat", &plain_layout, 5).revision;
    assert_ok(kvk_trim(store, "chat", 2, KVK_UNSET, NULL));
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.expect_position = 5;
    update.expect_revision = revision;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"", "revision");
    update.expect_revision = describe(store, "chat").revision;
    assert_change(apply(&update), 3, 0, 6);
}
END_TEST

START_TEST(missing_session_is_at_position_0_and_revision_0)
{
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.expect_position = 1;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"");
    update.expect_position = 0;
    update.expect_revision = 1;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"");
    update.expect_revision = 0;
    ck_assert_int_gt(apply(&update).revision, 0);
}
END_TEST

START_TEST(empty_session_is_not_new)
{
    kvk_update update = next_tokens("chat", &plain_layout, 0);
    update.flags = KVK_EXPECT_NEW;
    assert_change(apply(&update), 0, 0, 0);
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"", "exists");
}
END_TEST

START_TEST(only_a_layout_creates_a_session)
{
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.layout = NULL;
    assert_refused(kvk_append(store, &update, NULL), KVK_NOT_FOUND, "\"chat\"");
    assert_refused(kvk_trim(store, "chat", 1, KVK_UNSET, NULL), KVK_NOT_FOUND, "\"chat\"");
    assert_refused(kvk_rewind(store, "chat", 0, NULL), KVK_NOT_FOUND, "\"chat\"");
    grow("chat", &plain_layout, 0);
    assert_change(apply(&update), 1, 0, 1);
}
END_TEST

START_TEST(revisions_never_repeat)
{
    int64_t newest = 0;
    for (int life = 0; life < 3; life++) {
        grow("chat", &plain_layout, 3);
        assert_newest(&newest, "chat");
        assert_ok(kvk_rewind(store, "chat", 1, NULL));
        assert_newest(&newest, "chat");
        assert_ok(kvk_rename(store, "chat", "old"));
        assert_newest(&newest, "old");
        assert_ok(kvk_delete(store, (const char *[]){"old"}, 1));
        reopen_store();
    }
}
END_TEST

START_TEST(empty_update_keeps_the_revision)
{
    int64_t revision = grow_under("chat", &plain_layout, 3, KVK_NO_WINDOW, 2).revision;
    remember_store();
    assert_equal(grow_under("chat", &plain_layout, 0, 3, 2).revision, revision);
    assert_store_unchanged();
    ck_assert_int_gt(grow_under("chat", &plain_layout, 0, 3, 1).revision, revision);
}
END_TEST

START_TEST(dry_run_reports_the_counts_and_changes_nothing)
{
    grow("chat", &plain_layout, 20);
    kvk_update update =
        planned((batch_plan){"chat", &plain_layout, .first = 15, .tokens = 3})->update;
    update.flags = KVK_DRY_RUN;
    update.rewind_to = 15;
    update.window = 10;
    remember_store();
    kvk_change change = apply(&update);
    assert_change(change, 10, 8, 18);
    assert_equal(change.dropped_count, 5);

    update = next_tokens("new", &plain_layout, 4);
    update.flags = KVK_DRY_RUN;
    assert_change(apply(&update), 4, 0, 4);
    update.session = "chat";
    update.flags |= KVK_REPLACE;
    assert_change(apply(&update), 4, 0, 4);
    assert_store_unchanged();
    update.flags = KVK_DRY_RUN;
    update.expect_position = 3;
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "\"chat\"");
}
END_TEST

START_TEST(replace_leaves_nothing_of_the_old_session)
{
    kvk_update old =
        planned((batch_plan){"chat", &hybrid_layout, .tokens = 30, .salt = 1, .state_position = 30})
            ->update;
    old.model = &(kvk_model){.name = "old"};
    old.metadata = &(kvk_field){"user", "ann"};
    old.metadata_count = 1;
    old.window = old.sinks = 4;
    int64_t revision = apply(&old).revision;

    kvk_update update =
        planned((batch_plan){"chat", &plain_layout, .tokens = 2, .no_ids = true})->update;
    update.model = &(kvk_model){.name = "new"};
    update.flags = KVK_REPLACE;
    update.expect_revision = revision;
    kvk_change change = apply(&update);
    assert_change(change, 2, 0, 2);
    ck_assert_int_gt(change.revision, revision);
    kvk_session session = describe(store, "chat");
    assert_equal(session.sinks, 0);
    assert_equal(session.inexact_from, KVK_UNSET);
    assert_equal(session.bytes, 2 * 64);
    assert_intact("chat");
    assert_refused(kvk_append(store, &update, NULL), KVK_CONFLICT, "revision");
}
END_TEST

START_TEST(replace_that_fails_keeps_the_old_session)
{
    grow("chat", &plain_layout, 5);
    kvk_update update = next_tokens("chat", &hybrid_layout, 2);
    update.flags = KVK_REPLACE;
    update.input_count = 1;
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "input");
}
END_TEST

START_TEST(session_knows_when_it_was_created_and_changed)
{
    int64_t before = now_ms();
    grow("chat", &plain_layout, 1);
    int64_t created = describe(store, "chat").created_ms;
    ck_assert_int_ge(created, before);
    while (now_ms() == created)
        continue;
    grow("chat", &plain_layout, 1);
    kvk_session session = describe(store, "chat");
    assert_equal(session.created_ms, created);
    ck_assert_int_gt(session.changed_ms, created);
    ck_assert_int_le(session.changed_ms, now_ms());
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("revisions");
    TCase *tests = add_store_case(suite, "revisions");
    tcase_add_test(tests, second_writer_to_expect_a_position_gets_a_conflict);
    tcase_add_test(tests, revision_catches_a_change_that_kept_the_position);
    tcase_add_test(tests, missing_session_is_at_position_0_and_revision_0);
    tcase_add_test(tests, empty_session_is_not_new);
    tcase_add_test(tests, only_a_layout_creates_a_session);
    tcase_add_test(tests, revisions_never_repeat);
    tcase_add_test(tests, empty_update_keeps_the_revision);
    tcase_add_test(tests, dry_run_reports_the_counts_and_changes_nothing);
    tcase_add_test(tests, replace_leaves_nothing_of_the_old_session);
    tcase_add_test(tests, replace_that_fails_keeps_the_old_session);
    tcase_add_test(tests, session_knows_when_it_was_created_and_changed);
    return suite;
}
