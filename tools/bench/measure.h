/* Timing rivals against each other, and keeping the results. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "support.h"

typedef enum unit {
    SECONDS,
    BYTES_PER_SECOND,
    BYTES
} unit;

/* A median, with the first and the third quartile. */
typedef struct figure {
    const char *name;
    unit unit;
    double median, low, high;
} figure;

typedef struct rival {
    const char *name;
    double (*run)(void *context); /* one round; returns what it measured */
    void *context;
} rival;

/* Runs the rivals in turn, once to warm up and then `rounds` times. */
void measure(const rival *rivals, size_t count, size_t rounds, unit in, figure *figures);

static inline figure exactly(const char *name, unit in, double value)
{
    return (figure){name, in, value, value, value};
}

/* The ratio of two figures is held to a bound. */
typedef enum bound {
    AT_MOST,
    AT_LEAST
} bound;

typedef struct row {
    char workload[96];
    figure subject, reference;
    bound bound;
    double target;
} row;

static inline double row_ratio(const row *of)
{
    return of->subject.median / of->reference.median;
}

static inline bool row_is_met(const row *of)
{
    return of->bound == AT_MOST ? row_ratio(of) <= of->target : row_ratio(of) >= of->target;
}

/* Prints a row of the table, and keeps it for results_write(). */
void results_add(figure subject, figure reference, bound limit, double target, const char *workload,
                 ...) __attribute__((format(printf, 5, 6)));

void results_write(const char *json_path);

#endif
