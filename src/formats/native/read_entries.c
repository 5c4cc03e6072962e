/* Reads what __metadata__ says of the session as a whole. */
#include "formats/json.h"
#include "formats/native/read.h"
#include "formats/safetensors/foreign.h"

#include <errno.h>
#include <stdlib.h>

/* Leaves *number as it is if the key is missing. */
static kvk_status read_number(native_reading *r, const char *key, int64_t lowest, int64_t highest,
                              int64_t *number)
{
    const char *text = kvf_st_take_entry(&r->header, key);
    if (!text)
        return KVK_OK;
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (errno || end == text || *end || *number < lowest || *number > highest)
        return FAIL(KVK_INVALID,
                    "%s is \"%.40s\", but must be a whole number from %" PRId64 " to %" PRId64, key,
                    text, lowest, highest);
    return KVK_OK;
}

static kvk_status read_version(native_reading *r)
{
    int64_t version = 0;
    TRY(read_number(r, KEY_VERSION, 1, INT64_MAX, &version));
    if (version > NATIVE_VERSION)
        return FAIL(KVK_UNSUPPORTED,
                    "its metadata has version %" PRId64 ", but kvkeep %s reads up to version %d; "
                    "upgrade kvkeep",
                    version, KVK_VERSION, NATIVE_VERSION);
    r->described = version > 0;
    for (size_t i = 0; !r->described && i < r->header.entry_count; i++)
        if (starts_with(r->header.entries[i].key, KEY_PREFIX))
            return FAIL(KVK_INVALID, "it has %s but no " KEY_VERSION, r->header.entries[i].key);
    return KVK_OK;
}

static kvk_status read_field(native_reading *r, kvf_st_entry *entry, const char *key,
                             kvk_field *field)
{
    if (strlen(key) > KVK_MAX_NAME || strlen(entry->value) > KVK_MAX_MODEL_VALUE)
        return FAIL(KVK_LIMIT, "%.300s is past the limit of %d bytes in a key or %d in a value",
                    entry->key, KVK_MAX_NAME, KVK_MAX_MODEL_VALUE);
    entry->taken = true;
    TRY(keep_in_file(r->file, key, &field->key));
    return keep_in_file(r->file, entry->value, &field->value);
}

static kvk_status read_fields(native_reading *r, const char *prefix, const kvk_field **result,
                              size_t *count)
{
    kvk_field *fields = NULL;
    ALLOC(&r->file->memory, fields, KVK_MAX_MODEL_FIELDS);
    *result = fields;
    for (size_t i = 0; i < r->header.entry_count; i++) {
        kvf_st_entry *entry = &r->header.entries[i];
        if (!starts_with(entry->key, prefix))
            continue;
        if (*count == KVK_MAX_MODEL_FIELDS)
            return FAIL(KVK_LIMIT, "it has more than %d keys %s*", KVK_MAX_MODEL_FIELDS, prefix);
        TRY(read_field(r, entry, entry->key + strlen(prefix), &fields[(*count)++]));
    }
    return KVK_OK;
}

static kvk_status read_model(native_reading *r, kvk_model *model)
{
    const char *name = kvf_st_take_entry(&r->header, KEY_MODEL);
    TRY(keep_in_file(r->file, name ? name : "", &model->name));
    TRY(read_fields(r, KEY_FIELD, &model->fields, &model->field_count));
    return read_fields(r, KEY_NOTE, &model->notes, &model->note_count);
}

static bool parse_kept(const json_t *json, int64_t position, kvk_ranges *kept)
{
    if (!json_is_array(json) || json_array_size(json) >= KVK_MAX_RANGES)
        return false;
    int64_t end = 0;
    for (kept->count = 0; kept->count < json_array_size(json); kept->count++) {
        uint64_t ends[2] = {0};
        if (!kvf_json_sizes(json_array_get(json, kept->count), ends, 2) || ends[0] >= ends[1] ||
            (kept->count > 0 && (int64_t)ends[0] <= end))
            return false;
        end = (int64_t)ends[1];
        kept->at[kept->count] = (kvk_range){(int64_t)ends[0], end};
    }
    return end == position;
}

