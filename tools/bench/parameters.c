#include "parameters.h"

scale chosen_scale = FULL;

static json_t *used;

size_t parameter(const char *name, size_t full, size_t quick, size_t tiny)
{
    size_t value = (size_t[]){full, quick, tiny}[chosen_scale];
    if (!used)
        used = json_object();
    json_object_set_new(used, name, json_integer((json_int_t)value));
    return value;
}

json_t *parameters_json(void)
{
    return used ? json_incref(used) : json_object();
}
