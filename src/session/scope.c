/* Listing and deleting the sessions of one scope. No index leads from a scope to its sessions, so
 * both read every session's description. */
#include "session/lifetime.h"
#include "session/read/snapshot.h"
#include "session/write/continuity.h"
#include "storage/blocks/stage.h"
#include "storage/index/lookup.h"

static kvk_status has_scope(txn *in, const char *name, const char *scope, bool *has)
{
    arena memory = {0};
    stored_session found = {0};
    kvk_status status = session_find(in, name, &memory, &found);
    *has = status == KVK_OK && strcmp(found.shape.scope, scope) == 0;
    arena_free(&memory);
    /* The name came from the list, so only damage can keep it from being found. */
    if (status == KVK_DAMAGED || status == KVK_NOT_FOUND)
        return FAIL(KVK_DAMAGED,
                    "session \"%s\" is damaged, and may be in scope \"%s\"; repair the store, "
                    "which deletes that session, and try again",
                    name, scope);
    return status;
}

static kvk_status scope_names(txn *in, const char *scope, arena *memory, const char *const **names,
                              size_t *count)
{
    const char *const *all = NULL;
    const char **members = NULL;
    size_t all_count = 0, member_count = 0;
    TRY(session_names(in, memory, &all, &all_count));
    ALLOC(memory, members, all_count + 1);
    for (size_t i = 0; i < all_count; i++) {
        bool has = false;
        TRY(has_scope(in, all[i], scope, &has));
        if (has)
            members[member_count++] = all[i];
    }
    *names = members;
    *count = member_count;
    return KVK_OK;
}

kvk_status kvk_list_scope(kvk_snapshot *snapshot, const char *scope, const char *const **names,
                          size_t *count)
{
    TRY(snapshot_check(snapshot));
    TRY(name_check(scope, "the scope"));
    REQUIRE(names);
    REQUIRE(count);
    return scope_names(&snapshot->txn, scope, &snapshot->memory, names, count);
}

typedef struct removed {
    struct removed *next;
    const char *name;
    uint64_t bytes;
} removed;

typedef struct removal {
    const char *scope;
    env *shared;
    arena memory;
    removed *first, **end;
} removal;

static kvk_status note_removed(void *context, const char *name, uint64_t bytes)
{
    removal *work = context;
    removed *added = NULL;
    ALLOC(&work->memory, added, 1);
    TRY(arena_text(&work->memory, name, strlen(name), &added->name));
    added->bytes = bytes;
    *work->end = added;
    work->end = &added->next;
    return continuity_reserve(work->shared, name);
}

static kvk_status remove_in(txn *in, void *context)
{
    removal *work = context;
    const char *const *names = NULL;
    size_t count = 0;
    work->first = NULL;
    work->end = &work->first;
    TRY(scope_names(in, work->scope, &work->memory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        /* One that is missing went with the session whose save displaced it. */
        kvk_status status = session_delete_with(
            in, names[i], &(deletion){.deleted = note_removed, .context = work});
        TRY(status == KVK_NOT_FOUND ? KVK_OK : status);
    }
    return KVK_OK;
}

kvk_status kvk_delete_scope(kvk_store *store, const char *scope, const kvk_drops *drops)
{
    REQUIRE(store);
    TRY(name_check(scope, "the scope"));
    TRY(store_check_writable(store));
    removal work = {.scope = scope, .shared = store->env};
    stage_reclaim(store);
    kvk_status status = txn_write(store, remove_in, &work);
    if (status == KVK_OK) {
        stage_reclaim(store);
        for (const removed *at = work.first; at; at = at->next)
            continuity_forget(store->env, at->name);
        for (const removed *at = work.first; at && drops && drops->report; at = at->next)
            drops->report(drops->context, at->name, at->bytes);
    }
    arena_free(&work.memory);
    return status;
}
