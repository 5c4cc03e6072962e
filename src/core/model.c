#include "core/model.h"

#include "base/arguments.h"
#include "core/hash.h"
#include "core/probe.h"

#include <stdlib.h>

static const char *field_value(const kvk_field *fields, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].key, key) == 0)
            return fields[i].value;
    return NULL;
}

static kvk_status fields_check(const kvk_field *fields, size_t count)
{
    if (count > KVK_MAX_MODEL_FIELDS)
        return FAIL(KVK_LIMIT, "the model has %zu fields or notes, past the limit of %d", count,
                    KVK_MAX_MODEL_FIELDS);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(fields);
        TRY(name_check(fields[i].key, "the key of a model's field"));
        TRY(text_check(fields[i].value, KVK_MAX_MODEL_VALUE, "the value of a model's field"));
        if (field_value(fields, i, fields[i].key))
            return FAIL(KVK_INVALID, "the model has the field \"%s\" twice", fields[i].key);
    }
    return KVK_OK;
}

kvk_status model_check(const kvk_model *model)
{
    TRY(text_check(model->name, KVK_MAX_NAME, "the model's name"));
    TRY(fields_check(model->fields, model->field_count));
    return fields_check(model->notes, model->note_count);
}

const char *model_probe(const kvk_model *model)
{
    return field_value(model->notes, model->note_count, KVK_PROBE_NOTE);
}

#define WAY_OUT "; use the same model, or another session"

kvk_status model_compare(const kvk_model *held, const kvk_model *given)
{
    if (strcmp(held->name, given->name) != 0)
        return FAIL(KVK_WRONG_MODEL, "its model's name is \"%s\", not \"%s\"" WAY_OUT, held->name,
                    given->name);
    for (size_t i = 0; i < held->field_count; i++) {
        kvk_field field = held->fields[i];
        const char *value = field_value(given->fields, given->field_count, field.key);
        if (!value)
            return FAIL(KVK_WRONG_MODEL,
                        "its model has the field \"%s\", which the given one lacks" WAY_OUT,
                        field.key);
        if (strcmp(value, field.value) != 0)
            return FAIL(KVK_WRONG_MODEL,
                        "its model's field \"%s\" is \"%.500s\", not \"%.500s\"" WAY_OUT, field.key,
                        field.value, value);
    }
    for (size_t i = 0; i < given->field_count && given->field_count != held->field_count; i++)
        if (!field_value(held->fields, held->field_count, given->fields[i].key))
            return FAIL(KVK_WRONG_MODEL,
                        "its model lacks the field \"%s\", which the given one has" WAY_OUT,
                        given->fields[i].key);
    const char *held_probe = model_probe(held), *given_probe = model_probe(given);
    return held_probe && given_probe ? probes_compare(held_probe, given_probe) : KVK_OK;
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const kvk_field *)a)->key, ((const kvk_field *)b)->key);
}

/* Sorted, so that equal models have equal bytes. */
static void fields_encode(const kvk_field *fields, size_t count, byte_writer *out)
{
    kvk_field sorted[KVK_MAX_MODEL_FIELDS];
    for (size_t i = 0; i < count; i++)
        sorted[i] = fields[i];
    qsort(sorted, count, sizeof *sorted, by_key);
    write_u32(out, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        write_text(out, sorted[i].key);
        write_text(out, sorted[i].value);
    }
}

void model_encode(const kvk_model *model, byte_writer *out)
{
    write_text(out, model->name);
    fields_encode(model->fields, model->field_count, out);
    fields_encode(model->notes, model->note_count, out);
}

static kvk_status fields_decode(byte_reader *in, arena *memory, const kvk_field **result,
                                size_t *count)
{
    kvk_field *fields = NULL;
    *count = read_count(in, KVK_MAX_MODEL_FIELDS);
    if (*count > 0)
        ALLOC(memory, fields, *count);
    for (size_t i = 0; i < *count; i++) {
        fields[i].key = read_text(in);
        fields[i].value = read_text(in);
    }
    *result = fields;
    return KVK_OK;
}

kvk_status model_decode(byte_reader *in, arena *memory, kvk_model *model)
{
    model->name = read_text(in);
    TRY(fields_decode(in, memory, &model->fields, &model->field_count));
    return fields_decode(in, memory, &model->notes, &model->note_count);
}

static uint64_t pair_hash(const char *first, const char *second)
{
    const uint64_t both[] = {hash_bytes(first, strlen(first)), hash_bytes(second, strlen(second))};
    return hash_bytes(both, sizeof both);
}

uint64_t model_identity(const kvk_model *model, const char *scope)
{
    uint64_t both[] = {pair_hash(model->name, scope), 0};
    for (size_t i = 0; i < model->field_count; i++)
        both[1] ^= pair_hash(model->fields[i].key, model->fields[i].value);
    return hash_bytes(both, sizeof both);
}
