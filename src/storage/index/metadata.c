#include "storage/index/metadata.h"

#include "base/arguments.h"

#include <stdlib.h>

static kvk_status fail_too_much(void)
{
    return FAIL(KVK_LIMIT,
                "the metadata would pass the limit of %d keys or %d bytes; remove some keys",
                KVK_MAX_METADATA_KEYS, KVK_MAX_METADATA);
}

kvk_status metadata_check(const kvk_field *fields, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (!fields)
            return FAIL(KVK_INVALID, "`metadata` is NULL, but its count is %zu", count);
        TRY(name_check(fields[i].key, "a metadata key"));
        if (!fields[i].value)
            continue;
        TRY(text_check(fields[i].value, KVK_MAX_METADATA, "a metadata value"));
        bytes += strlen(fields[i].key) + strlen(fields[i].value);
        if (bytes > KVK_MAX_METADATA)
            return fail_too_much();
    }
    return KVK_OK;
}

static kvk_status apply_one(txn *in, stored_session *session, kvk_field field)
{
    key name = key_metadata(session->id, field.key);
    size_t size = field.value ? strlen(field.value) : 0;
    slice old;
    TRY(table_get(in, &name, &old));
    if (old.data) {
        if (!unseal(&name, &old, KVK_MAX_METADATA))
            return FAIL_DAMAGED("its metadata \"%s\"", field.key);
        if (field.value && old.size == size && memcmp(old.data, field.value, size) == 0)
            return KVK_OK;
        record_sum_remove(&session->header.metadata, strlen(field.key) + old.size, seal_of(old));
    }
    if (!field.value)
        return table_delete(in, &name);
    record_sum_add(&session->header.metadata, strlen(field.key) + size,
                   seal_for(&name, field.value, size));
    return table_put_sealed(in, &name, field.value, size);
}

kvk_status metadata_apply(txn *in, stored_session *session, const kvk_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TRY(apply_one(in, session, fields[i]));
    const record_sum *sum = &session->header.metadata;
    return sum->count > KVK_MAX_METADATA_KEYS || sum->bytes > KVK_MAX_METADATA ? fail_too_much()
                                                                               : KVK_OK;
}

kvk_status metadata_load(txn *in, const stored_session *session, arena *memory,
                         const kvk_field **fields)
{
    const record_sum *expected = &session->header.metadata;
    kvk_field *found = NULL;
    ALLOC(memory, found, expected->count);
    key prefix = key_id(KIND_METADATA, session->id);
    record_sum seen = {0};
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data && seen.count < expected->count) {
        kvk_field *field = &found[seen.count];
        size_t key_size = at.key.size - prefix.size;
        if (!unseal(&at.key, &at.value, KVK_MAX_METADATA))
            break;
        TRY(arena_text(memory, at.key.bytes + prefix.size, key_size, &field->key));
        TRY(arena_text(memory, at.value.data, at.value.size, &field->value));
        record_sum_add(&seen, key_size + at.value.size, seal_of(at.value));
        TRY(scan_next(in, &at));
    }
    if (at.value.data || !record_sums_equal(&seen, expected))
        return FAIL_DAMAGED("its metadata");
    *fields = found;
    return KVK_OK;
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const kvk_field *)a)->key, ((const kvk_field *)b)->key);
}

kvk_status metadata_foresee(txn *in, const stored_session *session, const kvk_field *fields,
                            size_t count, arena *memory, metadata_effect *effect)
{
    size_t untouched = session->header.metadata.count;
    const kvk_field *stored = NULL;
    bool *touched = NULL;
    *effect = (metadata_effect){.keeps_some = untouched > 0};
    if (count == 0)
        return KVK_OK;
    TRY(metadata_load(in, session, memory, &stored));
    ALLOC(memory, touched, untouched);
    for (const kvk_field *field = fields; field < fields + count; field++) {
        const kvk_field *old =
            bsearch(field, stored, session->header.metadata.count, sizeof *stored, by_key);
        effect->changes |=
            old && field->value ? strcmp(old->value, field->value) != 0 : old || field->value;
        if (old && !touched[old - stored]) {
            touched[old - stored] = true;
            untouched--;
        }
    }
    effect->keeps_some = untouched > 0;
    return KVK_OK;
}

kvk_status metadata_mend(txn *in, stored_session *session)
{
    key prefix = key_id(KIND_METADATA, session->id);
    record_sum seen = {0};
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        if (unseal(&at.key, &at.value, KVK_MAX_METADATA))
            record_sum_add(&seen, at.key.size - prefix.size + at.value.size, seal_of(at.value));
        else
            TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    /* If none is missing and still they do not add up, one is outdated, and any might be. */
    bool trusted = seen.bytes <= session->header.metadata.bytes &&
                   (seen.count < session->header.metadata.count ||
                    record_sums_equal(&seen, &session->header.metadata));
    session->header.metadata = trusted ? seen : (record_sum){0};
    return trusted ? KVK_OK : table_delete_prefix(in, &prefix);
}

kvk_status metadata_erase(txn *in, uint64_t id)
{
    key prefix = key_id(KIND_METADATA, id);
    return table_delete_prefix(in, &prefix);
}
