/* Failing with a code and a message. The message itself lives in the core library alone. */
#ifndef KVK_BASE_FAILURE_H
#define KVK_BASE_FAILURE_H

#include "kvkeep.h"

#include <assert.h>
#include <inttypes.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        kvk_status try_status = (call);                                                            \
        if (try_status != KVK_OK)                                                                  \
            return try_status;                                                                     \
    } while (0)

/* As kvk_fail(), in a form whose result the compiler and the analyser can see. */
#define FAIL(status, ...) (kvk_fail((status), __VA_ARGS__), (kvk_status)(status))

#define FAIL_MEMORY() FAIL(KVK_NO_MEMORY, "out of memory; free some and try again")

/* Fails with "`action`: what errno says", under the status that errno stands for. */
kvk_status fail_errno(const char *action);

#endif
