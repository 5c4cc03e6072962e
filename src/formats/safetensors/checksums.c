#include "formats/safetensors/checksums.h"

#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    WORD = 1 + 16, /* a space and a checksum */
    TAG = sizeof KVF_CHECKSUMS_TAG - 1,
    SKIP_BYTES = 256 << 10
};

typedef struct kvf_checksum {
    const char *name;
    uint64_t offset, bytes;
    uint64_t value;
    XXH3_state_t *state; /* while only `done` bytes are hashed */
    uint64_t done;
    kvf_array array; /* as which it is being read */
} checksum;

static void forget_progress(checksum *tensor)
{
    XXH3_freeState(tensor->state);
    tensor->state = NULL;
    tensor->done = 0;
}

void kvf_checksums_free(kvf_checksums *sums)
{
    for (size_t i = 0; i < sums->count; i++)
        forget_progress(&sums->tensors[i]);
    free(sums->tensors);
    arena_free(&sums->names);
}

static uint64_t hash_pair(const char *name, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), XXH3_64bits(name, strlen(name)));
}

void kvf_checksums_add_entry(kvf_checksums *sums, const char *key, const char *value)
{
    sums->header += hash_pair(key, value);
}

kvk_status kvf_checksums_add_tensor(kvf_checksums *sums, const char *name, const char *shape,
                                    uint64_t offset, uint64_t bytes)
{
    if ((sums->count & (sums->count - 1)) == 0) {
        checksum *more = realloc(sums->tensors, (2 * sums->count + 1) * sizeof *more);
        if (!more)
            return FAIL_MEMORY();
        sums->tensors = more;
    }
    if (!(name = arena_string(&sums->names, name)))
        return FAIL_MEMORY();
    sums->tensors[sums->count++] =
        (checksum){.name = name, .offset = offset, .bytes = bytes, .value = XXH3_64bits("", 0)};
    sums->header += hash_pair(name, shape);
    return KVK_OK;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const checksum *)left)->name, ((const checksum *)right)->name);
}

