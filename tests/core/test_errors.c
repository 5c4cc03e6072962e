#include "support/expect.h"
#include "support/suite.h"

#include <pthread.h>

static void *fail_on_this_thread(void *seen_empty)
{
    *(bool *)seen_empty = !*kvk_error();
    kvk_fail(KVK_IO, "the other thread's");
    return NULL;
}

START_TEST(every_status_has_its_own_word)
{
    for (int status = KVK_OK; status <= KVK_FORKED; status++)
        for (int other = KVK_OK; other < status; other++)
            ck_assert_str_ne(kvk_status_name((kvk_status)status),
                             kvk_status_name((kvk_status)other));
    ck_assert_str_eq(kvk_status_name(KVK_NOT_FOUND), "not_found");
    ck_assert_ptr_nonnull(kvk_status_name((kvk_status)31));
}
END_TEST

START_TEST(message_can_be_built_on_the_one_before)
{
    assert_equal(kvk_fail(KVK_INVALID, "line %d is bad", 3), KVK_INVALID);
    assert_equal(kvk_fail(KVK_IO, "%s: %s", "steps.jsonl", kvk_error()), KVK_IO);
    ck_assert_str_eq(kvk_error(), "steps.jsonl: line 3 is bad");
}
END_TEST

START_TEST(overlong_message_keeps_its_beginning)
{
    kvk_fail(KVK_IO, "start%*s", 1 << 20, "end");
    assert_equal(strncmp(kvk_error(), "start ", 6), 0);
}
END_TEST

START_TEST(each_thread_has_its_own_message)
{
    kvk_fail(KVK_INVALID, "this thread's");
    pthread_t thread;
    bool seen_empty = false;
    assert_equal(pthread_create(&thread, NULL, fail_on_this_thread, &seen_empty), 0);
    assert_equal(pthread_join(thread, NULL), 0);
    ck_assert(seen_empty);
    ck_assert_str_eq(kvk_error(), "this thread's");
}
END_TEST

START_TEST(loaded_version_is_the_headers)
{
    ck_assert_str_eq(kvk_version(), KVK_VERSION);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("errors");
    TCase *tests = add_case(suite, "errors");
    tcase_add_test(tests, every_status_has_its_own_word);
    tcase_add_test(tests, message_can_be_built_on_the_one_before);
    tcase_add_test(tests, overlong_message_keeps_its_beginning);
    tcase_add_test(tests, each_thread_has_its_own_message);
    tcase_add_test(tests, loaded_version_is_the_headers);
    return suite;
}
