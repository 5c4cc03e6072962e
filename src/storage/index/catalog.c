#include "storage/index/catalog.h"

#include "base/ranges.h"

#include <stdio.h>

#define FAIL_CATALOG()                                                                             \
    FAIL(KVK_DAMAGED, "the store's list of sessions is damaged; repair the store")

/* A place is stored as one number, with the list in its highest 12 bits. */
#define LIST_SHIFT 52U
#define LAST_PLACE ((INT64_C(1) << LIST_SHIFT) - 1)

/* Time passes with resumes, and only a little with the revisions that put other uses in order. */
#define TICKS_PER_RESUME 256

static uint64_t place_number(uint16_t list, int64_t filed)
{
    return (uint64_t)list << LIST_SHIFT | (uint64_t)min64(filed, LAST_PLACE);
}

/* A key in the order of use. Its value is empty. */
static key key_place(use_place place)
{
    key name = key_id(KIND_USE, place_number(place.list, place.filed));
    key_add_number(&name, place.id, 8);
    return name;
}

static key key_use(const listing *filed)
{
    return key_place((use_place){filed->list, filed->filed, filed->id});
}

int64_t use_clock(const totals *sums)
{
    uint64_t ticks = (uint64_t)sums->revision + sums->counters.resumes * TICKS_PER_RESUME;
    return ticks < LAST_PLACE ? (int64_t)ticks : LAST_PLACE;
}

int64_t use_age(const totals *sums, int64_t used)
{
    return (max64(use_clock(sums), used) - used + TICKS_PER_RESUME / 2) / TICKS_PER_RESUME;
}

listing listing_of(uint64_t id, const char *name, int64_t filed)
{
    listing result = {.id = id, .filed = filed};
    (void)snprintf(result.name, sizeof result.name, "%s", name);
    return result;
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
    found->list = (uint16_t)(load_u64(value.data) >> LIST_SHIFT);
    found->filed = (int64_t)(load_u64(value.data) & LAST_PLACE);
    memcpy(found->name, value.data + sizeof found->filed, value.size - sizeof found->filed);
    return KVK_OK;
}

kvk_status catalog_put(txn *in, const listing *added)
{
    key by_id = key_id(KIND_OWNER, added->id);
    key by_use = key_use(added);
    uint8_t bytes[sizeof *added];
    byte_writer out = {bytes, 0};
    write_u64(&out, place_number(added->list, added->filed));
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

kvk_status catalog_move(txn *in, listing *moved, uint16_t list, int64_t filed)
{
    key old = key_use(moved);
    TRY(table_delete(in, &old));
    moved->list = list;
    moved->filed = filed;
    return catalog_put(in, moved);
}

/* Only damage makes a key that is no place. */
static bool take_place(const scan *at, use_place *place)
{
    uint64_t number = at->value.data ? key_number(&at->key, 1) : 0;
    *place = (use_place){(uint16_t)(number >> LIST_SHIFT), (int64_t)(number & LAST_PLACE),
                         at->value.data ? key_number(&at->key, KEY_ID_END) : 0};
    return !at->value.data || (at->key.size == KEY_ID_END + 8 && place->id != 0);
}

kvk_status uses_after(txn *in, use_place *place)
{
    scan at = {key_place(*place), 1, {0}};
    do
        TRY(scan_next(in, &at));
    while (!take_place(&at, place));
    return KVK_OK;
}

kvk_status uses_before(txn *in, use_place *place)
{
    scan at = {key_place(*place), 1, {0}};
    do {
        key below = at.key;
        TRY(scan_before(in, &at, &below, 1));
    } while (!take_place(&at, place));
    return KVK_OK;
}

kvk_status uses_remove(txn *in, const use_place *place)
{
    key name = key_place(*place);
    return table_delete(in, &name);
}

kvk_status catalog_check(txn *in, uint64_t id, const char *name, int64_t used)
{
    listing filed;
    slice value;
    TRY(catalog_find(in, id, &filed));
    key place = key_use(&filed);
    TRY(table_get(in, &place, &value));
    if (strcmp(filed.name, name) != 0 || filed.filed > used || !unseal(&place, &value, 0))
        return FAIL_CATALOG();
    return KVK_OK;
}

static kvk_status count_check(txn *in, uint8_t kind)
{
    key prefix = key_kind(kind);
    uint64_t count = 0;
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (; at.value.data; count++)
        TRY(scan_next(in, &at));
    return count == in->totals.sessions ? KVK_OK : FAIL_CATALOG();
}

kvk_status catalog_check_counts(txn *in)
{
    TRY(count_check(in, KIND_OWNER));
    return count_check(in, KIND_USE);
}

kvk_status catalog_clear(txn *in)
{
    key by_id = key_kind(KIND_OWNER), by_use = key_kind(KIND_USE);
    TRY(table_delete_prefix(in, &by_id));
    return table_delete_prefix(in, &by_use);
}
