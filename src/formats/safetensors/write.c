#include "formats/json.h"
#include "formats/safetensors/safetensors.h"

static kvk_status flush(kvf_st_writer *writer)
{
    TRY(kvf_output_write(writer->output, writer->offset, writer->buffer, writer->filled));
    writer->offset += writer->filled;
    writer->filled = 0;
    return KVK_OK;
}

/* The first failure stays in writer->status, and later text is dropped. */
static int put(const char *text, size_t size, void *context)
{
    kvf_st_writer *writer = context;
    while (size > 0 && writer->status == KVK_OK) {
        size_t room = sizeof writer->buffer - writer->filled;
        size_t part = size < room ? size : room;
        memcpy(writer->buffer + writer->filled, text, part);
        writer->filled += part;
        text += part;
        size -= part;
        if (part == room)
            writer->status = flush(writer);
    }
    return writer->status == KVK_OK ? 0 : -1;
}

static void put_text(kvf_st_writer *writer, const char *text)
{
    put(text, strlen(text), writer);
}

/* Takes over `value`, which is NULL if memory ran out. */
static void put_json(kvf_st_writer *writer, json_t *value)
{
    bool dumped =
        value && json_dump_callback(value, put, writer, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
    if (!dumped && writer->status == KVK_OK)
        writer->status = FAIL_MEMORY();
    json_decref(value);
}

static void put_key(kvf_st_writer *writer, const char *key)
{
    put_json(writer, json_string(key));
    put_text(writer, ":");
}

static kvk_status put_member(kvf_st_writer *writer, const char *key, json_t *value)
{
    put_key(writer, key);
    put_json(writer, value);
    put_text(writer, ",");
    return writer->status;
}

static void begin_entries(kvf_st_writer *writer)
{
    if (!writer->has_entries)
        put_text(writer, "\"__metadata__\":{");
    writer->has_entries = true;
}

void kvf_st_begin(kvf_st_writer *writer, const kvf_output *output, kvf_checksums *sums)
{
    *writer = (kvf_st_writer){.output = output, .sums = sums, .offset = KVF_ST_LENGTH_BYTES};
    put_text(writer, "{");
}

kvk_status kvf_st_add_tensor(kvf_st_writer *writer, const char *name, const kvf_st_shape *shape,
                             uint64_t *offset)
{
    uint64_t bytes = 0;
    *offset = writer->data_bytes;
    if (!kvf_st_bytes(shape, &bytes) || bytes > INT64_MAX - *offset)
        return FAIL(KVK_LIMIT, "tensor \"%s\" is too large for a file", name);
    TRY(kvf_checksums_add_tensor(writer->sums, name, kvf_st_describe(shape).text, *offset, bytes));
    writer->data_bytes += bytes;
    json_t *json = json_pack("{s:s, s:o, s:[II]}", "dtype", kvf_st_dtype_name(shape->dtype),
                             "shape", kvf_json_of_sizes(shape->sizes, shape->rank), "data_offsets",
                             (json_int_t)*offset, (json_int_t)writer->data_bytes);
    return put_member(writer, name, json);
}

kvk_status kvf_st_add_entry(kvf_st_writer *writer, const char *key, const char *value)
{
    begin_entries(writer);
    kvf_checksums_add_entry(writer->sums, key, value);
    return put_member(writer, key, json_string(value));
}

kvk_status kvf_st_end(kvf_st_writer *writer, const char *key, uint64_t *data_offset)
{
    begin_entries(writer);
    put_key(writer, key);
    put_text(writer, "\"");
    TRY(writer->status);
    TRY(flush(writer));
    writer->sums_offset = writer->offset;
    writer->offset += kvf_checksums_length(writer->sums);
    put_text(writer, "\"}}");
    put("       ", (8 - (writer->offset + writer->filled) % 8) % 8, writer);
    TRY(flush(writer));
    *data_offset = writer->offset;
    kvf_checksums_place(writer->sums, writer->offset);
    uint64_t length = writer->offset - KVF_ST_LENGTH_BYTES;
    return kvf_output_write(writer->output, 0, &length, sizeof length);
}

kvk_status kvf_st_finish(kvf_st_writer *writer, const char *key)
{
    return kvf_checksums_store(writer->sums, key, writer->output, writer->sums_offset);
}
