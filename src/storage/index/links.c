#include "storage/index/links.h"

/* Both halves have the whole link as their value. */
bool link_parse(const scan *at, session_link *found)
{
    if (!unseal_into(&at->key, at->value, found, sizeof *found))
        return false;
    key forward = key_link(found->owner, found->displaced);
    key back = key_link(found->displaced, found->owner);
    return keys_equal(&at->key, &forward) || keys_equal(&at->key, &back);
}

static kvk_status half_put(txn *in, const session_link *link, key name)
{
    slice value;
    TRY(table_get(in, &name, &value));
    if (unseal_into(&name, value, &(session_link){0}, sizeof *link))
        return KVK_OK;
    return table_put_sealed(in, &name, link, sizeof *link);
}

kvk_status link_add(txn *in, uint64_t owner, uint64_t displaced)
{
    const session_link link = {owner, displaced};
    TRY(half_put(in, &link, key_link(owner, displaced)));
    return half_put(in, &link, key_link(displaced, owner));
}

kvk_status link_is_displaced(txn *in, uint64_t session, bool *displaced)
{
    key prefix = key_id(KIND_LINK, session);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (*displaced = false; at.value.data && !*displaced;) {
        session_link link;
        *displaced = !link_parse(&at, &link) || link.displaced == session;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status links_remove(txn *in, uint64_t session, id_list *displaced)
{
    key prefix = key_id(KIND_LINK, session);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        scan other = {.key = key_link(key_number(&at.key, KEY_ID_END), session)};
        session_link link;
        TRY(table_get(in, &other.key, &other.value));
        if ((link_parse(&at, &link) || link_parse(&other, &link)) && link.owner == session)
            TRY(ids_add(displaced, link.displaced));
        TRY(table_delete(in, &other.key));
        TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status links_mend(txn *in, const id_list *sessions)
{
    key prefix = key_kind(KIND_LINK);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        session_link link;
        if (link_parse(&at, &link) && link_is_between(&link, sessions))
            TRY(link_add(in, link.owner, link.displaced));
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}
