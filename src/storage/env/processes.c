#include "storage/env/processes.h"

#include "core/ids.h"
#include "storage/env/lock.h"

#include <lmdb.h>
#include <stdlib.h>

/* The system names any one lock in a range, so each that it names splits the range in two. */
static kvk_status find_locks(int fd, id_list *ranges, id_list *bytes)
{
    TRY(ids_add(ranges, LOCK_PROCESSES));
    TRY(ids_add(ranges, LOCK_PROCESSES_END));
    while (ranges->count > 0) {
        uint64_t end = ranges->at[--ranges->count];
        uint64_t begin = ranges->at[--ranges->count];
        lock_holder holder;
        if (begin >= end || !lock_find(fd, (int64_t)begin, (int64_t)(end - begin), &holder) ||
            holder.byte < (int64_t)begin)
            continue;
        uint64_t byte = (uint64_t)holder.byte;
        const uint64_t halves[] = {begin, byte, byte + 1, end};
        TRY(ids_add(bytes, byte));
        for (size_t i = 0; i < sizeof halves / sizeof *halves; i++)
            TRY(ids_add(ranges, halves[i]));
    }
    ids_sort(bytes);
    return KVK_OK;
}

typedef struct roster {
    kvk_process *at;
    size_t count;
    uint64_t newest; /* LMDB's latest transaction */
} roster;

/* Until the end, own_pid holds the whole id. */
static int by_id(const void *pid, const void *process)
{
    int64_t wanted = *(const int64_t *)pid;
    int64_t found = ((const kvk_process *)process)->own_pid;
    return (wanted > found) - (wanted < found);
}

static int by_own_pid(const void *first, const void *second)
{
    const kvk_process *a = first, *b = second;
    return a->own_pid != b->own_pid ? by_id(&a->own_pid, b) : (a->pid > b->pid) - (a->pid < b->pid);
}

/* LMDB gives its table as lines of text: process, thread, transaction. */
static int count_reader(const char *line, void *context)
{
    const roster *all = context;
    char *thread = NULL;
    char *transaction = NULL;
    char *end = NULL;
    int64_t pid = strtoll(line, &thread, 10);
    (void)strtoull(thread, &transaction, 16);
    uint64_t read = strtoull(transaction, &end, 10);
    kvk_process *reader = bsearch(&pid, all->at, all->count, sizeof *reader, by_id);
    if (!reader || end == transaction)
        return 0;
    reader->snapshots++;
    if (read < all->newest && all->newest - read > reader->commits_behind)
        reader->commits_behind = all->newest - read;
    return 0;
}

static kvk_status describe_all(txn *in, const id_list *bytes, arena *memory, roster *all)
{
    const env *shared = in->env;
    lock_holder writer = {0};
    bool written = lock_find(shared->file, LOCK_WRITING, 1, &writer) && !writer.shared;
    ALLOC(memory, all->at, bytes->count);
    for (size_t i = 0; i < bytes->count; i++) {
        lock_holder holder;
        /* A shared lock on a process's byte only keeps that id from being taken. */
        if (!lock_find(shared->file, (int64_t)bytes->at[i], 1, &holder) ||
            (holder.shared && holder.byte == lock_of_process(holder.id)))
            continue;
        bool writes = writer.id ? holder.id == writer.id : holder.pid && holder.pid == writer.pid;
        all->at[all->count++] = (kvk_process){.pid = holder.pid,
                                              .own_pid = holder.id,
                                              .writing = written && writes,
                                              .unregistered = holder.shared};
    }
    MDB_envinfo info;
    int error = mdb_env_info(shared->lmdb, &info);
    all->newest = error == 0 ? info.me_last_txnid : 0;
    if (error == 0 && shared->registered)
        mdb_reader_list(shared->lmdb, count_reader, all);
    for (size_t i = 0; i < all->count; i++)
        all->at[i].own_pid %= PLATFORM_PIDS;
    if (all->count > 1)
        qsort(all->at, all->count, sizeof *all->at, by_own_pid);
    return KVK_OK;
}

kvk_status processes_list(txn *in, arena *memory, kvk_process **found, size_t *count)
{
    id_list ranges = {0};
    id_list bytes = {0};
    roster all = {0};
    kvk_status status = find_locks(in->env->file, &ranges, &bytes);
    if (status == KVK_OK)
        status = describe_all(in, &bytes, memory, &all);
    ids_free(&ranges);
    ids_free(&bytes);
    *found = all.at;
    *count = all.count;
    return status;
}
