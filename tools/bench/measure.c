#include "measure.h"

#include <stdlib.h>

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

double quantile(double *samples, size_t count, double share)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[(size_t)(share * (double)count)];
}

figure summarise(const char *name, unit in, double *samples, size_t count)
{
    double median = quantile(samples, count, 0.5);
    return (figure){name, in, median, samples[count / 4], samples[count - 1 - count / 4]};
}

void measure(const rival *rivals, size_t count, size_t rounds, unit in, figure *figures)
{
    double *samples = allocate(count * rounds * sizeof *samples);
    for (size_t i = 0; i < count; i++)
        rivals[i].run(rivals[i].context);
    for (size_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++)
            samples[i * rounds + round] = rivals[i].run(rivals[i].context);
    for (size_t i = 0; i < count; i++)
        figures[i] = summarise(rivals[i].name, in, samples + i * rounds, rounds);
    free(samples);
}
