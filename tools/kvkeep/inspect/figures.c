#include "kvkeep/inspect/figures.h"

#include <math.h>

json_t *figure_json(double number)
{
    if (isnan(number))
        return json_string("nan");
    if (isinf(number))
        return json_string(number < 0 ? "-inf" : "inf");
    return json_real(number);
}

json_t *figure_position_json(int64_t position)
{
    return position == KVK_UNSET ? json_null() : json_integer(position);
}

bool figure_given(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value);
}

int64_t figure_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

phrase figure(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    phrase words = {""};
    if (json_is_integer(value))
        phrase_add(&words, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        phrase_add(&words, "%.4g", json_real_value(value));
    else
        phrase_add(&words, "%s", json_is_string(value) ? json_string_value(value) : "-");
    return words;
}

void figure_cells(table *grid, const json_t *object, const char *const *keys)
{
    for (; *keys; keys++)
        table_cell(grid, "%s", figure(object, *keys).text);
}
