#include "storage/env/readers.h"

#include "base/ranges.h"
#include "storage/env/admission.h"
#include "storage/env/processes.h"
#include "storage/platform.h"

#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>

/* The snapshot in the way may be this very thread's, so the wait cannot be for ever. */
#define SNAPSHOT_WAIT_MS 2000

/* LMDB gives its table as lines of text: process, thread, transaction. */
static int keep_oldest(const char *line, void *context)
{
    uint64_t *oldest = context;
    char *thread = NULL;
    char *transaction = NULL;
    char *end = NULL;
    (void)strtoll(line, &thread, 10);
    (void)strtoull(thread, &transaction, 16);
    uint64_t read = strtoull(transaction, &end, 10);
    if (end != transaction && read < *oldest)
        *oldest = read;
    return 0;
}

uint64_t readers_oldest(const env *shared)
{
    uint64_t oldest = NO_READER;
    mdb_reader_list(shared->lmdb, keep_oldest, &oldest);
    int dead = 0;
    if (oldest != NO_READER && mdb_reader_check(shared->lmdb, &dead) == 0 && dead > 0) {
        oldest = NO_READER;
        mdb_reader_list(shared->lmdb, keep_oldest, &oldest);
    }
    return oldest;
}

bool readers_await(const kvk_store *store, uint64_t commit)
{
    env *shared = store->env;
    int64_t deadline = platform_deadline(SNAPSHOT_WAIT_MS);
    for (int64_t pause = 50; admission_enter(store) == KVK_OK; pause = min64(2 * pause, 10000)) {
        uint64_t oldest = readers_oldest(shared);
        admission_leave(shared);
        if (oldest >= commit)
            return true;
        if (platform_now() >= deadline)
            atomic_store(&shared->room.stalled, oldest);
        if (atomic_load(&shared->room.stalled) == oldest)
            break;
        platform_sleep(pause);
    }
    return false;
}

holder_text readers_name_oldest(txn *in)
{
    uint64_t behind = mdb_txn_id(in->lmdb) - 1 - readers_oldest(in->env);
    holder_text name = {"another process"};
    arena memory = {0};
    kvk_process *others = NULL;
    size_t count = 0;
    if (processes_list(in, &memory, &others, &count) == KVK_OK) {
        const kvk_process *holder = NULL;
        for (size_t i = 0; i < count; i++)
            if (others[i].snapshots > 0 && others[i].commits_behind >= behind)
                holder = &others[i];
        if (!holder)
            (void)snprintf(name.text, sizeof name.text, "this process (%ld)", (long)in->env->pid);
        else if (holder->pid != 0)
            (void)snprintf(name.text, sizeof name.text, "process %ld", (long)holder->pid);
        else
            (void)snprintf(name.text, sizeof name.text, "process %ld of another PID namespace",
                           (long)holder->own_pid);
    }
    arena_free(&memory);
    return name;
}
