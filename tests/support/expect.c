#include "support/expect.h"

#include <check.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static char context[512];

void set_context(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
}

void fail_at(place at, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const char *slash = strrchr(at.file, '/');
    ck_abort_msg("%s:%d: %s%s%s", slash ? slash + 1 : at.file, at.line, context,
                 *context ? ": " : "", message);
    abort();
}

void expect_status(place at, const char *call, kvk_status actual, kvk_status expected,
                   const char *const *texts)
{
    char message[1024] = "";
    if (actual != KVK_OK)
        snprintf(message, sizeof message, "%s", kvk_error());
    if (actual != expected)
        fail_at(at, "%s gave %s, not %s: %s", call, kvk_status_name(actual),
                kvk_status_name(expected), message);
    if (actual != KVK_OK && !*message)
        fail_at(at, "%s failed without a message", call);
    for (; *texts; texts++)
        if (!strstr(message, *texts))
            fail_at(at, "the message of %s lacks '%s': %s", call, *texts, message);
}

void expect_equal(place at, const char *what, int64_t actual, int64_t expected)
{
    if (actual != expected)
        fail_at(at, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

void expect_bytes(place at, const char *what, const void *actual, const void *expected, size_t size)
{
    if (size == 0 || memcmp(actual, expected, size) == 0)
        return;
    const uint8_t *left = actual;
    const uint8_t *right = expected;
    size_t i = 0;
    while (left[i] == right[i])
        i++;
    fail_at(at, "byte %zu of %zu in %s is %#x, not %#x", i, size, what, left[i], right[i]);
}

void expect_ranges(place at, const kvk_ranges *ranges, const char *text)
{
    char actual[KVK_MAX_RANGES * 48] = "";
    size_t length = 0;
    for (size_t i = 0; i < ranges->count; i++) {
        kvk_range range = ranges->at[i];
        length += (size_t)snprintf(actual + length, sizeof actual - length, "%s%" PRId64,
                                   i ? " " : "", range.begin);
        if (range.end != range.begin + 1)
            length += (size_t)snprintf(actual + length, sizeof actual - length, "-%" PRId64,
                                       range.end - 1);
    }
    if (strcmp(actual, text) != 0)
        fail_at(at, "the positions are '%s', not '%s'", actual, text);
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);
    assert_that(memory, "no memory for %zu bytes", size);
    return memory;
}
