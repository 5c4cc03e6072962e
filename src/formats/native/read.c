/* Opens a file of kvkeep's own form, with or without kvkeep's metadata. */
#include "formats/native/read.h"

enum {
    IDS_PER_READ = 4096
};

typedef struct lists {
    kvf_array spans, digests, metadata;
} lists;

/* With a NULL `out`, this only checks that they fit. */
static kvk_status narrow_ids(kvk_file *file, const kvf_array *ids, kvk_range rows, int32_t *out)
{
    kvk_ranges all = {1, {rows}};
    for (kvk_range run = {0}; ranges_next_run(&all, IDS_PER_READ, &run);) {
        int64_t wide[IDS_PER_READ];
        TRY(read_checked(file, ids, run, wide));
        for (int64_t i = 0; i < range_size(run); i++) {
            if (wide[i] < INT32_MIN || wide[i] > INT32_MAX)
                return FAIL(KVK_INVALID,
                            TENSOR_IDS "[%" PRId64 "] is %" PRId64 ", but ids must fit 32 bits",
                            run.begin + i, wide[i]);
            if (out)
                *out++ = (int32_t)wide[i];
        }
    }
    return KVK_OK;
}

static kvk_status read_part(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                            kvk_range rows, void *out)
{
    const native_places *places = file->reader;
    if (at) {
        const native_checkpoint *then = &places->checkpoints[at - file->cache.checkpoints];
        const kvf_array *array = part == KVK_PART_STATE ? &then->states[index]
                                                        : &then->rows[places->sliding_index[index]];
        return read_checked(file, array, rows, out);
    }
    switch (part) {
    case KVK_PART_ROWS:
        return read_checked(file, &places->rows[index], rows, out);
    case KVK_PART_STATE:
        return read_checked(file, &places->states[index], rows, out);
    case KVK_PART_COORDS:
        return read_checked(file, &places->coords, rows, out);
    default:
        return places->ids.head_bytes == sizeof(int64_t)
                   ? narrow_ids(file, &places->ids, rows, out)
                   : read_checked(file, &places->ids, rows, out);
    }
}

static kvk_status wrong_shape(const kvf_st_tensor *tensor, const char *wanted)
{
    return FAIL(KVK_INVALID, "tensor \"%s\" is %s, but must be %s", tensor->name,
                kvf_st_describe(&tensor->shape).text, wanted);
}

static kvk_status check_per_token(const native_reading *r, const char *name, uint64_t rows)
{
    int64_t kept = kvk_ranges_size(&r->cache->history.kept);
    if (rows != (uint64_t)kept)
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" is for %" PRIu64 " tokens, but the cache has %" PRId64, name,
                    rows, kept);
    return KVK_OK;
}

static kvk_status find_ids(native_reading *r)
{
    const kvf_st_tensor *ids = kvf_st_take_tensor(&r->header, TENSOR_IDS);
    if (!ids)
        return KVK_OK;
    const kvf_st_shape *shape = &ids->shape;
    bool flat = shape->rank == 1 || (shape->rank == 2 && shape->sizes[0] == 1);
    if (!flat || (shape->dtype != KVK_I32 && shape->dtype != KVK_I64))
        return wrong_shape(ids, "I32 or I64 [tokens]");
    uint64_t count = shape->sizes[shape->rank - 1];
    TRY(check_per_token(r, ids->name, count));
    r->cache->has_ids = true;
    r->places->ids = (kvf_array){ids->offset, 1, count, kvk_dtype_bytes(shape->dtype, 1)};
    if (shape->dtype == KVK_I64)
        return narrow_ids(r->file, &r->places->ids, (kvk_range){0, (int64_t)count}, NULL);
    return KVK_OK;
}

static kvk_status find_coords(native_reading *r)
{
    const kvf_st_tensor *coords = kvf_st_take_tensor(&r->header, TENSOR_COORDS);
    if (!coords)
        return KVK_OK;
    const uint64_t *sizes = coords->shape.sizes;
    if (coords->shape.dtype != KVK_I32 || coords->shape.rank != 2 || sizes[1] == 0)
        return wrong_shape(coords, "I32 [tokens, coordinates]");
    if (sizes[1] > KVK_MAX_COORDS)
        return FAIL(KVK_LIMIT, "it has more than %d coordinates a token", KVK_MAX_COORDS);
    r->cache->layout.coords = (uint32_t)sizes[1];
    r->places->coords = (kvf_array){coords->offset, 1, sizes[0], sizes[1] * sizeof(int32_t)};
    return check_per_token(r, coords->name, sizes[0]);
}

