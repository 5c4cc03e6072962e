#include "formats/json_stream.h"
#include "formats/safetensors/safetensors.h"

#include <stdlib.h>

/* Together these bound the heap. Every export fits each. */
enum {
    MAX_TEXT = 28 * MIB,
    MAX_TENSORS = KVK_MAX_FILE_TENSORS,
    MAX_ENTRIES = 65536,
    MAX_LONG_VALUES = KVK_MAX_METADATA + MIB /* together; the others are skipped */
};

typedef struct parser {
    kvf_st_header *header;
    uint64_t data_offset;
    bool has_metadata;
    size_t long_bytes;
} parser;

bool kvf_st_recognise(const uint8_t *start, size_t size)
{
    if (size <= KVF_ST_LENGTH_BYTES)
        return false;
    /* The package also takes white space before the brace, but so does any text file. */
    uint8_t first = start[KVF_ST_LENGTH_BYTES];
    bool blank = first == ' ' || first == '\n' || first == '\t' || first == '\r';
    return first == '{' || (blank && start[KVF_ST_LENGTH_BYTES - 1] == 0);
}

static kvk_status keep_text(kvf_st_header *header, const char *text, const char **copy)
{
    header->text_bytes += strlen(text) + 1;
    if (header->text_bytes > MAX_TEXT)
        return FAIL(KVK_LIMIT, "the header has over %d MiB of names and metadata", MAX_TEXT / MIB);
    *copy = arena_string(&header->text, text);
    return *copy ? KVK_OK : FAIL_MEMORY();
}

/* An array with room for one more. It doubles whenever `count` is a power of two. */
static void *with_room(void *items, size_t count, size_t size, size_t limit)
{
    if (count & (count - 1))
        return items;
    return realloc(items, (size_t)min64(max64(2 * (int64_t)count, 1), (int64_t)limit) * size);
}

static kvk_status add_entry(kvf_st_header *header, kvf_st_entry entry)
{
    if (header->entry_count == MAX_ENTRIES)
        return FAIL(KVK_LIMIT, "__metadata__ has more than %d keys", MAX_ENTRIES);
    TRY(keep_text(header, entry.key, &entry.key));
    TRY(keep_text(header, entry.value, &entry.value));
    kvf_st_entry *entries =
        with_room(header->entries, header->entry_count, sizeof entry, MAX_ENTRIES);
    if (!entries)
        return FAIL_MEMORY();
    header->entries = entries;
    entries[header->entry_count++] = entry;
    return KVK_OK;
}

static kvk_status add_tensor(kvf_st_header *header, kvf_st_tensor tensor)
{
    if (header->tensor_count == MAX_TENSORS)
        return FAIL(KVK_LIMIT, "it has more than %d tensors", MAX_TENSORS);
    TRY(keep_text(header, tensor.name, &tensor.name));
    kvf_st_tensor *tensors =
        with_room(header->tensors, header->tensor_count, sizeof tensor, MAX_TENSORS);
    if (!tensors)
        return FAIL_MEMORY();
    header->tensors = tensors;
    tensors[header->tensor_count++] = tensor;
    return KVK_OK;
}

static kvk_status read_entry(void *context, kvf_json_stream *stream, const char *key)
{
    int next = 0;
    TRY(kvf_json_peek(stream, &next));
    if (next != '"')
        return FAIL(KVK_INVALID, "the value of \"%s\" in __metadata__ is not a string", key);
    parser *p = context;
    kvf_text value = {0};
    int64_t limit = max64(MAX_LONG_VALUES - (int64_t)p->long_bytes, KVF_JSON_MAX_SMALL);
    kvk_status status = kvf_json_text(stream, (size_t)limit, &value);
    p->long_bytes += value.size > KVF_JSON_MAX_SMALL ? value.size : 0;
    if (status == KVK_OK)
        status = add_entry(p->header,
                           (kvf_st_entry){key, value.data, false, value.had_zero, value.too_long});
    free(value.data);
    return status;
}

