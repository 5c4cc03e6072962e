/* The caller's arrays, checked so that the library stays inside them. kvkeep/arrays.py lists the
 * forms that they come in. */
#ifndef PYTHON_MEMORY_H
#define PYTHON_MEMORY_H

#include "call.h"

/* One tensor of a layout, and the array that was given for it. */
typedef struct place {
    const kvk_layer *layer;
    const kvk_tensor *tensor; /* one of these two is NULL */
    const kvk_state_tensor *state;
    PyObject *given;
    size_t index; /* in layout order */
} place;

/* Pairs a sequence with a layout's per-token tensors, or with its states. */
place *places_from(call *c, PyObject *sequence, const kvk_layout *layout, bool states,
                   size_t *count);

/* How a call's arrays hold their rows. */
typedef struct arrangement {
    bool token_major;
    kvk_pages *pages; /* if the arrays are pools; rows_from() fills in what they say */
    ptrdiff_t *page_strides;
} arrangement;

/* `pages` is None, or (table, first) for `count` tensors. */
bool paging_from(call *c, PyObject *pages, size_t count, arrangement *form);

/* `rows->rows` is how many the array has, which the caller must check. It may be 0, and is for a
 * pool, whose bounds the library checks. */
bool rows_from(call *c, const place *at, const arrangement *form, bool writable, kvk_output *rows);

bool state_memory_from(call *c, const place *at, bool writable, void **data);

/* Copies an array of integers, in row-major order, into a buffer of as many int32_t. *fit is false
 * if one of them is out of range. */
bool integers_narrow(call *c, PyObject *given, bool is_signed, PyObject *into, bool *fit);

#endif
