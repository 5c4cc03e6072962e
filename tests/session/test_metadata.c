/* Metadata, and the model that a session belongs to. */
#include "support/fixture.h"

#include <stdio.h>

static const kvk_field fields[] = {
    {"weights", "sha256:12"}, {"rope_theta", "10000"}, {"adapter", ""}};
static const kvk_field notes[] = {{"engine", "b9222"}, {"backend", "cpu"}};
static const kvk_model llama = {"llama", fields, 3, notes, 2};

static void assert_fields(const kvk_field *actual, size_t count, const char *expected)
{
    char text[256] = "";
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s=%s;", actual[i].key,
                                   actual[i].value);
    ck_assert_str_eq(text, expected);
}

static void assert_metadata(const char *expected)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_field *metadata = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(find_session(snapshot, "chat"), &metadata, &count));
    assert_fields(metadata, count, expected);
    kvk_snapshot_end(snapshot);
}

static kvk_update with_metadata(int64_t tokens, const kvk_field *metadata, size_t count)
{
    kvk_update update = next_tokens("chat", &plain_layout, tokens);
    update.metadata = metadata;
    update.metadata_count = count;
    return update;
}

static kvk_status append_as(const kvk_model *model)
{
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    update.model = model;
    return kvk_append(store, &update, NULL);
}

START_TEST(metadata_is_set_replaced_and_removed_by_key)
{
    kvk_update update =
        with_metadata(2, (kvk_field[]){{"user", "ann"}, {"é", "ü\n"}, {"a", ""}}, 3);
    int64_t revision = apply(&update).revision;
    assert_metadata("a=;user=ann;é=ü\n;");
    update = with_metadata(0, (kvk_field[]){{"user", "bob"}, {"a", NULL}, {"b", "new"}}, 3);
    ck_assert_int_gt(apply(&update).revision, revision);
    grow_under("chat", &plain_layout, 9, 1, KVK_UNSET);
    assert_ok(kvk_rewind(store, "chat", 0, NULL));
    reopen_store();
    assert_metadata("b=new;user=bob;é=ü\n;");
}
END_TEST

START_TEST(metadata_that_changes_nothing_keeps_the_revision)
{
    kvk_update update = with_metadata(2, &(kvk_field){"user", "ann"}, 1);
    apply(&update);
    remember_store();
    update = with_metadata(0, (kvk_field[]){{"user", "ann"}, {"absent", NULL}}, 2);
    apply(&update);
    assert_store_unchanged();
}
END_TEST

START_TEST(metadata_fails_with_the_rest_of_its_update)
{
    grow_under("chat", &plain_layout, 9, 1, KVK_UNSET);
    kvk_update update = with_metadata(1, &(kvk_field){"user", "ann"}, 1);
    update.sinks = 2;
    assert_refused(kvk_append(store, &update, NULL), KVK_NOT_HELD, "sinks");
    assert_metadata("");
}
END_TEST

static const struct {
    kvk_field fields[2];
    const char *cause;
} bad_fields[] = {
    {{{"a", "1"}, {NULL, "2"}}, "key"},
    {{{"a", "1"}, {"", "2"}}, "key"},
    {{{"a", "1"}, {"\xff", "2"}}, "UTF-8"},
    {{{"a", "1"}, {"b", "\xc3"}}, "UTF-8"},

};

START_TEST(bad_keys_and_values_are_refused)
{
    const kvk_field *bad = bad_fields[_i].fields;
    const char *cause = bad_fields[_i].cause;
    kvk_update update = with_metadata(1, bad, 2);
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, cause);
    assert_refused(append_as(&(kvk_model){"llama", bad, 2, NULL, 0}), KVK_INVALID, cause);
    assert_refused(append_as(&(kvk_model){"llama", NULL, 0, bad, 2}), KVK_INVALID, cause);
}
END_TEST

