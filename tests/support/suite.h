/* How a test program is put together. The support library has main(). */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define KIB INT64_C(1024)
#define MIB (1024 * KIB)

/* Every test_*.c defines this. */
Suite *test_suite(void);

/* Adds a case whose tests each start in an empty, temporary working directory.
 * They time out after two minutes, times CK_TIMEOUT_MULTIPLIER. */
TCase *add_case(Suite *suite, const char *name);

/* A number from the environment, by which a run is made longer or repeated. */
int64_t setting(const char *name, int64_t fallback);

#endif
