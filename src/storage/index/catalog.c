#include "storage/index/catalog.h"

#include <stdio.h>

listing listing_of(uint64_t id, const char *name, int64_t filed)
{
    listing made = {.id = id, .filed = filed};
    (void)snprintf(made.name, sizeof made.name, "%s", name);
    return made;
}

kvk_status name_parse(const key *name, slice value, uint64_t *id)
{
    if (!unseal_into(name, value, id, sizeof *id) || *id == 0)
        return FAIL_DAMAGED("the record of its name");
    return KVK_OK;
}

kvk_status name_find(txn *in, const char *name, uint64_t *id)
{
    key wanted = key_name(name);
    slice value;
    *id = 0;
    TRY(table_get(in, &wanted, &value));
    return value.data ? name_parse(&wanted, value, id) : KVK_OK;
}

kvk_status catalog_find(txn *in, uint64_t id, listing *found)
{
    key wanted = key_id(KIND_OWNER, id);
    slice value;
    *found = (listing){0};
    TRY(table_get(in, &wanted, &value));
    if (!value.data)
        return KVK_OK;
    if (!unseal(&wanted, &value, sizeof found->filed + KVK_MAX_NAME) ||
        value.size <= sizeof found->filed)
        return FAIL_DAMAGED("the store's list of sessions");
    found->id = id;
    found->filed = (int64_t)load_u64(value.data);
    memcpy(found->name, value.data + sizeof found->filed, value.size - sizeof found->filed);
    return KVK_OK;
}

kvk_status catalog_put(txn *in, const listing *added)
{
    key by_id = key_id(KIND_OWNER, added->id);
    key by_use = key_use(added);
    uint8_t bytes[sizeof *added];
    byte_writer out = {bytes, 0};
    write_u64(&out, (uint64_t)added->filed);
    write_bytes(&out, added->name, strlen(added->name));
    TRY(table_put_sealed(in, &by_id, bytes, out.size));
    return table_put_sealed(in, &by_use, bytes, 0);
}

/* Whether the listings by id, which must all be sound, lack a name. */
static kvk_status is_unlisted(txn *in, const char *name, bool *unlisted)
{
    key prefix = key_kind(KIND_OWNER);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (*unlisted = true; at.value.data;) {
        listing found;
        TRY(catalog_find(in, key_number(&at.key, 1), &found));
        *unlisted &= found.id != 0 && strcmp(found.name, name) != 0;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status catalog_add(txn *in, const listing *added)
{
    key by_name = key_name(added->name);
    bool free_for_sure = false;
    TRY(table_check_neighbours(in, &by_name, &free_for_sure));
    if (!free_for_sure)
        TRY(is_unlisted(in, added->name, &free_for_sure));
    if (!free_for_sure)
        return FAIL(KVK_DAMAGED,
                    "the list of sessions is damaged where the name \"%s\" belongs, so it may be "
                    "taken; repair the store",
                    added->name);
    TRY(table_put_sealed(in, &by_name, &added->id, sizeof added->id));
    return catalog_put(in, added);
}

kvk_status catalog_remove(txn *in, uint64_t id, const char *name)
{
    listing found;
    kvk_status status = catalog_find(in, id, &found);
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    const key keys[] = {key_name(name), key_id(KIND_OWNER, id), key_use(&found)};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        TRY(table_delete(in, &keys[i]));
    return KVK_OK;
}
