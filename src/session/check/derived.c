#include "session/check/derived.h"

#include "session/lookup.h"
#include "session/prefixes.h"

#define FAIL_CATALOG()                                                                             \
    FAIL(KVK_DAMAGED, "the store's list of sessions is damaged; repair the store")

static kvk_status count_kind(txn *in, uint8_t kind, uint64_t *count)
{
    key prefix = key_kind(kind);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (*count = 0; at.value.data; ++*count)
        TRY(scan_next(in, &at));
    return KVK_OK;
}

static kvk_status check_session(txn *in, const char *name, arena *memory, void *terminals)
{
    stored_session of = {0};
    listing filed;
    slice value;
    TRY(name_find(in, name, &of.id));
    TRY(session_load_all(in, memory, &of));
    TRY(catalog_find(in, of.id, &filed));
    key place = key_use(&filed);
    TRY(table_get(in, &place, &value));
    if (strcmp(filed.name, name) != 0 || filed.filed > of.header.used || !unseal(&place, &value, 0))
        return FAIL_CATALOG();
    return prefixes_check(in, &of, terminals);
}

kvk_status derived_check(txn *in)
{
    uint64_t terminals = 0;
    uint64_t by_id = 0;
    uint64_t by_use = 0;
    TRY(sessions_visit(in, check_session, &terminals));
    TRY(count_kind(in, KIND_OWNER, &by_id));
    TRY(count_kind(in, KIND_USE, &by_use));
    if (by_id != in->totals.sessions || by_use != in->totals.sessions)
        return FAIL_CATALOG();
    return trie_check_all(in, terminals);
}

static kvk_status refile(txn *in, const char *name, arena *memory)
{
    stored_session of = {0};
    TRY(name_find(in, name, &of.id));
    if (of.id == 0)
        return KVK_OK;
    TRY(header_load(in, &of));
    listing filed = listing_of(of.id, name, of.header.used);
    TRY(catalog_put(in, &filed));
    TRY(session_load_all(in, memory, &of));
    return prefixes_update(in, &of, 0, true);
}

static kvk_status rebuild_session(txn *in, const char *name, arena *memory, void *context)
{
    (void)context;
    kvk_status status = refile(in, name, memory);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

kvk_status derived_rebuild(txn *in)
{
    const key prefixes[] = {key_kind(KIND_OWNER), key_kind(KIND_USE), key_empty(TABLE_PREFIXES)};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        TRY(table_delete_prefix(in, &prefixes[i]));
    key heads = key_kind(KIND_HEADER);
    scan at;
    TRY(scan_begin(in, &at, &heads));
    while (at.value.data) {
        if (key_is_mark(&at.key))
            TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    return sessions_visit(in, rebuild_session, NULL);
}
