/* The part of a probe's text that whoever compares two needs. core/probe.c has the rest. */
#ifndef KVK_BASE_PROBES_H
#define KVK_BASE_PROBES_H

#include "kvkeep.h"

#include <stdlib.h>

#define PROBE_SUM_UNIT 8192.0

/* The distance that rounding explains: the larger of the two texts' first words. */
static inline double probes_tolerance(const char *a, const char *b)
{
    char first[5] = "", second[5] = "";
    long one = strtol(strncat(first, a, 4), NULL, 16);
    long other = strtol(strncat(second, b, 4), NULL, 16);
    return (double)(one > other ? one : other) / PROBE_SUM_UNIT;
}

#endif
