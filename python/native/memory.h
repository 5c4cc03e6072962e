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
} place;

/* Pairs a sequence with a layout's per-token tensors, or with its states. */
place *places_from(call *c, PyObject *sequence, const kvk_layout *layout, bool states,
                   size_t *count);

/* `rows->rows` is how many the array has, which the caller must check. It may be 0. */
bool rows_from(call *c, const place *at, bool token_major, bool writable, kvk_output *rows);

bool state_memory_from(call *c, const place *at, bool writable, void **data);

#endif
