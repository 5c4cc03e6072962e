/* Python's values as the library's. What they point to lasts as long as the call. */
#ifndef PYTHON_FROM_PYTHON_H
#define PYTHON_FROM_PYTHON_H

#include "call.h"

/* A dict's value, or None if it has no such key. */
PyObject *item_of(call *c, PyObject *dict, const char *key);

/* A sequence's items, which no other thread can then take away. */
PyObject **items_of(call *c, PyObject *sequence, size_t *count);

/* PyArg_ParseTuple() for any sequence. */
bool unpack(call *c, PyObject *sequence, const char *format, ...);

/* An array of a sequence's items, each made by `convert`. */
typedef bool converter(call *c, PyObject *given, void *into);
void *array_from(call *c, PyObject *sequence, size_t size, converter *convert, size_t *count);

bool bool_from(PyObject *given, bool *value);

/* These refuse negative numbers, one of which the library would take for KVK_UNSET. */
bool count_from(PyObject *given, const char *what, int64_t *value);
bool uint32_from(PyObject *given, const char *what, uint32_t *value);

/* None is KVK_UNSET. */
bool optional_count_from(PyObject *given, const char *what, int64_t *value);

bool text_from(call *c, PyObject *given, const char *what, const char **text);
bool path_from(call *c, PyObject *given, const char **path);
bool range_from(call *c, PyObject *given, kvk_range *range);
bool dtype_from(call *c, PyObject *given, kvk_dtype *dtype);
bool base_from(call *c, PyObject *given, kvk_base *base);
converter name_from;

/* None leaves the results of these as they are. */
bool optional_range_from(call *c, PyObject *given, const kvk_range **range);
bool int32s_from(call *c, PyObject *given, const int32_t **values, int64_t *count);
bool fields_from(call *c, PyObject *given, const kvk_field **fields, size_t *count);
bool spans_from(call *c, PyObject *given, const kvk_span **spans, size_t *count);
bool history_from(call *c, PyObject *given, const kvk_history **history);
bool model_from(call *c, PyObject *given, const kvk_model **model);
bool layout_from(call *c, PyObject *given, const kvk_layout **layout);

bool prompt_from(call *c, PyObject *dict, kvk_prompt *prompt);

#endif
