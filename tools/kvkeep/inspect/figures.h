/* Results that are made as JSON, and shown from that to people. */
#ifndef TOOL_INSPECT_FIGURES_H
#define TOOL_INSPECT_FIGURES_H

#include "common/human.h"
#include "common/table.h"

#include <jansson.h>

/* A number, or "nan", "inf" or "-inf". */
json_t *figure_json(double number);

/* Null for KVK_UNSET. */
json_t *figure_position_json(int64_t position);

/* Whether a field is there, and not null. */
bool figure_given(const json_t *object, const char *key);

int64_t figure_integer(const json_t *object, const char *key);

/* A field as text: a real has four digits, and what is not given is "-". */
phrase figure(const json_t *object, const char *key);

/* A cell for each of the fields, whose list ends with NULL. */
void figure_cells(table *grid, const json_t *object, const char *const *keys);

#endif
