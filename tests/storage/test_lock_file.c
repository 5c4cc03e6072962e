/* A store's files that go missing, or are replaced, while it is open. */
#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static kvk_status open_in_another_process(void)
{
    pid_t child = fork();
    if (child == 0) {
        kvk_store *other = NULL;
        _exit((int)kvk_open(STORE_PATH, NULL, &other));
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFEXITED(status));
    return (kvk_status)WEXITSTATUS(status);
}

START_TEST(deleted_lock_file_is_not_replaced_under_its_users)
{
    grow("chat", &plain_layout, 3);
    ck_assert_int_eq(remove(STORE_PATH "/lock.mdb"), 0);
    assert_equal(open_in_another_process(), KVK_BUSY);
    assert_equal(open_in_another_process(), KVK_BUSY);
    grow("chat", &plain_layout, 3);
    close_store();
    assert_equal(open_in_another_process(), KVK_OK);
    reopen_store();
    assert_holds(store, "chat", 0, "0-5");
}
END_TEST

START_TEST(data_file_that_was_restored_under_its_users_is_refused)
{
    grow("chat", &plain_layout, 3);
    close_store();
    size_t size = 0;
    void *image = read_file(DATA_PATH, &size);
    write_file("copy", image, size);
    free(image);
    reopen_store();
    grow("chat", &plain_layout, 3);
    ck_assert_int_eq(rename("copy", DATA_PATH), 0);
    assert_equal(open_in_another_process(), KVK_BUSY);
    reopen_store();
    assert_holds(store, "chat", 0, "0-2");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("lock file");
    TCase *tests = add_store_case(suite, "lock file");
    tcase_add_test(tests, deleted_lock_file_is_not_replaced_under_its_users);
    tcase_add_test(tests, data_file_that_was_restored_under_its_users_is_refused);
    return suite;
}
