#ifndef PYTHON_UPDATE_H
#define PYTHON_UPDATE_H

#include "call.h"

/* An update from the dict that kvkeep/update.py makes. Its tensors are checked against its own
 * layout, or if it has none, against `layout`. The library checks that against the session's. */
bool update_from(call *c, PyObject *dict, const kvk_layout *layout, kvk_update *update);

#endif
