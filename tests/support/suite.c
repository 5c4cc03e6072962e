#include "support/suite.h"

#include "support/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TIMEOUT_SECONDS = 120
};

static char root[PATH_MAX];
static char directory[PATH_MAX + 16];

static void enter_directory(void)
{
    snprintf(directory, sizeof directory, "%s/XXXXXX", root);
    ck_assert_ptr_nonnull(mkdtemp(directory));
    ck_assert_int_eq(chdir(directory), 0);
}

static void leave_directory(void)
{
    ck_assert_int_eq(chdir(root), 0);
    ck_assert(remove_tree(directory));
}

TCase *add_case(Suite *suite, const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, enter_directory, leave_directory);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    suite_add_tcase(suite, tests);
    return tests;
}

int64_t setting(const char *name, int64_t fallback)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;
    char *end = NULL;
    errno = 0;
    int64_t value = strtoll(text, &end, 0);
    if (errno || *end || value < 0) {
        fprintf(stderr, "%s must be a whole number, not \"%s\"\n", name, text);
        exit(EXIT_FAILURE);
    }
    return value;
}

/* A test that fails never reaches its teardown, so the runner owns the root. */
static bool make_root(void)
{
    const char *temporary = getenv("TMPDIR");
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/kvkeep-test-XXXXXX",
             temporary && *temporary ? temporary : "/tmp");
    if (mkdtemp(pattern) && realpath(pattern, root))
        return true;
    perror(pattern);
    return false;
}

int main(void)
{
    SRunner *runner = srunner_create(test_suite());
    bool passed = make_root();
    if (passed) {
        srunner_run_all(runner, CK_ENV);
        passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
        passed = remove_tree(root) && passed;
    }
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
