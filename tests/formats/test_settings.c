/* Scopes, pins and budgets. */
#include "transfer.h"

static void grow_as(const char *name, const char *scope, uint32_t flags, int64_t tokens)
{
    kvk_update update = next_tokens(name, &plain_layout, tokens);
    update.scope = scope;
    update.flags = flags;
    apply(&update);
}

static kvk_status import_in(const char *scope, const char *name)
{
    kvk_import_options options = kvk_import_options_init();
    options.scope = scope;
    return import_with(name, "file", &options);
}

static void assert_scope(const char *name, const char *scope)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    ck_assert_str_eq(find_session(snapshot, name)->scope, scope);
    kvk_snapshot_end(snapshot);
}

START_TEST(scope_and_pin_survive)
{
    grow_as("chat", "acme", KVK_PIN, 5);
    assert_ok(export_to("chat", "file"));
    assert_ok(import_as("copy", "file"));
    assert_scope("copy", "acme");
    assert_equal(describe(store, "copy").pinned, true);
}
END_TEST

START_TEST(scope_option_does_not_override_the_files)
{
    grow_as("chat", "acme", 0, 5);
    assert_ok(export_to("chat", "file"));
    assert_refused(import_in("other", "copy"), KVK_WRONG_MODEL, "\"acme\", not \"other\"");
    assert_refused(import_in("", "copy"), KVK_WRONG_MODEL, "scope");
    assert_ok(import_in("acme", "copy"));
}
END_TEST

START_TEST(file_never_extends_another_scope)
{
    grow_as("chat", NULL, 0, 5);
    assert_ok(export_to("chat", "file"));
    assert_ok(import_in("acme", "copy"));
    assert_scope("copy", "acme");
    grow_as("chat", NULL, 0, 5);
    assert_ok(export_to("chat", "file"));
    assert_fails(import_in("other", "copy"), KVK_WRONG_MODEL, "scope is not \"other\"");
    assert_that(!strstr(kvk_error(), "acme"), "the message names the session's scope");
    assert_refused(import_as("copy", "file"), KVK_WRONG_MODEL, "scope");
    assert_ok(import_in("acme", "copy"));
    assert_equal(imported.position, 10);
    assert_ok(import_over("copy", "file"));
    assert_scope("copy", "");
}
END_TEST

START_TEST(only_replacing_unpins)
{
    grow_as("chat", NULL, 0, 9);
    grow_as("copy", NULL, KVK_PIN, 5);
    assert_ok(export_to("chat", "file"));
    assert_ok(import_as("copy", "file"));
    assert_equal(describe(store, "copy").pinned, true);
    assert_ok(export_to("copy", "pinned"));
    assert_ok(import_over("copy", "file"));
    assert_equal(describe(store, "copy").pinned, false);
    assert_ok(import_as("copy", "pinned"));
    assert_equal(describe(store, "copy").pinned, true);
}
END_TEST

static void note_drop(void *context, const char *session, uint64_t bytes)
{
    ck_assert_str_eq(session, "chat");
    *(uint64_t *)context += bytes;
}

START_TEST(import_reports_what_the_budget_dropped)
{
    grow_as("chat", NULL, 0, 1000);
    assert_ok(export_to("chat", "file"));
    assert_ok(kvk_set_budget(store, usage_of(store).live_bytes * 3 / 2));
    uint64_t freed = 0;
    kvk_import_options options = kvk_import_options_init();
    options.drops = (kvk_drops){note_drop, &freed};
    assert_ok(import_with("copy", "file", &options));
    assert_equal(imported.dropped_sessions, 1);
    assert_that(freed >= 64000, "too few bytes were reported");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("settings");
    TCase *tests = add_store_case(suite, "settings");
    tcase_add_test(tests, scope_and_pin_survive);
    tcase_add_test(tests, scope_option_does_not_override_the_files);
    tcase_add_test(tests, file_never_extends_another_scope);
    tcase_add_test(tests, only_replacing_unpins);
    tcase_add_test(tests, import_reports_what_the_budget_dropped);
    return suite;
}
