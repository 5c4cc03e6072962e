#include "serve/store.h"

#include "common/human.h"
#include "common/store.h"
#include "kvkeep/serve/serve.h"
#include "serve/guard.h"
#include "serve/journal.h"

#include <sys/statvfs.h>

enum {
    WRITER_WAIT_MS = 2000,
    MIB = 1 << 20,
    GIB = 1 << 30
};

static uint64_t budget_for_disk(const char *path)
{
    struct statvfs disk;
    if (statvfs(path, &disk) != 0 || disk.f_blocks == 0)
        return GIB;
    uint64_t tenth = disk.f_blocks / 10, half_of_free = disk.f_bavail / 2;
    uint64_t bytes = (tenth < half_of_free ? tenth : half_of_free) * disk.f_frsize;
    return bytes < MIB ? MIB : bytes - bytes % (bytes < 4ULL * GIB ? MIB : GIB);
}

static kvk_status set_budget(kvk_store *store, bool is_new)
{
    if (serve_flags.budget.bytes == KVK_UNSET)
        return is_new ? kvk_set_budget(store, budget_for_disk(kvk_store_path(store))) : KVK_OK;
    TRY(limit_check(&serve_flags.budget, store));
    return kvk_set_budget(store, (uint64_t)serve_flags.budget.bytes);
}

static kvk_status read_usage(kvk_store *store, kvk_usage *usage)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_usage *found = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_store_usage(snapshot, &found);
    if (status == KVK_OK) {
        *usage = *found;
        usage->counters = NULL;
    }
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status serve_store_usage(kvk_store *store, kvk_usage *usage)
{
    kvk_status status;
    GUARD(status, read_usage(store, usage));
    return status;
}

static kvk_status open_store(const invocation *call, kvk_store **store)
{
    const char *path = call->operands[0];
    bool is_new = store_file_bytes(path) == 0;
    kvk_open_options options = call->open;
    options.waiting = (kvk_waiting){0};
    if (options.timeout_ms == KVK_UNSET)
        options.timeout_ms = WRITER_WAIT_MS;
    TRY(kvk_open(path, &options, store));
    if (set_budget(*store, is_new) != KVK_OK)
        journal_fault("the budget was not set: %s", kvk_error());
    kvk_usage usage;
    TRY(read_usage(*store, &usage));
    journal_say("%s %s: %s, %s, budget %s%s", is_new ? "new store" : "store", path,
                human_count((int64_t)usage.sessions, "session").text,
                human_size(usage.live_bytes).text, human_budget(usage.budget).text,
                is_new ? " (--budget changes it)" : "");
    return KVK_OK;
}

kvk_store *serve_store_open(const invocation *call)
{
    static kvk_store *store;
    kvk_status status;
    guard_start(call->operands[0]);
    GUARD(status, open_store(call, &store));
    if (status == KVK_OK)
        return store;
    journal_fault("serving without a cache: %s", kvk_error());
    serve_store_close(store);
    return NULL;
}

static kvk_status close_store(kvk_store *store)
{
    kvk_status status = kvk_sync(store);
    kvk_close(store);
    return status;
}

void serve_store_close(kvk_store *store)
{
    if (!store)
        return;
    kvk_status status;
    GUARD(status, close_store(store));
    if (status != KVK_OK)
        journal_fault("%s", kvk_error());
}
