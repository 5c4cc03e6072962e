#include "kvkeep/inspect/diff_distance.h"

#include "kvkeep/inspect/figures.h"
#include "kvkeep/inspect/scan.h"

#include <float.h>
#include <math.h>

/* Each number is exactly numbers[i] + rests[i]. */
typedef struct decoded {
    double numbers[SCAN_RUN], rests[SCAN_RUN];
} decoded;

/* A 64-bit integer may have more bits than a double, so its lowest go into the rest. */
static void split_integers(const elements *from, size_t first, size_t count, decoded *run)
{
    const uint64_t low = (1U << (64 - DBL_MANT_DIG)) - 1;
    for (size_t i = 0; i < count; i++) {
        if (fabs(run->numbers[i]) < 0x1p53)
            continue;
        uint64_t bits = 0;
        memcpy(&bits, from->data + (first + i) * sizeof bits, sizeof bits);
        uint64_t high = bits & ~low;
        run->numbers[i] = from->dtype == KVK_I64 ? (double)(int64_t)high : (double)high;
        run->rests[i] = (double)(bits & low);
    }
}

static size_t decode(const elements *from, size_t first, size_t count, decoded *run)
{
    size_t step = scan_decode(from->dtype, from->data, first, count, run->numbers);
    memset(run->rests, 0, step * sizeof *run->rests);
    if (from->dtype == KVK_I64 || from->dtype == KVK_U64)
        split_integers(from, first, step, run);
    return step;
}

/* Pairs that are not finite become zeros, which count for nothing in the cosine. */
static size_t find_errors(distance *run, decoded *a, decoded *b, size_t count, double tolerance)
{
    size_t first = count;
    for (size_t i = 0; i < count; i++) {
        double x = a->numbers[i], y = b->numbers[i];
        double error = fabs((x - y) + (a->rests[i] - b->rests[i]));
        if (!isfinite(x) || !isfinite(y)) {
            error = x == y || (isnan(x) && isnan(y)) ? 0 : INFINITY;
            a->numbers[i] = b->numbers[i] = 0;
        }
        run->max_error = error > run->max_error ? error : run->max_error;
        if (error > tolerance && run->differing++ == 0)
            first = i;
    }
    return first;
}

static int scale_of(const double *numbers, size_t count)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fabs(numbers[i]) > largest ? fabs(numbers[i]) : largest;
    return scan_scale(largest);
}

static void sum_products(distance *run, const double *a, const double *b, size_t count)
{
    run->scales[0] = scale_of(a, count);
    run->scales[1] = scale_of(b, count);
    double factors[] = {ldexp(1, -run->scales[0]), ldexp(1, -run->scales[1])};
    for (size_t i = 0; i < count; i++) {
        double x = a[i] * factors[0], y = b[i] * factors[1];
        run->squares[0] += x * x;
        run->squares[1] += y * y;
        run->products += x * y;
    }
}

size_t distance_measure(distance *total, const elements sides[2], size_t count, double tolerance)
{
    bool opaque = KVK_IS_OPAQUE(sides[0].dtype);
    size_t found = count;
    decoded a, b;
    for (size_t first = 0, step = 0; first < count; first += step) {
        step = decode(&sides[0], first, count, &a);
        decode(&sides[1], first, count, &b);
        distance run = {.compared = step, .measured = !opaque};
        size_t index = find_errors(&run, &a, &b, step, opaque ? 0 : tolerance);
        if (index < step && found == count)
            found = first + index;
        if (!opaque)
            sum_products(&run, a.numbers, b.numbers, step);
        distance_add(total, &run);
    }
    return found;
}

static distance rescaled(distance apart, const int scales[2])
{
    for (size_t side = 0; side < 2; side++) {
        int by = apart.scales[side] - scales[side];
        if (by >= 0)
            continue;
        apart.squares[side] = ldexp(apart.squares[side], 2 * by);
        apart.products = ldexp(apart.products, by);
        apart.scales[side] = scales[side];
    }
    return apart;
}

void distance_add(distance *total, const distance *part)
{
    distance both = total->measured ? *total : *part;
    if (total->measured && part->measured) {
        both = rescaled(both, part->scales);
        distance more = rescaled(*part, both.scales);
        both.max_error = fmax(both.max_error, more.max_error);
        both.squares[0] += more.squares[0];
        both.squares[1] += more.squares[1];
        both.products += more.products;
    }
    both.compared = total->compared + part->compared;
    both.differing = total->differing + part->differing;
    *total = both;
}

static json_t *cosine_json(const distance *apart)
{
    if (!apart->measured || apart->squares[0] == 0 || apart->squares[1] == 0)
        return json_null();
    /* The root of a ratio, so that equal sides give exactly 1. */
    double cosine =
        sqrt(apart->products / apart->squares[0] * (apart->products / apart->squares[1]));
    return json_real(copysign(fmin(cosine, 1), apart->products));
}

json_t *distance_json(const distance *apart)
{
    return json_pack("{sI sI so so}", "compared", (json_int_t)apart->compared, "differing",
                     (json_int_t)apart->differing, "max_error",
                     apart->measured ? figure_json(apart->max_error) : json_null(), "cosine",
                     cosine_json(apart));
}
