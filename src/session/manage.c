/* Renaming and deleting sessions. */
#include "session/lifetime.h"
#include "session/write/continuity.h"
#include "storage/blocks/stage.h"
#include "storage/index/lookup.h"

typedef struct names {
    const char *const *at;
    size_t count;
} names;

static kvk_status change(const kvk_store *store, txn_body *body, names given)
{
    TRY(store_check_writable(store));
    for (size_t i = 0; i < given.count; i++)
        TRY(continuity_reserve(store->env, given.at[i]));
    stage_reclaim(store);
    TRY(txn_write(store, body, &given));
    stage_reclaim(store);
    return KVK_OK;
}

static kvk_status rename_in(txn *in, void *context)
{
    const char *from = ((const names *)context)->at[0];
    const char *to = ((const names *)context)->at[1];
    stored_session renamed = {0};
    uint64_t taken = 0;
    TRY(error_in_session(name_find(in, from, &renamed.id), from));
    if (renamed.id == 0)
        return fail_no_session(from);
    TRY(error_in_session(name_find(in, to, &taken), to));
    if (taken != 0)
        return fail_name_taken(to);
    TRY(error_in_session(header_load(in, &renamed), from));
    listing filed = listing_of(renamed.id, to, renamed.header.used);
    /* What an unnamed session leads to was displaced from another. */
    if (renamed.header.flags & SESSION_UNNAMED)
        renamed.header.displaced = 0;
    renamed.header.flags &= ~(uint64_t)SESSION_UNNAMED;
    TRY(catalog_remove(in, renamed.id, from));
    TRY(catalog_add(in, &filed));
    return session_touch(in, &renamed);
}

kvk_status kvk_rename(kvk_store *store, const char *from, const char *to)
{
    REQUIRE(store);
    TRY(session_name_check(from));
    TRY(name_check(to, "the new name"));
    TRY(change(store, rename_in, (names){(const char *[]){from, to}, 2}));
    continuity_move(store->env, from, to);
    return KVK_OK;
}

static kvk_status delete_in(txn *in, void *context)
{
    const names *doomed = context;
    for (size_t i = 0; i < doomed->count; i++) {
        uint64_t id = 0;
        kvk_status status = name_find(in, doomed->at[i], &id);
        TRY(status == KVK_DAMAGED ? KVK_OK : status);
        if (status == KVK_OK && id == 0)
            return fail_no_session(doomed->at[i]);
    }
    for (size_t i = 0; i < doomed->count; i++) {
        /* All were there, so one that is missing now was named twice, or displaced. */
        kvk_status status = session_delete(in, doomed->at[i]);
        if (status != KVK_NOT_FOUND)
            TRY(status);
    }
    return KVK_OK;
}

kvk_status kvk_delete(kvk_store *store, const char *const *sessions, size_t count)
{
    REQUIRE(store);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(sessions);
        TRY(session_name_check(sessions[i]));
    }
    TRY(change(store, delete_in, (names){sessions, count}));
    for (size_t i = 0; i < count; i++)
        continuity_forget(store->env, sessions[i]);
    return KVK_OK;
}
