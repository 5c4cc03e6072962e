/* Naming, listing, renaming and deleting sessions. */
#include "support/fixture.h"

static void assert_list(const char *const *expected, size_t expected_count)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    assert_equal(count, expected_count);
    for (size_t i = 0; i < expected_count; i++)
        ck_assert_str_eq(names[i], expected[i]);
    kvk_snapshot_end(snapshot);
    assert_equal(usage_of(store).sessions, expected_count);
}

START_TEST(any_text_is_a_name_and_the_list_is_in_byte_order)
{
    static const char *const names[] = {"\x01", " ",   "%s%n", "../escape", "Z", "a",
                                        "a\nb", "a/b", "ab",   "store",     "é", "🙂"};
    assert_list(NULL, 0);
    size_t files = entry_count(STORE_PATH);
    for (size_t i = 0; i < COUNT(names); i++)
        grow(names[i * 5 % COUNT(names)], &plain_layout, (int64_t)(i * 5 % COUNT(names)));
    reopen_store();
    assert_list(names, COUNT(names));
    for (size_t i = 0; i < COUNT(names); i++)
        assert_equal(describe(store, names[i]).position, i);
    assert_equal(entry_count(STORE_PATH), files);
    assert_equal(entry_count("."), 1);
}
END_TEST

static const char *const bad_names[][2] = {
    {NULL, "name"},
    {"", "name"},
    {"\x80", "UTF-8"},
    {"a\xc3", "UTF-8"},
    {"\xc0\xaf", "UTF-8"},
    {"\xe0\x80\xaf", "UTF-8"},
    {"\xed\xa0\x80", "UTF-8"},
    {"\xf4\x90\x80\x80", "UTF-8"},
};

START_TEST(bad_name_is_refused_everywhere)
{
    const char *name = bad_names[_i][0];
    const char *cause = bad_names[_i][1];
    grow("chat", &plain_layout, 1);
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.session = name;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, cause);
    assert_refused(kvk_trim(store, name, 1, KVK_UNSET, NULL), KVK_INVALID, cause);
    assert_refused(kvk_rewind(store, name, 0, NULL), KVK_INVALID, cause);
    assert_refused(kvk_rename(store, "chat", name), KVK_INVALID, cause);
    assert_refused(kvk_rename(store, name, "other"), KVK_INVALID, cause);
    assert_refused(kvk_delete(store, (const char *[]){"chat", name}, 2), KVK_INVALID, cause);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = NULL;
    assert_fails(kvk_find(snapshot, name, &session), KVK_INVALID, cause);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(renamed_session_carries_on)
{
    grow_under("draft", &sliding_layout, 5000, 4500, 2);
    assert_ok(kvk_rename(store, "draft", "final"));
    assert_list((const char *[]){"final"}, 1);
    assert_change(grow_under("final", &sliding_layout, 1, 3, KVK_UNSET), 5, 4498, 5001);
    assert_change(grow("draft", &plain_layout, 1), 1, 0, 1);
    assert_intact("final");
    assert_intact("draft");
}
END_TEST

START_TEST(rename_overwrites_nothing)
{
    grow("a", &plain_layout, 1);
    grow("b", &plain_layout, 2);
    assert_refused(kvk_rename(store, "a", "b"), KVK_CONFLICT, "\"b\"");
    assert_refused(kvk_rename(store, "a", "a"), KVK_CONFLICT, "\"a\"");
    assert_refused(kvk_rename(store, "c", "d"), KVK_NOT_FOUND, "\"c\"");
}
END_TEST

START_TEST(delete_takes_all_or_none)
{
    grow("a", &plain_layout, 1);
    grow("ab", &plain_layout, 2);
    grow("b", &plain_layout, 3);
    assert_refused(kvk_delete(store, (const char *[]){"a", "c", "b"}, 3), KVK_NOT_FOUND, "\"c\"");
    assert_ok(kvk_delete(store, (const char *[]){"b", "a"}, 2));
    assert_list((const char *[]){"ab"}, 1);
    assert_intact("ab");
}
END_TEST

START_TEST(deleting_every_session_leaves_no_live_bytes)
{
    assert_equal(usage_of(store).live_bytes, 0);
    kvk_update update =
        planned((batch_plan){"a", &hybrid_layout, .tokens = 9000, .state_position = 9000})->update;
    kvk_span span = pattern_span(0, 5, 8500);
    update.spans = &span;
    update.span_count = 1;
    update.metadata = &(kvk_field){"user", "ann"};
    update.metadata_count = 1;
    apply(&update);
    shape built = {0};
    grow_under("b", shape_add_bytes(&built, 300 * KIB), 40, 30, 2);
    grow("b", &built.layout, 1);
    kvk_usage usage = usage_of(store);
    ck_assert_uint_ge(usage.live_bytes, describe(store, "a").bytes + describe(store, "b").bytes);
    assert_equal(usage.file_bytes, file_size(DATA_PATH));
    assert_equal(usage.format_version, KVK_FORMAT_VERSION);

    assert_ok(kvk_delete(store, (const char *[]){"a", "b"}, 2));
    assert_list(NULL, 0);
    assert_equal(usage_of(store).live_bytes, 0);
}
END_TEST

START_TEST(verify_of_a_missing_session_is_not_damage)
{
    grow("a", &plain_layout, 1);
    kvk_verify_options options = kvk_verify_options_init();
    options.sessions = (const char *[]){"a", "b"};
    options.session_count = 2;
    assert_fails(kvk_verify(store, &options), KVK_NOT_FOUND, "\"b\"");
    options.session_count = 1;
    assert_ok(kvk_verify(store, &options));
    assert_ok(kvk_verify(store, NULL));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("names");
    TCase *tests = add_store_case(suite, "names");
    tcase_add_test(tests, any_text_is_a_name_and_the_list_is_in_byte_order);
    tcase_add_loop_test(tests, bad_name_is_refused_everywhere, 0, COUNT(bad_names));
    tcase_add_test(tests, renamed_session_carries_on);
    tcase_add_test(tests, rename_overwrites_nothing);
    tcase_add_test(tests, delete_takes_all_or_none);
    tcase_add_test(tests, deleting_every_session_leaves_no_live_bytes);
    tcase_add_test(tests, verify_of_a_missing_session_is_not_damage);
    return suite;
}
