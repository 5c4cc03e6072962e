/* Checks of what callers pass in, shared by the public functions. */
#ifndef KVK_BASE_ARGUMENTS_H
#define KVK_BASE_ARGUMENTS_H

#include "base/failure.h"

/* Returns from the caller if an argument is NULL. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return FAIL(KVK_INVALID, "`%s` is NULL, but is needed", #argument);                    \
    } while (0)

/* UTF-8 of at most `limit` bytes, which may be empty. `what` names it in a message. */
kvk_status text_check(const char *text, size_t limit, const char *what);

/* UTF-8 of 1 to KVK_MAX_NAME bytes. */
kvk_status name_check(const char *name, const char *what);

/* Copies a struct that begins with its size over `defaults`. `given` may be NULL. */
kvk_status options_take(void *defaults, const void *given, const char *type);

/* Reports progress, and fails if the caller asks to stop. */
kvk_status progress_report(const kvk_progress *progress, uint64_t done, uint64_t total);

#endif