START_TEST(model_comes_back_sorted_with_its_first_notes)
{
    assert_ok(append_as(&llama));
    const kvk_field reordered[] = {fields[2], fields[0], fields[1]};
    assert_ok(append_as(&(kvk_model){"llama", reordered, 3, &(kvk_field){"engine", "newer"}, 1}));
    assert_ok(append_as(NULL));
    reopen_store();
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_model *model = &find_session(snapshot, "chat")->model;
    ck_assert_str_eq(model->name, "llama");
    assert_fields(model->fields, model->field_count,
                  "adapter=;rope_theta=10000;weights=sha256:12;");
    assert_fields(model->notes, model->note_count, "backend=cpu;engine=b9222;");
    kvk_snapshot_end(snapshot);
}
END_TEST

static const kvk_field other_rope[] = {
    {"weights", "sha256:12"}, {"rope_theta", "500000"}, {"adapter", ""}};
static const kvk_field one_more[] = {
    {"weights", "sha256:12"}, {"rope_theta", "10000"}, {"adapter", ""}, {"zoom", "2"}};
static const struct {
    kvk_model model;
    const char *words[3];
} others[] = {
    {{"mistral", fields, 3, NULL, 0}, {"mistral", "llama"}},
    {{"", fields, 3, NULL, 0}, {"llama"}},
    {{"llama", other_rope, 3, NULL, 0}, {"rope_theta", "10000", "500000"}},
    {{"llama", fields, 2, NULL, 0}, {"adapter"}},
    {{"llama", fields, 2, &fields[2], 1}, {"adapter"}},
    {{"llama", one_more, 4, NULL, 0}, {"zoom"}},
};

START_TEST(another_model_is_refused_naming_the_field)
{
    assert_ok(append_as(&llama));
    const kvk_model *other = &others[_i].model;
    const char *const *words = others[_i].words;
    assert_refused(append_as(other), KVK_WRONG_MODEL, "\"chat\"", words[0], words[1], words[2]);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_fails(kvk_check(session, other, &plain_layout), KVK_WRONG_MODEL, words[0]);
    assert_ok(kvk_check(session, &llama, &plain_layout));
    assert_ok(kvk_check(session, NULL, NULL));
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(unknown_model_is_not_a_wildcard)
{
    assert_ok(append_as(NULL));
    assert_ok(append_as(&(kvk_model){.name = ""}));
    assert_refused(append_as(&(kvk_model){.name = "llama"}), KVK_WRONG_MODEL, "llama");
}
END_TEST

START_TEST(malformed_model_is_refused)
{
    const kvk_field twins[] = {{"twin", "1"}, {"twin", "2"}};
    assert_refused(append_as(&(kvk_model){"m", twins, 2, NULL, 0}), KVK_INVALID, "twin");
    assert_refused(append_as(&(kvk_model){.name = NULL}), KVK_INVALID, "name");
    assert_refused(append_as(&(kvk_model){.name = "\xed\xa0\x80"}), KVK_INVALID, "UTF-8");
    assert_refused(append_as(&(kvk_model){.name = "m", .field_count = 1}), KVK_INVALID, "fields");
    assert_refused(append_as(&(kvk_model){"m", &(kvk_field){"key", NULL}, 1, NULL, 0}), KVK_INVALID,
                   "value");
}
END_TEST

START_TEST(last_value_for_a_key_wins)
{
    kvk_update update = with_metadata(1, (kvk_field[]){{"a", "1"}, {"a", NULL}, {"a", "3"}}, 3);
    apply(&update);
    assert_metadata("a=3;");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("metadata");
    TCase *tests = add_store_case(suite, "metadata");
    tcase_add_test(tests, metadata_is_set_replaced_and_removed_by_key);
    tcase_add_test(tests, metadata_that_changes_nothing_keeps_the_revision);
    tcase_add_test(tests, metadata_fails_with_the_rest_of_its_update);
    tcase_add_loop_test(tests, bad_keys_and_values_are_refused, 0, COUNT(bad_fields));
    tcase_add_test(tests, model_comes_back_sorted_with_its_first_notes);
    tcase_add_loop_test(tests, another_model_is_refused_naming_the_field, 0, COUNT(others));
    tcase_add_test(tests, unknown_model_is_not_a_wildcard);
    tcase_add_test(tests, malformed_model_is_refused);
    tcase_add_test(tests, last_value_for_a_key_wins);
    return suite;
}
