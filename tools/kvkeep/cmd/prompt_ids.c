#include "kvkeep/cmd/prompt_ids.h"

#include "common/command.h"
#include "common/lines.h"
#include "common/memory.h"

#include <jansson.h>
#include <stdlib.h>

static const char EXPECTED[] = "expected one JSON array of token ids, such as [1, 15043, 29892]";

/* Before parsing, since jansson takes many times the text's size for what it builds. */
static kvk_status check_size(const lines *input)
{
    size_t commas = 0;
    size_t openings = 0;
    for (size_t i = 0; i < input->length; i++) {
        commas += input->text[i] == ',';
        openings += input->text[i] == '[' || input->text[i] == '{';
    }
    if (openings > 1)
        return kvk_fail(KVK_INVALID, "%s has more than one array or object; %s", input->name,
                        EXPECTED);
    if (commas >= KVK_MAX_MATCH)
        return kvk_fail(KVK_LIMIT, "%s has more than the limit of %d token ids", input->name,
                        KVK_MAX_MATCH);
    return KVK_OK;
}

static kvk_status take_ids(const char *name, const json_t *array, id_list *ids)
{
    if (!json_is_array(array))
        return kvk_fail(KVK_INVALID, "%s: %s", name, EXPECTED);
    ids->count = json_array_size(array);
    ids->at = must(calloc(ids->count + 1, sizeof *ids->at));
    for (size_t i = 0; i < ids->count; i++) {
        const json_t *id = json_array_get(array, i);
        double number = json_number_value(id);
        if (!json_is_number(id) || kvk_encode(KVK_I32, &number, 1, &ids->at[i]) != KVK_OK)
            return kvk_fail(KVK_INVALID,
                            "%s: the id at position %zu is not a whole number that fits in 32 bits",
                            name, i);
    }
    return KVK_OK;
}

static kvk_status parse(lines *input, id_list *ids)
{
    TRY(lines_read_all(input));
    if (strspn(input->text, " \t\r\n") == input->length)
        return kvk_fail(KVK_INVALID, "%s is empty; %s", input->name, EXPECTED);
    TRY(check_size(input));
    json_error_t error;
    json_t *array =
        json_loadb(input->text, input->length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &error);
    if (!array)
        return kvk_fail(KVK_INVALID, "%s line %d: bad JSON at column %d: %s; %s", input->name,
                        error.line, error.column, error.text, EXPECTED);
    kvk_status status = take_ids(input->name, array, ids);
    json_decref(array);
    return status;
}

kvk_status ids_read(const char *path, id_list *ids)
{
    lines input;
    *ids = (id_list){0};
    TRY(lines_open(&input, path));
    kvk_status status = parse(&input, ids);
    lines_close(&input);
    return status;
}