static kvk_status read_metadata(parser *p, kvf_json_stream *stream)
{
    if (p->has_metadata)
        return FAIL(KVK_INVALID, "the header has __metadata__ twice");
    p->has_metadata = true;
    int next = 0;
    TRY(kvf_json_peek(stream, &next));
    if (next == '{')
        return kvf_json_object(stream, read_entry, p);
    json_t *value = NULL;
    TRY(kvf_json_value(stream, &value));
    bool absent = json_is_null(value);
    json_decref(value);
    return absent ? KVK_OK : FAIL(KVK_INVALID, "__metadata__ is not an object");
}

static kvk_status unknown_dtype(const char *name, const char *dtype)
{
    return FAIL(KVK_INVALID, "tensor \"%s\" has dtype %s, which kvkeep does not store", name,
                dtype);
}

kvk_status kvf_st_refuse_boolean(const kvf_st_header *header)
{
    for (size_t i = 0; i < header->tensor_count; i++)
        if (header->tensors[i].boolean)
            return unknown_dtype(header->tensors[i].name, "BOOL");
    return KVK_OK;
}

static kvk_status parse_shape(const json_t *json, kvf_st_tensor *tensor)
{
    const char *name = tensor->name;
    kvf_st_shape *shape = &tensor->shape;
    const char *dtype = json_string_value(json_object_get(json, "dtype"));
    const json_t *sizes = json_object_get(json, "shape");
    if (!dtype || !json_is_array(sizes))
        return FAIL(KVK_INVALID, "tensor \"%s\" lacks a dtype or a shape", name);
    tensor->boolean = strcmp(dtype, "BOOL") == 0;
    if (!(shape->dtype = tensor->boolean ? KVK_U8 : kvf_st_dtype(dtype)))
        return unknown_dtype(name, dtype);
    if (json_array_size(sizes) > KVF_ST_MAX_RANK)
        return FAIL(KVK_LIMIT, "tensor \"%s\" has more than %d dimensions", name, KVF_ST_MAX_RANK);
    if (!kvf_json_sizes(sizes, shape->sizes, KVF_ST_MAX_RANK))
        return FAIL(KVK_INVALID, "tensor \"%s\" has a shape that is not whole numbers", name);
    shape->rank = (uint32_t)json_array_size(sizes);
    return KVK_OK;
}

static kvk_status parse_tensor(parser *p, const char *name, const json_t *json)
{
    kvf_st_tensor tensor = {.name = name};
    TRY(parse_shape(json, &tensor));
    const json_t *offsets = json_object_get(json, "data_offsets");
    uint64_t ends[2] = {0};
    if (json_array_size(offsets) != 2 || !kvf_json_sizes(offsets, ends, 2) || ends[1] < ends[0])
        return FAIL(KVK_INVALID, "tensor \"%s\" needs data_offsets of the form [begin, end]", name);
    if (!kvf_st_bytes(&tensor.shape, &tensor.bytes) || tensor.bytes != ends[1] - ends[0])
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" is %s, which does not match the %" PRIu64
                    " bytes of its data_offsets",
                    name, kvf_st_describe(&tensor.shape).text, ends[1] - ends[0]);
    tensor.offset = p->data_offset + ends[0];
    return add_tensor(p->header, tensor);
}

static kvk_status read_member(void *context, kvf_json_stream *stream, const char *key)
{
    if (strcmp(key, "__metadata__") == 0)
        return read_metadata(context, stream);
    json_t *json = NULL;
    TRY(kvf_json_value(stream, &json));
    kvk_status status = parse_tensor(context, key, json);
    json_decref(json);
    return status;
}

static kvk_status read_json(parser *p, kvf_json_stream *stream)
{
    int next = 0;
    TRY(kvf_json_object(stream, read_member, p));
    TRY(kvf_json_peek(stream, &next));
    return next < 0 ? KVK_OK : FAIL(KVK_INVALID, "the header goes on after its JSON object");
}

