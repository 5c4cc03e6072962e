/* Listing and deleting all the sessions of one scope. */
#include "session/talk.h"

#include <stdlib.h>

static size_t told;
static uint64_t freed;

static void note_drop(void *context, const char *session, uint64_t bytes)
{
    (void)context;
    ck_assert(!has_session(store, session));
    told++;
    freed += bytes;
}

static talk *save_in(const char *scope, const char *name, uint32_t salt, uint32_t flags)
{
    talk *said = talk_part(talk_new(name, &plain_layout, 0), 0, salt);
    said->prompt.scope = scope;
    talk_save(said, 20, flags);
    return said;
}

/* Alice has four sessions: a pinned one, an unnamed one, a chat, and the chat's first answer. */
static void fill(void)
{
    save_in("alice", "pinned", 1, KVK_PIN);
    save_in("alice", NULL, 2, 0);
    /* This name sorts before those of unnamed sessions, which then go with it. */
    talk *chat = talk_part(save_in("alice", "1", 3, 0), 10, 4);
    talk_resume(chat);
    talk_save(chat, 20, 0);
    save_in("alice2", "longer", 1, 0);
    save_in("Alice", "capital", 1, 0);
    save_in(NULL, "none", 1, 0);
}

static size_t count_in(const char *scope)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list_scope(snapshot, scope, &names, &count));
    for (size_t i = 0; i < count; i++) {
        ck_assert_str_eq(find_session(snapshot, names[i])->scope, scope);
        ck_assert(i == 0 || strcmp(names[i - 1], names[i]) < 0);
    }
    kvk_snapshot_end(snapshot);
    return count;
}

START_TEST(scope_is_listed_and_deleted_whole_and_alone)
{
    fill();
    assert_equal(count_in("alice"), 4);
    assert_equal(count_in("alice2"), 1);
    uint64_t before = usage_of(store).live_bytes;
    assert_ok(kvk_delete_scope(store, "alice", &(kvk_drops){.report = note_drop}));
    assert_sessions("capital longer none");
    assert_equal(told, 4);
    assert_equal(freed, before - usage_of(store).live_bytes);
    assert_ok(kvk_delete_scope(store, "Alice", NULL));
    assert_sessions("longer none");
}
END_TEST

START_TEST(scope_with_no_sessions_is_no_failure)
{
    fill();
    assert_equal(count_in("ali"), 0);
    remember_store();
    assert_ok(kvk_delete_scope(store, "ali", &(kvk_drops){.report = note_drop}));
    assert_store_unchanged();
    assert_equal(told, 0);
}
END_TEST

static void assert_scope_refused(const char *scope, kvk_status status, const char *words)
{
    const char *const *names = NULL;
    size_t count = 0;
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(kvk_list_scope(snapshot, scope, &names, &count), status, words);
    kvk_snapshot_end(snapshot);
    uint64_t sessions = usage_of(store).sessions;
    assert_fails(kvk_delete_scope(store, scope, NULL), status, words);
    assert_equal(usage_of(store).sessions, sessions);
}

START_TEST(empty_scope_is_refused)
{
    fill();
    assert_scope_refused("", KVK_INVALID, "the scope is empty");
    assert_scope_refused(NULL, KVK_INVALID, "the scope");
    assert_scope_refused("\xff", KVK_INVALID, "UTF-8");
}
END_TEST

START_TEST(session_whose_scope_is_unreadable_is_named_until_a_repair)
{
    fill();
    save_in("unreadable", "suspect", 1, 0);
    close_store();
    size_t size = 0;
    char *data = read_file(DATA_PATH, &size);
    for (char *at = data; (at = memmem(at, size - (size_t)(at - data), "unreadable", 10));)
        *at ^= 1;
    write_file(DATA_PATH, data, size);
    free(data);
    reopen_store();
    assert_scope_refused("alice", KVK_DAMAGED, "\"suspect\"");
    assert_ok(kvk_repair(store, NULL));
    assert_ok(kvk_delete_scope(store, "alice", NULL));
    assert_sessions("capital longer none");
}
END_TEST

START_TEST(deleted_name_begins_again_as_an_exact_session)
{
    kvk_update update = next_tokens("chat", &plain_layout, 20);
    update.scope = "alice";
    apply(&update);
    assert_ok(kvk_delete_scope(store, "alice", NULL));
    grow("chat", &plain_layout, 5);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("scopes");
    TCase *tests = add_store_case(suite, "scopes");
    tcase_add_test(tests, scope_is_listed_and_deleted_whole_and_alone);
    tcase_add_test(tests, scope_with_no_sessions_is_no_failure);
    tcase_add_test(tests, empty_scope_is_refused);
    tcase_add_test(tests, session_whose_scope_is_unreadable_is_named_until_a_repair);
    tcase_add_test(tests, deleted_name_begins_again_as_an_exact_session);
    return suite;
}