/* A list of items that have `width` elements each; 0 is for a flat tensor. */
static kvk_status find_list(native_reading *r, const char *name, kvk_dtype dtype, uint64_t width,
                            const char *wanted, kvf_array *list)
{
    const kvf_st_tensor *found = kvf_st_take_tensor(&r->header, name);
    if (!found)
        return KVK_OK;
    const kvf_st_shape *shape = &found->shape;
    if (shape->dtype != dtype || shape->rank != (width ? 2U : 1U) || shape->sizes[1] != width)
        return wrong_shape(found, wanted);
    *list =
        (kvf_array){found->offset, 1, shape->sizes[0], kvk_dtype_bytes(dtype, width ? width : 1)};
    return KVK_OK;
}

static bool is_own_key(const char *key)
{
    return starts_with(key, KEY_PREFIX);
}

/* Dropping a tensor in silence would give a cache that loads and is wrong. */
static kvk_status check_all_taken(const native_reading *r)
{
    const char *advice = r->described ? "its metadata does not describe it"
                                      : "kvkeep stores layers.N.keys, layers.N.values beside its "
                                        "keys, and tokens; rename it or leave it out";
    for (size_t i = 0; i < r->header.tensor_count; i++)
        if (!r->header.tensors[i].taken)
            return FAIL(KVK_INVALID, "tensor \"%.200s\" would not be stored: %s",
                        r->header.tensors[i].name, advice);
    for (size_t i = 0; i < r->header.entry_count; i++)
        if (!r->header.entries[i].taken && is_own_key(r->header.entries[i].key))
            return FAIL(KVK_INVALID, "its metadata has the unexpected key %.200s",
                        r->header.entries[i].key);
    return KVK_OK;
}

static kvk_status check_header(native_reading *r)
{
    const kvf_st_entry *sums = kvf_st_find_entry(&r->header, KEY_CHECKSUMS);
    r->file->checksums.advice = "delete the key " KEY_CHECKSUMS " from its metadata";
    if (sums)
        TRY(kvf_st_check(&r->header, sums, is_own_key, &r->file->checksums));
    for (size_t i = 0; i < r->header.entry_count; i++) {
        const kvf_st_entry *entry = &r->header.entries[i];
        if (is_own_key(entry->key) && (entry->had_zero || entry->too_long))
            return FAIL(KVK_INVALID, "the value of %.200s %s", entry->key,
                        entry->too_long ? "is too long" : "has a zero byte");
    }
    return KVK_OK;
}

static kvk_status check_still_described(native_reading *r)
{
    if (!r->described && kvf_st_take_tensor(&r->header, TENSOR_METADATA))
        return FAIL(KVK_INVALID,
                    "it has a tensor \"" TENSOR_METADATA "\" but no " KEY_VERSION
                    ", like an export that was saved again without its __metadata__, which says "
                    "what positions it holds; save it with the export's __metadata__");
    return KVK_OK;
}

static kvk_status read_header(native_reading *r, lists *found)
{
    TRY(check_header(r));
    TRY(kvf_st_refuse_boolean(&r->header));
    ALLOC(&r->file->memory, r->places, 1);
    r->file->reader = r->places;
    TRY(kvf_native_read_entries(r));
    TRY(check_still_described(r));
    TRY(kvf_native_read_layers(r));
    if (r->cache->layout.layer_count == 0) {
        TRY(check_all_taken(r));
        return FAIL(KVK_INVALID, "it has no layers; a cache has tensors such as layers.0.keys");
    }
    TRY(kvf_native_read_tensors(r));
    TRY(find_ids(r));
    if (r->described) {
        TRY(kvf_native_read_checkpoints(r));
        TRY(find_coords(r));
        TRY(find_list(r, TENSOR_SPANS, KVK_I64, 2, "I64 [spans, 2]", &found->spans));
        TRY(find_list(r, TENSOR_SPAN_DIGESTS, KVK_U8, KVK_DIGEST_BYTES, "U8 [spans, 32]",
                      &found->digests));
        TRY(find_list(r, TENSOR_METADATA, KVK_U8, 0, "U8 [bytes]", &found->metadata));
    }
    return check_all_taken(r);
}

kvk_status kvf_native_open(kvk_file *file, const kvf_st_header *header)
{
    native_reading r = {.file = file, .cache = &file->cache, .header = *header};
    file->read = read_part;

    /* The header goes before the lists come, since both can be large. */
    lists found = {0};
    kvk_status status = read_header(&r, &found);
    kvf_st_free(&r.header);
    TRY(status);
    TRY(kvf_native_load_spans(file, &found.spans, &found.digests));
    return kvf_native_load_metadata(file, &found.metadata);
}
