/* Opening and closing a handle. */
#include "base/arguments.h"
#include "session/use.h"

#include <stdlib.h>

/* Uses and counts are hints, and not worth a long wait or a second sync. */
#define CLOSE_WAIT_MS 1000

static kvk_status options_check(const kvk_open_options *options)
{
    if ((unsigned)options->access > KVK_SALVAGE)
        return FAIL(KVK_INVALID,
                    "the access must be KVK_CREATE, KVK_WRITE, KVK_INSPECT or KVK_SALVAGE");
    if ((unsigned)options->durability > KVK_NO_SYNC)
        return FAIL(KVK_INVALID, "the durability must be KVK_DURABLE, KVK_RELAXED or KVK_NO_SYNC");
    if ((options->mode & ~0777U) != 0 || (options->mode & 0600U) != 0600)
        return FAIL(KVK_INVALID,
                    "the mode %#" PRIo32
                    " must be permissions that let the owner read and write, such as 0600 or 0660",
                    options->mode);
    if (options->timeout_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the time-out must be 0 or more, or KVK_UNSET");
    return KVK_OK;
}

kvk_status kvk_open(const char *path, const kvk_open_options *options, kvk_store **store)
{
    REQUIRE(store);
    *store = NULL;
    REQUIRE(path);
    if (path[0] == '\0')
        return FAIL(KVK_INVALID, "the store's path is empty");
    kvk_store opened = {.options = kvk_open_options_init()};
    TRY(options_take(&opened.options, options, "kvk_open_options"));
    TRY(options_check(&opened.options));
    opened.options.mode &= 0666U;
    kvk_store *handle = malloc(sizeof *handle);
    if (!handle)
        return FAIL_MEMORY();
    kvk_status status = env_open(path, &opened);
    if (status != KVK_OK) {
        free(handle);
        return status;
    }
    *handle = opened;
    *store = handle;
    return KVK_OK;
}

void kvk_close(kvk_store *store)
{
    if (!store)
        return;
    kvk_open_options *options = &store->options;
    if (options->timeout_ms == KVK_UNSET || options->timeout_ms > CLOSE_WAIT_MS)
        options->timeout_ms = CLOSE_WAIT_MS;
    if (options->durability == KVK_DURABLE)
        options->durability = KVK_RELAXED;
    options->waiting = (kvk_waiting){0};
    error_message latest;
    error_save(&latest);
    (void)uses_commit(store);
    error_restore(&latest);
    env_release(store->env);
    free(store);
}

const char *kvk_store_path(const kvk_store *store)
{
    return store ? store->env->path : NULL;
}

kvk_status kvk_sync(kvk_store *store)
{
    REQUIRE(store);
    /* Counts that a full disk has no room for must not keep changes from being synced. */
    kvk_status status = uses_commit(store);
    return status == KVK_OK || status == KVK_NO_SPACE ? txn_sync(store) : status;
}
