/* Assertions about calls into the library. Unlike Check's own they write nothing
 * when they pass, so they suit inner loops. */
#ifndef TESTS_EXPECT_H
#define TESTS_EXPECT_H

#include <kvkeep.h>

typedef struct place {
    const char *file;
    int line;
} place;

#define HERE ((place){__FILE__, __LINE__})

/* The call succeeds; if not, the failure shows kvk_error(). */
#define assert_ok(call) expect_status(HERE, #call, (call), KVK_OK, (const char *const[]){NULL})

/* The call fails with `status`, and its message has each of the given texts. */
#define assert_fails(call, status, ...)                                                            \
    expect_status(HERE, #call, (call), (status), (const char *const[]){__VA_ARGS__, NULL})

#define assert_that(condition, ...) ((condition) ? (void)0 : fail_at(HERE, __VA_ARGS__))

#define assert_equal(actual, expected)                                                             \
    expect_equal(HERE, #actual, (int64_t)(actual), (int64_t)(expected))

#define assert_bytes(actual, expected, size)                                                       \
    expect_bytes(HERE, #actual, (actual), (expected), (size))

/* A set of positions, written with inclusive ends: "0-3 92-99", "7" or "". */
#define assert_ranges(ranges, text) expect_ranges(HERE, (ranges), (text))

/* Says what the test is doing, for the message of any later failure. */
void set_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void fail_at(place at, const char *format, ...) __attribute__((format(printf, 2, 3)));

void expect_status(place at, const char *call, kvk_status actual, kvk_status expected,
                   const char *const *texts);
void expect_equal(place at, const char *what, int64_t actual, int64_t expected);
void expect_bytes(place at, const char *what, const void *actual, const void *expected,
                  size_t size);
void expect_ranges(place at, const kvk_ranges *ranges, const char *text);

/* Zeroed memory for the caller to free(). Never NULL, even for 0 bytes. */
void *allocate(size_t size);

#endif
