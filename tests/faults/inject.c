#include "inject.h"

#include "support/expect.h"

#include <errno.h>
#include <lmdb.h>
#include <malloc.h>

static struct {
    bool armed, lasting;
    fault kind;
    int64_t nth, calls;
    const char *site;
} plan;

static struct {
    bool tracking;
    size_t count;
    const void *at[1 << 14];
} live;

static struct {
    bool measuring;
    int64_t before, peak;
} heap;

void fault_arm(fault kind, int64_t nth, bool lasting)
{
    plan.kind = kind;
    plan.nth = nth;
    plan.lasting = lasting;
    plan.calls = 0;
    plan.site = "nothing";
    plan.armed = true;
}

int64_t fault_disarm(void)
{
    plan.armed = false;
    return plan.calls;
}

const char *fault_site(void)
{
    return plan.site;
}

static bool strikes(fault kind, const char *site)
{
    if (!plan.armed || plan.kind != kind)
        return false;
    if (++plan.calls == plan.nth)
        plan.site = site;
    return plan.nth && (plan.lasting ? plan.calls >= plan.nth : plan.calls == plan.nth);
}

void leaks_begin(void)
{
    live.count = 0;
    live.tracking = true;
}

size_t leaks_end(void)
{
    live.tracking = false;
    return live.count;
}

/* A sanitizer has its own allocator, of which mallinfo2() knows nothing. */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static int64_t heap_in_use(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 info = mallinfo2();
    return (int64_t)(info.uordblks + info.hblkhd);
}

/* The heap peaks after an allocation of the library's, or just before a commit. */
static void sample_heap(void)
{
    int64_t now = heap.measuring ? heap_in_use() : 0;
    if (now > heap.peak)
        heap.peak = now;
}

void heap_begin(void)
{
    heap.before = heap.peak = heap_in_use();
    heap.measuring = true;
}

int64_t heap_end(void)
{
    heap.measuring = false;
    return heap.peak - heap.before;
}

static void *acquired(void *resource)
{
    if (live.tracking && resource) {
        live.tracking = live.count < sizeof live.at / sizeof *live.at;
        assert_that(live.tracking, "too many allocations to track");
        live.at[live.count++] = resource;
    }
    sample_heap();
    return resource;
}

static void released(const void *resource)
{
    for (size_t i = live.tracking ? live.count : 0; i-- > 0;)
        if (live.at[i] == resource) {
            live.at[i] = live.at[--live.count];
            return;
        }
}

static void *no_memory(void)
{
    errno = ENOMEM;
    return NULL;
}

static int write_error(const char *site)
{
    if (strikes(FAULT_MAP_FULL, site))
        return MDB_MAP_FULL;
    return strikes(FAULT_LMDB, site) ? EIO : 0;
}

#define WRAP(name, result, ...)                                                                    \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)

#define OR_EIO(name, ...) (strikes(FAULT_LMDB, #name) ? EIO : __real_##name(__VA_ARGS__))

WRAP(malloc, void *, size_t size)
{
    return strikes(FAULT_ALLOCATION, "malloc") ? no_memory() : acquired(__real_malloc(size));
}

WRAP(calloc, void *, size_t count, size_t size)
{
    return strikes(FAULT_ALLOCATION, "calloc") ? no_memory() : acquired(__real_calloc(count, size));
}

WRAP(realloc, void *, void *memory, size_t size)
{
    if (strikes(FAULT_ALLOCATION, "realloc"))
        return no_memory();
    released(memory);
    return acquired(__real_realloc(memory, size));
}

WRAP(strdup, char *, const char *text)
{
    return strikes(FAULT_ALLOCATION, "strdup") ? no_memory() : acquired(__real_strdup(text));
}

WRAP(free, void, void *memory)
{
    released(memory);
    __real_free(memory);
}

WRAP(mdb_env_create, int, MDB_env **env)
{
    int code = OR_EIO(mdb_env_create, env);
    acquired(code ? NULL : *env);
    return code;
}

