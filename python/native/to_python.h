/* The library's values as new references. */
#ifndef PYTHON_TO_PYTHON_H
#define PYTHON_TO_PYTHON_H

#include "call.h"

/* A tuple, or a list, with what `convert` makes of each item of an array. */
typedef PyObject *builder(const void *item);
PyObject *tuple_of(const void *array, size_t count, size_t size, builder *convert);
PyObject *list_of(const void *array, size_t count, size_t size, builder *convert);

/* NULL and KVK_UNSET are None. */
PyObject *text_to_python(const char *text);
PyObject *count_to_python(int64_t count);

builder range_to_python, field_to_python, span_to_python, change_to_python;
PyObject *ranges_to_python(const kvk_ranges *ranges);
PyObject *history_to_python(const kvk_history *history);
PyObject *base_to_python(const kvk_base *base);
PyObject *model_to_python(const kvk_model *model);
PyObject *layout_to_python(const kvk_layout *layout);

#endif
