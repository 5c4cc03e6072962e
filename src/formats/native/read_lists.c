/* Loads the two lists that travel as tensors: spans and metadata. */
#include "formats/native/read.h"

enum {
    SPANS_PER_READ = 256
};

static kvk_status check_spans(const kvf_cache *cache)
{
    int64_t end = 0;
    for (size_t i = 0; i < cache->span_count; i++) {
        kvk_range range = cache->spans[i].positions;
        if (range.begin < end || range.end <= range.begin || range.end > cache->position ||
            ranges_count_within(&cache->history.kept, range) == 0)
            return FAIL(KVK_INVALID,
                        "span %zu is [%" PRId64 ", %" PRId64 "], but spans must ascend, hold a "
                        "kept token, and end by position %" PRId64,
                        i, range.begin, range.end, cache->position);
        end = range.end;
    }
    return KVK_OK;
}

kvk_status kvf_native_load_spans(kvk_file *file, const kvf_array *spans, const kvf_array *digests)
{
    if (spans->rows != digests->rows)
        return FAIL(KVK_INVALID, "it has %" PRIu64 " spans, but %" PRIu64 " " TENSOR_SPAN_DIGESTS,
                    spans->rows, digests->rows);
    if (spans->rows > KVK_MAX_SPANS)
        return FAIL(KVK_LIMIT, "it has %" PRIu64 " spans, past the limit of %d", spans->rows,
                    KVK_MAX_SPANS);
    kvk_span *loaded = NULL;
    ALLOC(&file->memory, loaded, spans->rows);
    kvk_ranges all = {1, {{0, (int64_t)spans->rows}}};
    for (kvk_range run = {0}; ranges_next_run(&all, SPANS_PER_READ, &run);) {
        kvk_range positions[SPANS_PER_READ];
        uint8_t digest[SPANS_PER_READ][KVK_DIGEST_BYTES];
        TRY(read_checked(file, spans, run, positions));
        TRY(read_checked(file, digests, run, digest));
        for (int64_t i = 0; i < range_size(run); i++) {
            loaded[run.begin + i].positions = positions[i];
            memcpy(loaded[run.begin + i].digest, digest[i], KVK_DIGEST_BYTES);
        }
    }
    file->cache.spans = loaded;
    file->cache.span_count = spans->rows;
    return check_spans(&file->cache);
}

static kvk_status split_metadata(kvk_file *file, const char *text, size_t size)
{
    size_t ends = 0;
    for (size_t i = 0; i < size; i++)
        ends += text[i] == '\0';
    if (ends % 2 != 0 || (size > 0 && text[size - 1] != '\0'))
        return FAIL(KVK_INVALID, "tensor \"" TENSOR_METADATA
                                 "\" must be keys and values that each end in a zero byte");
    if (ends / 2 > KVK_MAX_METADATA_KEYS)
        return FAIL(KVK_LIMIT, "it has more than %d metadata keys", KVK_MAX_METADATA_KEYS);
    kvk_field *fields = NULL;
    ALLOC(&file->memory, fields, ends / 2);
    for (size_t i = 0; i < ends / 2; i++) {
        fields[i].key = text;
        fields[i].value = text + strlen(text) + 1;
        text = fields[i].value + strlen(fields[i].value) + 1;
        if (i > 0 && strcmp(fields[i - 1].key, fields[i].key) >= 0)
            return FAIL(KVK_INVALID, "the keys in tensor \"" TENSOR_METADATA "\" must ascend");
    }
    file->cache.metadata = fields;
    file->cache.metadata_count = ends / 2;
    return KVK_OK;
}

kvk_status kvf_native_load_metadata(kvk_file *file, const kvf_array *text)
{
    if (text->rows > KVK_MAX_METADATA + 2 * KVK_MAX_METADATA_KEYS)
        return FAIL(KVK_LIMIT, "its metadata is past the limit of %d bytes", KVK_MAX_METADATA);
    char *loaded = NULL;
    ALLOC(&file->memory, loaded, text->rows);
    TRY(read_checked(file, text, (kvk_range){0, (int64_t)text->rows}, loaded));
    return split_metadata(file, loaded, text->rows);
}