WRAP(mdb_env_close, void, MDB_env *env)
{
    released(env);
    __real_mdb_env_close(env);
}

WRAP(mdb_txn_begin, int, MDB_env *env, MDB_txn *parent, unsigned flags, MDB_txn **txn)
{
    int code = OR_EIO(mdb_txn_begin, env, parent, flags, txn);
    acquired(code ? NULL : *txn);
    return code;
}

WRAP(mdb_txn_abort, void, MDB_txn *txn)
{
    released(txn);
    __real_mdb_txn_abort(txn);
}

/* A commit frees its transaction whether it works or not. */
WRAP(mdb_txn_commit, int, MDB_txn *txn)
{
    sample_heap();
    released(txn);
    int code = write_error("mdb_txn_commit");
    if (!code)
        return __real_mdb_txn_commit(txn);
    __real_mdb_txn_abort(txn);
    return code;
}

WRAP(mdb_cursor_open, int, MDB_txn *txn, MDB_dbi dbi, MDB_cursor **cursor)
{
    int code = OR_EIO(mdb_cursor_open, txn, dbi, cursor);
    acquired(code ? NULL : *cursor);
    return code;
}

WRAP(mdb_cursor_close, void, MDB_cursor *cursor)
{
    released(cursor);
    __real_mdb_cursor_close(cursor);
}

WRAP(mdb_put, int, MDB_txn *txn, MDB_dbi dbi, MDB_val *key, MDB_val *value, unsigned flags)
{
    int code = write_error("mdb_put");
    return code ? code : __real_mdb_put(txn, dbi, key, value, flags);
}

WRAP(mdb_del, int, MDB_txn *txn, MDB_dbi dbi, MDB_val *key, MDB_val *value)
{
    int code = write_error("mdb_del");
    return code ? code : __real_mdb_del(txn, dbi, key, value);
}

WRAP(mdb_get, int, MDB_txn *txn, MDB_dbi dbi, MDB_val *key, MDB_val *value)
{
    return OR_EIO(mdb_get, txn, dbi, key, value);
}

WRAP(mdb_cursor_get, int, MDB_cursor *cursor, MDB_val *key, MDB_val *value, MDB_cursor_op operation)
{
    return OR_EIO(mdb_cursor_get, cursor, key, value, operation);
}

WRAP(mdb_dbi_open, int, MDB_txn *txn, const char *name, unsigned flags, MDB_dbi *dbi)
{
    return OR_EIO(mdb_dbi_open, txn, name, flags, dbi);
}

WRAP(mdb_env_open, int, MDB_env *env, const char *path, unsigned flags, mdb_mode_t mode)
{
    return OR_EIO(mdb_env_open, env, path, flags, mode);
}

WRAP(mdb_env_get_fd, int, MDB_env *env, mdb_filehandle_t *file)
{
    return OR_EIO(mdb_env_get_fd, env, file);
}

WRAP(mdb_env_set_flags, int, MDB_env *env, unsigned flags, int on)
{
    return OR_EIO(mdb_env_set_flags, env, flags, on);
}

WRAP(mdb_env_set_mapsize, int, MDB_env *env, size_t size)
{
    return OR_EIO(mdb_env_set_mapsize, env, size);
}

WRAP(mdb_env_set_maxdbs, int, MDB_env *env, MDB_dbi count)
{
    return OR_EIO(mdb_env_set_maxdbs, env, count);
}

WRAP(mdb_env_set_maxreaders, int, MDB_env *env, unsigned count)
{
    return OR_EIO(mdb_env_set_maxreaders, env, count);
}

WRAP(mdb_env_sync, int, MDB_env *env, int force)
{
    return OR_EIO(mdb_env_sync, env, force);
}

WRAP(mdb_reader_check, int, MDB_env *env, int *dead)
{
    return OR_EIO(mdb_reader_check, env, dead);
}
