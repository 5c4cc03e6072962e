/* A probe is a count sketch: each number is added to one of a few sums, with a sign, both chosen by
 * its place. The sums of two tensors are then about as far apart as the tensors are.
 *
 * Its text is 16-bit words in hex: the tolerance, and for each group its sums and its scale. */
#include "core/probe.h"

#include "base/arguments.h"
#include "base/probes.h"
#include "core/numeric/floats.h"

#include <math.h>
#include <stdio.h>

enum {
    GROUPS = 16,
    SUMS = 16,
    GROUP_WORDS = SUMS + 1,
    WORD_DIGITS = 4
};
#define SUM_UNIT PROBE_SUM_UNIT
#define SCALE_UNIT 512.0

_Static_assert(sizeof(kvk_probe) > (size_t)(1 + GROUPS * GROUP_WORDS) * WORD_DIGITS, "too small");

static const char digits[] = "0123456789abcdef";

static char *write_word(char *to, double number)
{
    uint16_t word = (uint16_t)lround(fmax(fmin(number, INT16_MAX), INT16_MIN));
    return to + snprintf(to, WORD_DIGITS + 1, "%04x", (unsigned)word);
}

static double read_word(const char *text, size_t index)
{
    long word = 0;
    for (size_t i = 0; i < WORD_DIGITS; i++)
        word = word * 16 + (strchr(digits, text[index * WORD_DIGITS + i]) - digits);
    return (double)(word > INT16_MAX ? word - UINT16_MAX - 1 : word);
}

/* Stored probes depend on these constants. */
static uint64_t scramble(uint64_t place)
{
    for (int round = 0; round < 3; round++)
        place = (place ^ place >> 31U) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return place >> 32U;
}

/* Each tensor counts alike, whatever its size and its scale. */
static kvk_status add_sample(const kvk_sample *sample, size_t index, double group[GROUP_WORDS])
{
    double sums[SUMS] = {0}, squares = 0, numbers[FLOAT_RUN];
    for (size_t begin = 0; begin < sample->count; begin += FLOAT_RUN) {
        size_t count = sample->count - begin < FLOAT_RUN ? sample->count - begin : FLOAT_RUN;
        REQUIRE(sample->data);
        TRY(kvk_decode(sample->dtype,
                       (const uint8_t *)sample->data + kvk_dtype_bytes(sample->dtype, begin), count,
                       numbers));
        for (size_t i = 0; i < count; i++) {
            uint64_t choice = scramble(((uint64_t)index << 40U) + begin + i);
            double number = isfinite(numbers[i]) ? numbers[i] : 0;
            sums[choice % SUMS] += choice / SUMS % 2 ? -number : number;
            squares += number * number;
        }
    }
    if (!isnormal(squares))
        return KVK_OK;
    for (size_t i = 0; i < SUMS; i++)
        group[i] += sums[i] / sqrt(squares);
    group[SUMS] += log(squares) / 2;
    return KVK_OK;
}

kvk_status kvk_probe_make(const kvk_sample *samples, size_t count, double tolerance,
                          kvk_probe *probe)
{
    REQUIRE(probe);
    REQUIRE(samples);
    if (count == 0 || !(tolerance > 0 && tolerance <= 1))
        return FAIL(KVK_INVALID, "a probe needs a tensor, and a tolerance above 0 and up to 1");
    char *to = write_word(probe->text, ceil(tolerance * SUM_UNIT));
    size_t groups = count < GROUPS ? count : GROUPS;
    for (size_t number = 0; number < groups; number++) {
        double group[GROUP_WORDS] = {0};
        size_t begin = number * count / groups, end = (number + 1) * count / groups;
        for (size_t i = begin; i < end; i++)
            TRY(add_sample(&samples[i], i, group));
        for (size_t i = 0; i < SUMS; i++)
            to = write_word(to, group[i] / sqrt((double)(end - begin)) * SUM_UNIT);
        to = write_word(to, group[SUMS] / (double)(end - begin) * SCALE_UNIT);
    }
    return KVK_OK;
}

/* 0 if the text is no probe's. */
static size_t words_of(const char *text)
{
    size_t length = text ? strspn(text, digits) : 0, words = length / WORD_DIGITS;
    bool whole = length % WORD_DIGITS == 0 && words > 1 && words % GROUP_WORDS == 1;
    return whole && text[length] == '\0' ? words : 0;
}

double kvk_probe_distance(const char *a, const char *b)
{
    size_t words = words_of(a);
    if (words == 0 || words != words_of(b))
        return INFINITY;
    double worst = 0;
    for (size_t first = 1; first < words; first += GROUP_WORDS) {
        double squares = 0;
        for (size_t i = 0; i < GROUP_WORDS; i++) {
            double apart = (read_word(a, first + i) - read_word(b, first + i)) /
                           (i < SUMS ? SUM_UNIT : SCALE_UNIT);
            squares += apart * apart;
        }
        worst = fmax(worst, squares);
    }
    return sqrt(worst);
}

kvk_status probes_compare(const char *held, const char *given)
{
    if (strcmp(held, given) == 0)
        return KVK_OK;
    double distance = kvk_probe_distance(held, given);
    double tolerance = isinf(distance) ? 0 : probes_tolerance(held, given);
    if (distance <= tolerance)
        return KVK_OK;
    return FAIL(KVK_WRONG_MODEL,
                "its model has the same fields, but computes another cache for the probe's tokens "
                "(%.2g apart, where rounding explains %.2g); look for an adapter or a setting that "
                "was not declared, or use another session",
                distance, tolerance);
}
