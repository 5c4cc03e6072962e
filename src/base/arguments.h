/* Checks of what callers pass in, shared by the public functions. */
#ifndef KVK_BASE_ARGUMENTS_H
#define KVK_BASE_ARGUMENTS_H

#include "base/failure.h"

#define MIB (1 << 20)

/* Returns from the caller if an argument is NULL. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return FAIL(KVK_INVALID, "`%s` is NULL, but is needed", #argument);                    \
    } while (0)

/* The bytes of the character that a text begins with, or 0 for anything that RFC 3629 forbids. */
size_t utf8_character(const char *text, uint32_t *character);

/* UTF-8 of at most `limit` bytes, which may be empty. `what` names it in a message. */
kvk_status text_check(const char *text, size_t limit, const char *what);

/* UTF-8 of 1 to KVK_MAX_NAME bytes. */
kvk_status name_check(const char *name, const char *what);

/* Copies a struct that begins with its size over `defaults`. `given` may be NULL. An earlier
 * release's is smaller, so never read one in place. */
kvk_status options_take(void *defaults, const void *given, const char *type);

/* Reports progress, and fails if the caller asks to stop. */
kvk_status progress_report(const kvk_progress *progress, uint64_t done, uint64_t total);

typedef struct progress_meter {
    kvk_progress progress;
    uint64_t done, total;
} progress_meter;

/* Adds to what is done, and reports it. */
kvk_status meter_add(progress_meter *meter, uint64_t bytes);

#endif
