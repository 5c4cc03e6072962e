/* Stands in for Check's library, which Debian's cross compiler lacks. Each test runs as it is
 * added, and the first failure ends the program. */
#include "core/numeric/vector.h"
#include "support/suite.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static int passed;

Suite *suite_create(const char *name)
{
    (void)name;
    return NULL;
}

TCase *add_case(Suite *suite, const char *name)
{
    (void)suite, (void)name;
    return NULL;
}

void _tcase_add_test(TCase *tests, const TTest *test, int signal, int status, int start, int end)
{
    (void)tests, (void)signal, (void)status;
    puts(test->name);
    for (int i = start; i < end; i++, passed++) {
        fesetround(FE_TONEAREST);
        ck_assert_msg(vector_available(), "the NEON code is not in use");
        test->fn(i);
    }
}

void _mark_point(const char *file, int number)
{
    (void)file, (void)number;
}

void _ck_assert_failed(const char *file, int number, const char *expression, const char *format,
                       ...)
{
    printf("%s:%d: %s: ", file, number, expression);
    va_list arguments;
    va_start(arguments, format);
    if (format)
        vprintf(format, arguments);
    va_end(arguments);
    puts("");
    exit(EXIT_FAILURE);
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    test_suite();
    return passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