static int by_offset(const void *left, const void *right)
{
    const kvf_st_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Tensors and entries both begin with their name. */
static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static kvk_status check_coverage(kvf_st_header *header, uint64_t end, uint64_t file_size)
{
    if (header->tensor_count > 0)
        qsort(header->tensors, header->tensor_count, sizeof *header->tensors, by_offset);
    for (size_t i = 0; i < header->tensor_count; i++) {
        const kvf_st_tensor *tensor = &header->tensors[i];
        if (tensor->offset != end)
            return FAIL(KVK_INVALID, "tensor \"%s\" %s", tensor->name,
                        tensor->offset < end ? "overlaps another" : "has a gap before it");
        end += tensor->bytes;
    }
    if (end > file_size)
        return FAIL(KVK_INVALID,
                    "it is truncated: its tensors end at byte %" PRIu64 ", but it has %" PRIu64
                    " bytes; copy or export it again",
                    end, file_size);
    if (end < file_size)
        return FAIL(KVK_INVALID, "it has %" PRIu64 " bytes after its last tensor", file_size - end);
    return KVK_OK;
}

static kvk_status sort_names(void *items, size_t count, size_t size)
{
    if (count > 0)
        qsort(items, count, size, by_name);
    for (size_t i = 1; i < count; i++) {
        const char *item = (const char *)items + i * size;
        if (by_name(item - size, item) == 0)
            return FAIL(KVK_INVALID, "the header has \"%s\" twice",
                        *(const char *const *)(const void *)item);
    }
    return KVK_OK;
}

static kvk_status read_length(const kvf_input *input, uint64_t *length)
{
    TRY(kvf_input_read(input, 0, length, KVF_ST_LENGTH_BYTES));
    if (*length > KVK_MAX_FILE_HEADER)
        return FAIL(KVK_LIMIT, "its header claims %" PRIu64 " bytes, and the limit is %d MiB",
                    *length, KVK_MAX_FILE_HEADER / MIB);
    if (KVF_ST_LENGTH_BYTES + *length > input->size)
        return FAIL(KVK_INVALID,
                    "it is truncated: its header claims %" PRIu64 " bytes, but it has %" PRIu64
                    " in all; copy or export it again",
                    *length, input->size);
    return KVK_OK;
}

kvk_status kvf_st_read(kvf_st_header *header, const kvf_input *input)
{
    *header = (kvf_st_header){0};
    uint64_t length = 0;
    TRY(read_length(input, &length));
    parser p = {.header = header, .data_offset = KVF_ST_LENGTH_BYTES + length};
    kvf_json_stream stream;
    kvk_status status = kvf_json_open(&stream, input, KVF_ST_LENGTH_BYTES, length);
    if (status == KVK_OK)
        status = read_json(&p, &stream);
    kvf_json_close(&stream);
    TRY(status);
    TRY(sort_names(header->entries, header->entry_count, sizeof *header->entries));
    TRY(check_coverage(header, p.data_offset, input->size));
    return sort_names(header->tensors, header->tensor_count, sizeof *header->tensors);
}

void kvf_st_free(kvf_st_header *header)
{
    free(header->tensors);
    free(header->entries);
    arena_free(&header->text);
}

kvk_status kvf_st_check(const kvf_st_header *header, const kvf_st_entry *entry,
                        bool (*covers)(const char *key), kvf_checksums *sums)
{
    for (size_t i = 0; i < header->tensor_count; i++) {
        const kvf_st_tensor *tensor = &header->tensors[i];
        TRY(kvf_checksums_add_tensor(sums, tensor->name, kvf_st_describe(&tensor->shape).text,
                                     tensor->offset, tensor->bytes));
    }
    for (size_t i = 0; i < header->entry_count; i++)
        if (&header->entries[i] != entry && covers(header->entries[i].key))
            kvf_checksums_add_entry(sums, header->entries[i].key, header->entries[i].value);
    return kvf_checksums_load(sums, entry->key, entry->value);
}

static void *find(const char *name, void *items, size_t count, size_t size)
{
    return count > 0 ? bsearch((const void *)&name, items, count, size, by_name) : NULL;
}

kvf_st_tensor *kvf_st_take_tensor(kvf_st_header *header, const char *name)
{
    kvf_st_tensor *tensor = find(name, header->tensors, header->tensor_count, sizeof *tensor);
    if (tensor)
        tensor->taken = true;
    return tensor;
}

kvf_st_entry *kvf_st_find_entry(const kvf_st_header *header, const char *key)
{
    return find(key, header->entries, header->entry_count, sizeof *header->entries);
}

const char *kvf_st_take_entry(kvf_st_header *header, const char *key)
{
    kvf_st_entry *entry = kvf_st_find_entry(header, key);
    if (!entry)
        return NULL;
    entry->taken = true;
    return entry->value;
}