static int by_offset(const void *left, const void *right)
{
    const checksum *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void sort(kvf_checksums *sums, int (*order)(const void *, const void *))
{
    if (sums->count > 0)
        qsort(sums->tensors, sums->count, sizeof *sums->tensors, order);
}

static int by_containing(const void *key, const void *item)
{
    uint64_t offset = *(const uint64_t *)key;
    const checksum *tensor = item;
    return offset < tensor->offset ? -1 : offset - tensor->offset >= tensor->bytes;
}

/* NULL for an empty array, and in a file without checksums. */
static checksum *find(const kvf_checksums *sums, const kvf_array *array)
{
    if (sums->count == 0 || array->rows == 0)
        return NULL;
    return bsearch(&array->offset, sums->tensors, sums->count, sizeof(checksum), by_containing);
}

static kvk_status hash_more(checksum *tensor, const uint8_t *data, size_t size)
{
    if (!tensor->state) {
        if (!(tensor->state = XXH3_createState()))
            return FAIL_MEMORY();
        XXH3_64bits_reset(tensor->state);
    }
    XXH3_64bits_update(tensor->state, data, size);
    tensor->done += size;
    return KVK_OK;
}

static uint64_t conclude(checksum *tensor)
{
    uint64_t value = XXH3_64bits_digest(tensor->state);
    forget_progress(tensor);
    return value;
}

size_t kvf_checksums_length(const kvf_checksums *sums)
{
    return TAG + WORD * (1 + sums->count);
}

void kvf_checksums_place(kvf_checksums *sums, uint64_t data_offset)
{
    for (size_t i = 0; i < sums->count; i++)
        sums->tensors[i].offset += data_offset;
}

kvk_status kvf_checksums_write(kvf_checksums *sums, const kvf_array *array, uint64_t rows,
                               const uint8_t *from)
{
    checksum *tensor = find(sums, array);
    if (!tensor)
        return KVK_OK;
    uint64_t run = rows * array->head_bytes, piece = array->heads == 1 ? run : array->head_bytes;
    for (uint64_t at = 0; at < run; at += piece)
        for (uint64_t head = 0; head < array->heads; head++)
            TRY(hash_more(tensor, from + head * run + at, piece));
    if (tensor->done == tensor->bytes)
        tensor->value = conclude(tensor);
    return KVK_OK;
}

typedef struct start {
    char text[TAG + WORD + 1];
} start;

/* The header's checksum covers the list of the tensors' too. */
static start start_of(const kvf_checksums *sums, const char *key, const char *list)
{
    start out;
    (void)snprintf(out.text, sizeof out.text, KVF_CHECKSUMS_TAG " %016" PRIx64,
                   sums->header + hash_pair(key, list));
    return out;
}

kvk_status kvf_checksums_store(kvf_checksums *sums, const char *key, const kvf_output *output,
                               uint64_t offset)
{
    char *value = arena_alloc(&sums->names, kvf_checksums_length(sums) + 1, 1);
    if (!value)
        return FAIL_MEMORY();
    char *list = value + TAG + WORD;
    sort(sums, by_name);
    for (size_t i = 0; i < sums->count; i++)
        (void)snprintf(list + i * WORD, WORD + 1, " %016" PRIx64, sums->tensors[i].value);
    memcpy(value, start_of(sums, key, list).text, TAG + WORD);
    return kvf_output_write(output, offset, value, kvf_checksums_length(sums));
}

/* Not KVK_DAMAGED, which says that the store is. */
static kvk_status mismatch(const kvf_checksums *sums)
{
    return FAIL(KVK_INVALID,
                "%s, so the file has changed since it was exported; copy or export it again, or if "
                "you changed it on purpose, %s",
                kvk_error(), sums->advice);
}

kvk_status kvf_checksums_load(kvf_checksums *sums, const char *key, const char *value)
{
    if (strlen(value) != kvf_checksums_length(sums) ||
        memcmp(value, start_of(sums, key, value + TAG + WORD).text, TAG + WORD) != 0) {
        kvk_fail(KVK_INVALID, "its header, with the metadata and the tensors' names and shapes, "
                              "does not match its checksum");
        return mismatch(sums);
    }
    sort(sums, by_name);
    for (size_t i = 0; i < sums->count; i++)
        sums->tensors[i].value = strtoull(value + TAG + WORD * (1 + i), NULL, 16);
    sort(sums, by_offset);
    return KVK_OK;
}

static kvk_status check_more(const kvf_checksums *sums, checksum *tensor, const uint8_t *data,
                             size_t size)
{
    TRY(hash_more(tensor, data, size));
    if (tensor->done < tensor->bytes)
        return KVK_OK;
    if (conclude(tensor) != tensor->value) {
        kvk_fail(KVK_INVALID, "tensor \"%s\" does not match its checksum", tensor->name);
        return mismatch(sums);
    }
    tensor->done = tensor->bytes;
    return KVK_OK;
}

static uint64_t row_bytes_of(const kvf_array *array)
{
    return array->heads * array->head_bytes;
}

/* Reads and hashes the rows before `end` that nobody has asked for. */
static kvk_status catch_up(const kvf_checksums *sums, kvf_input *input, checksum *tensor,
                           int64_t end)
{
    uint64_t row_bytes = row_bytes_of(&tensor->array);
    kvk_ranges skipped = {1, {{(int64_t)(tensor->done / row_bytes), end}}};
    if (range_size(skipped.at[0]) <= 0)
        return KVK_OK;
    int64_t step = max64((int64_t)(SKIP_BYTES / row_bytes), 1);
    uint8_t *buffer = malloc((uint64_t)step * row_bytes);
    kvk_status status = buffer ? KVK_OK : FAIL_MEMORY();
    for (kvk_range run = {0}; status == KVK_OK && ranges_next_run(&skipped, step, &run);) {
        status = kvf_input_rows(input, &tensor->array, run, buffer);
        if (status == KVK_OK)
            status = check_more(sums, tensor, buffer, (uint64_t)range_size(run) * row_bytes);
    }
    free(buffer);
    return status;
}

kvk_status kvf_checksums_read(kvf_checksums *sums, kvf_input *input, const kvf_array *array,
                              kvk_range rows, void *out)
{
    if (range_size(rows) == 0)
        return KVK_OK;
    TRY(kvf_input_rows(input, array, rows, out));
    checksum *tensor = find(sums, array);
    if (!tensor)
        return KVK_OK;
    /* An open file may be imported again, and may have changed meanwhile. */
    if (rows.begin == 0)
        forget_progress(tensor);
    tensor->array = *array;
    TRY(catch_up(sums, input, tensor, rows.begin));
    uint64_t begin = (uint64_t)rows.begin * row_bytes_of(array);
    uint64_t end = (uint64_t)rows.end * row_bytes_of(array);
    if (end <= tensor->done)
        return KVK_OK;
    return check_more(sums, tensor, (uint8_t *)out + (tensor->done - begin), end - tensor->done);
}

kvk_status kvf_checksums_finish(kvf_checksums *sums, kvf_input *input, const kvf_array *array)
{
    checksum *tensor = array ? find(sums, array) : NULL;
    if (tensor) {
        tensor->array = *array;
        return catch_up(sums, input, tensor, (int64_t)array->rows);
    }
    for (size_t i = 0; !array && i < sums->count; i++)
        if (sums->tensors[i].state)
            TRY(catch_up(sums, input, &sums->tensors[i], (int64_t)sums->tensors[i].array.rows));
    return KVK_OK;
}
