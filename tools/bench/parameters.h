/* The sizes of a run. Each is recorded for the report as it is used. */
#ifndef BENCH_PARAMETERS_H
#define BENCH_PARAMETERS_H

#include <jansson.h>

typedef enum scale {
    FULL,
    QUICK,
    TINY /* for the tests: it runs all the code, and its figures mean nothing */
} scale;

extern scale chosen_scale;

size_t parameter(const char *name, size_t full, size_t quick, size_t tiny);

/* The tokens of a large session: 1 GiB at full scale. */
static inline size_t bulk_tokens(void)
{
    return parameter("bulk_tokens", 8192, 512, 384);
}

/* The caller releases it. */
json_t *parameters_json(void);

#endif
