/* How far apart two sequences of numbers are. */
#ifndef TOOL_INSPECT_DIFF_DISTANCE_H
#define TOOL_INSPECT_DIFF_DISTANCE_H

#include <jansson.h>
#include <kvkeep.h>

/* All zeros is an empty one. */
typedef struct distance {
    uint64_t compared, differing;
    double max_error;
    bool measured; /* false while it has only seen opaque bytes */
    int scales[2]; /* the sums are of each side's numbers divided by 2^scale */
    double squares[2], products;
} distance;

typedef struct elements {
    kvk_dtype dtype;
    const uint8_t *data;
} elements;

/* Compares `count` elements, and returns the index of the first pair that is more than `tolerance`
 * apart, or `count`. If one side is opaque, both must be. */
size_t distance_measure(distance *total, const elements sides[2], size_t count, double tolerance);

void distance_add(distance *total, const distance *part);

/* {"compared", "differing", "max_error", "cosine"} */
json_t *distance_json(const distance *apart);

#endif
