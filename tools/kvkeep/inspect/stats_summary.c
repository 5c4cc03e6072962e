#include "kvkeep/inspect/stats_summary.h"

#include "kvkeep/inspect/scan.h"

#include <math.h>

static void sum_scaled(tally *run, const double *numbers, size_t count)
{
    double factor = ldexp(1, -run->scale);
    run->sum = run->squares = 0;
    for (size_t i = 0; i < count; i++) {
        double scaled = isfinite(numbers[i]) ? numbers[i] * factor : 0;
        run->sum += scaled;
        run->squares += scaled * scaled;
    }
}

tally tally_of(const double *numbers, size_t count)
{
    tally run = {.min = INFINITY, .max = -INFINITY};
    for (size_t i = 0; i < count; i++) {
        double number = numbers[i];
        if (!isfinite(number)) {
            run.nan += isnan(number) ? 1 : 0;
            run.inf += isnan(number) ? 0 : 1;
            continue;
        }
        run.min = number < run.min ? number : run.min;
        run.max = number > run.max ? number : run.max;
        run.sum += number;
        run.squares += number * number;
    }
    run.finite = count - run.nan - run.inf;
    run.scale = scan_scale(tally_peak(&run));
    if (run.scale != 0)
        sum_scaled(&run, numbers, count);
    return run;
}

static tally rescaled(tally counts, int scale)
{
    if (counts.scale < scale) {
        counts.sum = ldexp(counts.sum, counts.scale - scale);
        counts.squares = ldexp(counts.squares, 2 * (counts.scale - scale));
        counts.scale = scale;
    }
    return counts;
}

void tally_add(tally *total, const tally *part)
{
    tally both = total->finite > 0 ? *total : *part;
    if (total->finite > 0 && part->finite > 0) {
        both = rescaled(both, part->scale);
        tally more = rescaled(*part, both.scale);
        both.finite += more.finite;
        both.min = more.min < both.min ? more.min : both.min;
        both.max = more.max > both.max ? more.max : both.max;
        both.sum += more.sum;
        both.squares += more.squares;
    }
    both.nan = total->nan + part->nan;
    both.inf = total->inf + part->inf;
    *total = both;
}

double tally_peak(const tally *counts)
{
    if (counts->finite == 0)
        return 0;
    return fabs(counts->max > -counts->min ? counts->max : counts->min);
}

static json_t *if_any(const tally *counts, double number)
{
    return counts->finite > 0 ? json_real(number) : json_null();
}

json_t *tally_json(const tally *counts)
{
    double count = counts->finite > 0 ? (double)counts->finite : 1;
    /* Rounding must not carry either past the range, which may end at the largest double. */
    double mean = fmax(counts->min, fmin(ldexp(counts->sum / count, counts->scale), counts->max));
    double rms = fmin(ldexp(sqrt(counts->squares / count), counts->scale), tally_peak(counts));
    uint64_t all = counts->finite + counts->nan + counts->inf;
    return json_pack("{sI so so so so sI sI}", "count", (json_int_t)all, "min",
                     if_any(counts, counts->min), "max", if_any(counts, counts->max), "mean",
                     if_any(counts, mean), "rms", if_any(counts, rms), "nan",
                     (json_int_t)counts->nan, "inf", (json_int_t)counts->inf);
}
