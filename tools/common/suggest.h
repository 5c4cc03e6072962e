/* Finds the name that a mistyped one was meant to be. */
#ifndef TOOL_COMMON_SUGGEST_H
#define TOOL_COMMON_SUGGEST_H

#include <kvkeep.h>

/* Set `typed` and leave the rest zero. */
typedef struct suggestion {
    const char *typed;
    const char *nearest; /* NULL while no candidate is close */
    size_t distance;
} suggestion;

void suggest_consider(suggestion *guess, const char *candidate);

/* Adds "did you mean" to the current message if there is a guess; returns `status`. */
kvk_status suggest_add(kvk_status status, const suggestion *guess, const char *prefix);

#endif
