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

static tally rescaled(tally of, int scale)
{
    if (of.scale < scale) {
        of.sum = ldexp(of.sum, of.scale - scale);
        of.squares = ldexp(of.squares, 2 * (of.scale - scale));
        of.scale = scale;
    }
    return of;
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

double tally_peak(const tally *of)
{
    if (of->finite == 0)
        return 0;
    return fabs(of->max > -of->min ? of->max : of->min);
}

static json_t *if_any(const tally *of, double number)
{
    return of->finite > 0 ? json_real(number) : json_null();
}

json_t *tally_json(const tally *of)
{
    double count = of->finite > 0 ? (double)of->finite : 1;
    /* Rounding must not carry either past the range, which may end at the largest double. */
    double mean = fmax(of->min, fmin(ldexp(of->sum / count, of->scale), of->max));
    double rms = fmin(ldexp(sqrt(of->squares / count), of->scale), tally_peak(of));
    uint64_t all = of->finite + of->nan + of->inf;
    return json_pack("{sI so so so so sI sI}", "count", (json_int_t)all, "min", if_any(of, of->min),
                     "max", if_any(of, of->max), "mean", if_any(of, mean), "rms", if_any(of, rms),
                     "nan", (json_int_t)of->nan, "inf", (json_int_t)of->inf);
}
