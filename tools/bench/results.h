/* The rows so far, for the code that presents them. */
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H

#include "measure.h"

#include <jansson.h>

#define JSON_FORMAT (JSON_INDENT(2) | JSON_REAL_PRECISION(6))

typedef struct row {
    char workload[96];
    figure subject, reference;
    bound bound;
    double target;
} row;

const row *results_rows(size_t *count);
json_t *results_json(void);

static inline bool row_has_target(const row *of)
{
    return of->target > NO_TARGET;
}

double row_ratio(const row *of);

/* How many times better a row is than its target or, without one, than its reference. */
double row_margin(const row *of);

typedef struct cell {
    char text[96];
} cell;

cell figure_text(const figure *of);
cell ratio_text(const row *of);
cell target_text(const row *of);
cell verdict_text(const row *of);

#endif
