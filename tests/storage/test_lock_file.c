/* A lock.mdb that goes missing. */
#include "support/fixture.h"

#include <stdio.h>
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

Suite *test_suite(void)
{
    Suite *suite = suite_create("lock file");
    tcase_add_test(add_store_case(suite, "lock file"),
                   deleted_lock_file_is_not_replaced_under_its_users);
    return suite;
}
