#include "measure.h"

#include <stdlib.h>

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

void measure(const rival *rivals, size_t count, size_t rounds, unit in, figure *figures)
{
    double *samples = allocate(count * rounds * sizeof *samples);
    for (size_t i = 0; i < count; i++)
        rivals[i].run(rivals[i].context);
    for (size_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++)
            samples[i * rounds + round] = rivals[i].run(rivals[i].context);
    for (size_t i = 0; i < count; i++) {
        double *own = samples + i * rounds;
        qsort(own, rounds, sizeof *own, ascending);
        figures[i] = (figure){rivals[i].name, in, own[rounds / 2], own[rounds / 4],
                              own[rounds - 1 - rounds / 4]};
    }
    free(samples);
}
