/* The parts of verify: --finite, and the two ways of --repair. */
#ifndef TOOL_VERIFY_VERIFY_H
#define TOOL_VERIFY_VERIFY_H

#include "common/command.h"

#include <jansson.h>

/* Each array is a list of findings, except that `copied` has names. */
typedef struct verdict {
    json_t *problems;
    bool damaged;                      /* some of those are not about NaN or infinity */
    json_t *repaired, *remaining;      /* of a repair in place */
    json_t *copied, *lost, *not_found; /* of a salvage */
} verdict;

/* Both run once `problems` is known. Damage goes into the lists, and is no failure. */
kvk_status verify_repair(const invocation *call, const verdict *found);
kvk_status verify_salvage(const invocation *call, const char *into, const verdict *found);

/* Adds a problem for each session or checkpoint that holds a NaN or an infinity. */
kvk_status verify_finite(const invocation *call, json_t *problems);

/* Refuses a directory that holds a store, such as the damaged one. */
kvk_status verify_check_new(const char *into);

#endif
