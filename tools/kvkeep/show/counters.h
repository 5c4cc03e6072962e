/* What a store has counted, and the words for why a prompt was not reused further. */
#ifndef TOOL_SHOW_COUNTERS_H
#define TOOL_SHOW_COUNTERS_H

#include "common/table.h"

#include <jansson.h>
#include <kvkeep.h>

/* As JSON has it, such as "new_tokens". */
const char *reason_name(kvk_reason reason);

json_t *counters_json(const kvk_counters *counted);

/* Adds rows to a table of two columns. */
void counters_add_rows(table *facts, const kvk_counters *counted);

#endif
