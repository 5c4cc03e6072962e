#include "session/check/derived.h"

#include "session/prefixes.h"
#include "storage/index/lookup.h"
#include "storage/index/returns.h"

static kvk_status check_session(txn *in, const char *name, arena *memory, void *terminals)
{
    stored_session session = {0};
    TRY(name_find(in, name, &session.id));
    TRY(session_load_all(in, memory, &session));
    TRY(catalog_check(in, session.id, name, session.header.used));
    return prefixes_check(in, &session, terminals);
}

kvk_status derived_check(txn *in)
{
    uint64_t terminals = 0;
    TRY(sessions_visit(in, check_session, &terminals));
    TRY(catalog_check_counts(in));
    TRY(returns_check(in));
    return trie_check_all(in, terminals);
}

static kvk_status refile(txn *in, const char *name, arena *memory)
{
    stored_session session = {0};
    TRY(name_find(in, name, &session.id));
    if (session.id == 0)
        return KVK_OK;
    TRY(header_load(in, &session));
    listing filed = listing_of(session.id, name, session.header.used);
    TRY(catalog_put(in, &filed));
    TRY(session_load_all(in, memory, &session));
    return prefixes_update(in, &session, 0, true);
}

static kvk_status rebuild_session(txn *in, const char *name, arena *memory, void *context)
{
    (void)context;
    kvk_status status = refile(in, name, memory);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

kvk_status derived_rebuild(txn *in)
{
    TRY(catalog_clear(in));
    TRY(returns_clear(in));
    TRY(trie_clear(in));
    return sessions_visit(in, rebuild_session, NULL);
}
