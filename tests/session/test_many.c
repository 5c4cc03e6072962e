/* One transaction across several sessions. */
#include "support/fixture.h"

#include <stdio.h>

static void next_step(kvk_update updates[3])
{
    updates[0] = next_tokens("a", &plain_layout, 1);
    updates[1] = next_tokens("b", &sliding_layout, 2);
    updates[2] = next_tokens("c", &plain_layout, 3);
}

START_TEST(each_session_gets_its_own_update)
{
    grow("a", &plain_layout, 10);
    kvk_update updates[3];
    kvk_change changes[3];
    next_step(updates);
    updates[0].window = 4;
    assert_ok(kvk_append_many(store, updates, 3, changes));
    assert_change(changes[0], 4, 7, 11);
    assert_change(changes[1], 2, 0, 2);
    assert_change(changes[2], 3, 0, 3);
    for (size_t i = 0; i < 3; i++) {
        assert_equal(changes[i].revision, describe(store, updates[i].session).revision);
        ck_assert_int_ne(changes[i].revision, changes[(i + 1) % 3].revision);
        assert_intact(updates[i].session);
    }
}
END_TEST

START_TEST(one_failure_undoes_all)
{
    grow("a", &plain_layout, 10);
    grow("c", &plain_layout, 10);
    kvk_update updates[3];
    next_step(updates);
    updates[_i].expect_position = 99;
    char quoted[8];
    snprintf(quoted, sizeof quoted, "\"%s\"", updates[_i].session);
    assert_refused(kvk_append_many(store, updates, 3, NULL), KVK_CONFLICT, quoted);
}
END_TEST

START_TEST(large_updates_are_published_together_or_not_at_all)
{
    shape built = {0};
    const kvk_layout *large = shape_add_bytes(&built, 100 * KIB);
    kvk_update updates[] = {next_tokens("a", large, 100), next_tokens("b", &plain_layout, 1),
                            next_tokens("c", large, 100)};
    updates[2].expect_revision = 99;
    assert_refused(kvk_append_many(store, updates, 3, NULL), KVK_CONFLICT, "\"c\"");
    updates[2].expect_revision = 0;
    assert_ok(kvk_append_many(store, updates, 3, NULL));
    for (size_t i = 0; i < 3; i++)
        assert_intact(updates[i].session);
}
END_TEST

static bool rewind_once(void *pending, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    if (*(bool *)pending)
        assert_ok(kvk_rewind(store, "b", 0, NULL));
    *(bool *)pending = false;
    return true;
}

/* After the rewind the same rows are staged, but they would be cut into other records. */
START_TEST(staged_rows_stay_readable_when_their_session_moves)
{
    static shape a;
    static shape b;
    shape_add_bytes(&b, 1000);
    grow_under("b", shape_add_bytes(&b, 1000), 120, KVK_NO_WINDOW, 525);
    bool pending = true;
    kvk_update updates[] = {next_tokens("a", shape_add_bytes(&a, 1024), 7692),
                            next_tokens("b", &b.layout, 12000)};
    updates[0].ids = NULL;
    updates[0].progress = (kvk_progress){rewind_once, &pending};
    updates[1].window = 8640;
    assert_ok(kvk_append_many(store, updates, 2, NULL));
    assert_holds(store, "b", 0, "0-524 3360-11999");
    assert_sound(store);
}
END_TEST

START_TEST(session_named_twice_is_refused)
{
    kvk_update updates[3];
    next_step(updates);
    updates[2].session = "a";
    assert_refused(kvk_append_many(store, updates, 3, NULL), KVK_INVALID, "\"a\"");
}
END_TEST

START_TEST(dry_run_of_the_first_stands_for_all)
{
    kvk_update updates[3];
    kvk_change changes[3];
    next_step(updates);
    updates[0].flags = KVK_DRY_RUN;
    remember_store();
    assert_ok(kvk_append_many(store, updates, 3, changes));
    assert_store_unchanged();
    assert_change(changes[2], 3, 0, 3);
    updates[0].flags = 0;
    updates[1].flags = KVK_DRY_RUN;
    assert_refused(kvk_append_many(store, updates, 3, NULL), KVK_INVALID, "KVK_DRY_RUN", "first");
}
END_TEST

START_TEST(batch_of_many_sessions_decodes_in_step)
{
    enum {
        SESSIONS = 200
    };
    static char names[SESSIONS][24];
    static kvk_update updates[SESSIONS];
    for (int64_t position = 0; position < 5; position++) {
        const batch *token =
            planned((batch_plan){"", &plain_layout, .first = position, .tokens = 1});
        for (int i = 0; i < SESSIONS; i++) {
            snprintf(names[i], sizeof names[i], "user %d", i);
            updates[i] = token->update;
            updates[i].session = names[i];
            updates[i].window = 3;
        }
        assert_ok(kvk_append_many(store, updates, SESSIONS, NULL));
    }
    assert_equal(usage_of(store).sessions, SESSIONS);
    for (int i = 0; i < SESSIONS; i++) {
        assert_holds(store, names[i], 1, "2-4");
        assert_intact(names[i]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("many");
    TCase *tests = add_store_case(suite, "many");
    tcase_add_test(tests, each_session_gets_its_own_update);
    tcase_add_loop_test(tests, one_failure_undoes_all, 0, 3);
    tcase_add_test(tests, large_updates_are_published_together_or_not_at_all);
    tcase_add_test(tests, staged_rows_stay_readable_when_their_session_moves);
    tcase_add_test(tests, session_named_twice_is_refused);
    tcase_add_test(tests, dry_run_of_the_first_stands_for_all);
    tcase_add_test(tests, batch_of_many_sessions_decodes_in_step);
    return suite;
}