static kvk_status read_kept(native_reading *r, kvk_ranges *kept)
{
    const char *text = kvf_st_take_entry(&r->header, KEY_KEPT);
    if (!text)
        return FAIL(KVK_INVALID, "its metadata lacks " KEY_KEPT);
    json_t *json = NULL;
    TRY(kvf_json_parse_small(KEY_KEPT, text, &json));
    bool valid = parse_kept(json, r->cache->position, kept);
    json_decref(json);
    if (!valid)
        return FAIL(KVK_INVALID,
                    KEY_KEPT " is %.200s, but must be fewer than %d ascending, separate [begin, "
                             "end] pairs that end at position %" PRId64,
                    text, KVK_MAX_RANGES, r->cache->position);
    return KVK_OK;
}

static kvk_status read_digest(native_reading *r, kvk_history *history)
{
    bool whole = kvk_ranges_size(&history->kept) == r->cache->position;
    history->digest_end = whole ? 0 : KVK_UNSET;
    TRY(read_number(r, KEY_DIGEST_END, KVK_UNSET, r->cache->position, &history->digest_end));
    if (history->digest_end <= 0)
        return KVK_OK;
    const char *hex = kvf_st_take_entry(&r->header, KEY_DIGEST);
    size_t digits = (size_t)2 * KVK_DIGEST_BYTES;
    if (!hex || strlen(hex) != digits || strspn(hex, "0123456789abcdefABCDEF") != digits)
        return FAIL(KVK_INVALID, KEY_DIGEST " must be %zu hexadecimal digits", digits);
    for (size_t i = 0; i < KVK_DIGEST_BYTES; i++)
        history->digest[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return KVK_OK;
}

static kvk_status read_positions(native_reading *r, kvf_cache *cache)
{
    cache->position = KVK_UNSET;
    TRY(read_number(r, KEY_POSITION, 0, KVK_MAX_POSITION, &cache->position));
    if (cache->position == KVK_UNSET)
        return FAIL(KVK_INVALID, "its metadata lacks " KEY_POSITION);
    TRY(read_kept(r, &cache->history.kept));
    TRY(read_digest(r, &cache->history));
    TRY(read_number(r, KEY_INEXACT_FROM, 0, cache->position, &cache->inexact_from));
    TRY(read_number(r, KEY_STATE_POSITION, 0, cache->position, &cache->state_position));
    TRY(read_number(r, KEY_SINKS, 0, INT64_MAX, &cache->sinks));
    kvk_range sinks = {0, min64(cache->sinks, cache->position)};
    if (ranges_count_within(&cache->history.kept, sinks) < range_size(sinks))
        return FAIL(KVK_INVALID, KEY_SINKS " is %" PRId64 ", but " KEY_KEPT " lacks some of them",
                    cache->sinks);
    return KVK_OK;
}

static kvk_status read_settings(native_reading *r, kvf_cache *cache)
{
    int64_t pinned = 0;
    TRY(read_number(r, KEY_PINNED, 0, 1, &pinned));
    cache->pinned = pinned != 0;
    TRY(read_number(r, KEY_MAX_CHECKPOINTS, 2, KVK_MAX_CHECKPOINTS, &cache->max_checkpoints));
    const char *scope = kvf_st_take_entry(&r->header, KEY_SCOPE);
    if (scope && strlen(scope) > KVK_MAX_NAME)
        return FAIL(KVK_LIMIT, KEY_SCOPE " is past the limit of %d bytes", KVK_MAX_NAME);
    return scope ? keep_in_file(r->file, scope, &cache->scope) : KVK_OK;
}

kvk_status kvf_native_read_entries(native_reading *r)
{
    r->cache->sinks = r->cache->inexact_from = KVK_UNSET;
    TRY(read_version(r));
    TRY(read_model(r, &r->cache->model));
    TRY(read_settings(r, r->cache));
    return r->described ? read_positions(r, r->cache)
                        : kvf_foreign_describe(r->file, &r->header, "", NULL, 0, true);
}
