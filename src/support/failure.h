/* How the optional libraries fail, and are cancelled. */
#ifndef KVF_FAILURE_H
#define KVF_FAILURE_H

#include "kvkeep.h"

#include <inttypes.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        kvk_status tried_ = (call);                                                                \
        if (tried_ != KVK_OK)                                                                      \
            return tried_;                                                                         \
    } while (0)

/* kvk_fail(), in a form whose result the compiler and the analyzer can see. */
#define FAIL(status, ...) (kvk_fail((status), __VA_ARGS__), (kvk_status)(status))
#define FAIL_NO_MEMORY() FAIL(KVK_NO_MEMORY, "out of memory")

#define MIB (1 << 20)

/* Fails with "`action`: what errno says", under the status that errno stands for. */
kvk_status kvf_fail_errno(const char *action);

/* Copies a caller's struct, which begins with its size and may be NULL, over the defaults. An
 * earlier release's is smaller, so never read one in place. */
kvk_status kvf_take_options(void *defaults, const void *options);

/* Whether `path` ends in the name of one of a store's files. */
bool kvf_is_store_file(const char *path);

typedef struct kvf_meter {
    kvk_progress progress;
    uint64_t done, total;
} kvf_meter;

/* Adds to what is done and reports it. KVK_CANCELLED if the caller says stop. */
kvk_status kvf_meter_add(kvf_meter *meter, uint64_t bytes);

#endif
