/* The range, mean and RMS of numbers that come a run at a time. */
#ifndef TOOL_INSPECT_STATS_SUMMARY_H
#define TOOL_INSPECT_STATS_SUMMARY_H

#include <jansson.h>
#include <kvkeep.h>

/* All zeros is an empty one. */
typedef struct tally {
    uint64_t finite, nan, inf; /* the rest is about the finite ones */
    double min, max;
    int scale; /* both sums are of numbers divided by 2^scale */
    double sum, squares;
} tally;

tally tally_of(const double *numbers, size_t count);
void tally_add(tally *total, const tally *part);

/* The largest magnitude. */
double tally_peak(const tally *counts);

/* {"count", "min", "max", "mean", "rms", "nan", "inf"}, with nulls if none is finite. */
json_t *tally_json(const tally *counts);

#endif
