#include "formats/json.h"

#include <errno.h>

kvk_status kvf_json_parse(const char *text, size_t size, size_t flags, json_t **value, size_t *used)
{
    json_error_t error;
    errno = 0;
    *value = json_loadb(text, size,
                        flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES,
                        &error);
    *used = (size_t)error.position;
    if (*value)
        return KVK_OK;
    /* Jansson reports a failed allocation as a syntax error, or as nothing. */
    return errno == ENOMEM ? FAIL_MEMORY() : FAIL(KVK_INVALID, "%s", error.text);
}

kvk_status kvf_json_parse_small(const char *what, const char *text, json_t **value)
{
    size_t size = strlen(text), used = 0;
    if (size > KVF_JSON_MAX_SMALL)
        return FAIL(KVK_LIMIT, "%s is longer than %d bytes", what, KVF_JSON_MAX_SMALL);
    kvk_status status = kvf_json_parse(text, size, 0, value, &used);
    if (status == KVK_OK && used + strspn(text + used, " \t\r\n") < size) {
        json_decref(*value);
        status = FAIL(KVK_INVALID, "it goes on after its value");
    }
    if (status == KVK_INVALID)
        return FAIL(status, "%s is not valid JSON: %s", what, kvk_error());
    return status;
}

bool kvf_json_sizes(const json_t *array, uint64_t *sizes, size_t room)
{
    if (!json_is_array(array) || json_array_size(array) > room)
        return false;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *size = json_array_get(array, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return false;
        sizes[i] = (uint64_t)json_integer_value(size);
    }
    return true;
}

json_t *kvf_json_of_sizes(const uint64_t *sizes, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        array = kvf_json_append(array, json_integer((json_int_t)sizes[i]));
    return array;
}

json_t *kvf_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}
