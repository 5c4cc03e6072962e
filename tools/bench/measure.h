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

/* Sorts the samples, and returns the one that this share of them does not exceed. */
double quantile(double *samples, size_t count, double share);

figure summarise(const char *name, unit in, double *samples, size_t count);

static inline figure exactly(const char *name, unit in, double value)
{
    return (figure){name, in, value, value, value};
}

/* The ratio of two figures is held to a bound. */
typedef enum bound {
    AT_MOST,
    AT_LEAST,
    FASTER /* at least so many times as fast as an alternative, which wins if the ratio is below 1
            */
} bound;

/* For a row that only informs. */
#define NO_TARGET 0.0

/* Prints a row of the table, and keeps it. */
void results_add(figure subject, figure reference, bound limit, double target, const char *workload,
                 ...) __attribute__((format(printf, 5, 6)));

/* Writes the rows as a JSON array. */
void results_write(const char *json_path);

#endif
