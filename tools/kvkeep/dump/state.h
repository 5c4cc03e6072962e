/* dump --state: the tensors of a layer that are replaced whole. */
#ifndef TOOL_DUMP_STATE_H
#define TOOL_DUMP_STATE_H

#include "kvkeep/dump/print.h"

/* Prints the state of the layer at `index` in the layout: all of it, or the tensor `only`. */
kvk_status dump_state(dump *job, size_t index, const char *only);

#endif
