#include "kvkeep/report/cell.h"

#include "common/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    CELL_BYTES = 8,
    LANES = 4 /* sums that do not wait for each other */
};

static double sum_of_squares(const double *numbers, size_t count)
{
    double sums[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += numbers[i + lane] * numbers[i + lane];
    for (; i < count; i++)
        sums[0] += numbers[i] * numbers[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* For rows without a NaN whose squares overflow or underflow. */
static cell scaled_norm(const double *numbers, size_t count)
{
    double largest = 0, sum = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(numbers[i]));
    if (isinf(largest))
        return (cell){.kind = CELL_INFINITE};
    for (size_t i = 0; i < count && largest > 0; i++)
        sum += (numbers[i] / largest) * (numbers[i] / largest);
    return (cell){.kind = CELL_FINITE, .log_norm = log2(largest) + log2(sum) / 2};
}

cell cell_of_row(const double *numbers, size_t count)
{
    double sum = sum_of_squares(numbers, count);
    if (isnan(sum))
        return (cell){.kind = CELL_NAN};
    if (!isnormal(sum))
        return scaled_norm(numbers, count);
    return (cell){.kind = CELL_FINITE, .log_norm = log2(sum) / 2};
}

void cell_merge(cell *worst, cell other)
{
    if (other.kind > worst->kind || (other.kind == worst->kind && other.log_norm > worst->log_norm))
        *worst = other;
}

static void pack(cell one, unsigned char *out)
{
    float log_norm = (float)one.log_norm;
    uint32_t words[2] = {0, one.offset << CELL_KIND_BITS | (uint32_t)one.kind};
    memcpy(&words[0], &log_norm, sizeof log_norm);
    for (size_t i = 0; i < CELL_BYTES; i++)
        out[i] = (unsigned char)(words[i / 4] >> 8 * (i % 4));
}

json_t *cells_json(const cell *cells, size_t count)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    /* Zeros fill the last group, which spares the padding. */
    size_t groups = (count * CELL_BYTES + 2) / 3;
    unsigned char *bytes = must(calloc(groups + 1, 3));
    char *text = must(calloc(groups + 1, 4));
    for (size_t i = 0; i < count; i++)
        pack(cells[i], bytes + i * CELL_BYTES);
    for (size_t i = 0; i < groups; i++) {
        int group = bytes[3 * i] << 16 | bytes[3 * i + 1] << 8 | bytes[3 * i + 2];
        for (size_t digit = 0; digit < 4; digit++)
            text[4 * i + digit] = digits[group >> (18 - 6 * digit) & 63];
    }
    json_t *string = json_string(text);
    free(text);
    free(bytes);
    return string;
}
