#include "common/memory.h"
#include "common/text.h"
#include "kvkeep/inspect/diff.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void diff_remark(json_t *list, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    json_array_append_new(list, text_json(must(length < 0 ? NULL : text)));
    free(text);
}

static const char *value_of(const kvk_field *fields, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].key, key) == 0)
            return fields[i].value;
    return NULL;
}

static void compare_value(json_t *warnings, const char *key, const char *a, const char *b)
{
    static const char *const advice = "so the same tokens may give other keys and values";
    if (a && b && strcmp(a, b) != 0)
        diff_remark(warnings, "the model's %s is \"%s\" in A but \"%s\" in B, %s", key, a, b,
                    advice);
    else if (!a != !b)
        diff_remark(warnings, "the model's %s is \"%s\" in %s but not given in %s, %s", key,
                    a ? a : b, a ? "A" : "B", a ? "B" : "A", advice);
}

void diff_models(const comparison *work)
{
    const kvk_model *a = &work->sessions[0]->model, *b = &work->sessions[1]->model;
    compare_value(work->warnings, "name", *a->name ? a->name : NULL, *b->name ? b->name : NULL);
    for (size_t i = 0; i < a->field_count; i++)
        compare_value(work->warnings, a->fields[i].key, a->fields[i].value,
                      value_of(b->fields, b->field_count, a->fields[i].key));
    for (size_t i = 0; i < b->field_count; i++)
        if (!value_of(a->fields, a->field_count, b->fields[i].key))
            compare_value(work->warnings, b->fields[i].key, NULL, b->fields[i].value);
}
