#include "results.h"

#include <stdarg.h>
#include <stdio.h>

#define LINE "%-58s  %-38s  %-38s  %6s  %-7s  %s\n"

static row rows[160];
static size_t row_count;

const row *results_rows(size_t *count)
{
    *count = row_count;
    return rows;
}

double row_ratio(const row *of)
{
    double ratio = of->subject.median / of->reference.median;
    return of->bound == FASTER && of->subject.unit == SECONDS ? 1 / ratio : ratio;
}

double row_margin(const row *of)
{
    double ratio = row_ratio(of) / (row_has_target(of) ? of->target : 1);
    return of->bound == AT_MOST ? 1 / ratio : ratio;
}

static bool reference_wins(const row *of)
{
    return of->bound == FASTER && row_ratio(of) < 1;
}

cell figure_text(const figure *of)
{
    double scale = 1.0 / (double)MIB;
    const char *suffix = "MiB";
    if (of->unit == BYTES && of->median < (double)MIB) {
        scale = 1.0 / (double)KIB;
        suffix = "KiB";
    } else if (of->unit == SECONDS) {
        scale = of->median < 1e-3 ? 1e6 : 1e3;
        suffix = of->median < 1e-3 ? "us" : "ms";
        if (of->median >= 10) {
            scale = 1;
            suffix = "s";
        }
    } else if (of->unit == BYTES_PER_SECOND) {
        scale = 1e-9;
        suffix = "GB/s";
    }
    cell made;
    int used =
        snprintf(made.text, sizeof made.text, "%s: %.4g %s", of->name, of->median * scale, suffix);
    if (of->high > of->low)
        (void)snprintf(made.text + used, sizeof made.text - (size_t)used, " +-%.0f%%",
                       50 * (of->high - of->low) / of->median);
    return made;
}

cell ratio_text(const row *of)
{
    cell made;
    (void)snprintf(made.text, sizeof made.text, "%.*f", row_ratio(of) < 2 ? 3 : 2, row_ratio(of));
    return made;
}

cell target_text(const row *of)
{
    cell made = {""};
    if (row_has_target(of))
        (void)snprintf(made.text, sizeof made.text, "%s %.3g",
                       of->bound == AT_MOST ? "<=" : ">=", of->target);
    return made;
}

cell verdict_text(const row *of)
{
    const char *word = row_margin(of) >= 1 ? "met" : "MISSED";
    cell made;
    int used = snprintf(made.text, sizeof made.text, "%s", row_has_target(of) ? word : "");
    if (reference_wins(of))
        (void)snprintf(made.text + used, sizeof made.text - (size_t)used, "%slost to %s",
                       used > 0 ? ", " : "", of->reference.name);
    return made;
}

void results_add(figure subject, figure reference, bound limit, double target, const char *workload,
                 ...)
{
    if (row_count == COUNT(rows))
        die("too many results");
    if (row_count == 0)
        printf(LINE, "Workload", "Measured", "Against", "Ratio", "Target", "Result");
    row *added = &rows[row_count++];
    *added = (row){.subject = subject, .reference = reference, .bound = limit, .target = target};
    va_list arguments;
    va_start(arguments, workload);
    (void)vsnprintf(added->workload, sizeof added->workload, workload, arguments);
    va_end(arguments);
    printf(LINE, added->workload, figure_text(&subject).text, figure_text(&reference).text,
           ratio_text(added).text, target_text(added).text, verdict_text(added).text);
    (void)fflush(stdout);
}

static json_t *figure_json(const figure *of)
{
    static const char *const units[] = {"seconds", "bytes_per_second", "bytes"};
    return json_pack("{ss ss sf sf sf}", "name", of->name, "unit", units[of->unit], "median",
                     of->median, "low", of->low, "high", of->high);
}

static json_t *row_json(const row *of)
{
    json_t *made =
        json_pack("{ss so so sf}", "workload", of->workload, "measured", figure_json(&of->subject),
                  "against", figure_json(&of->reference), "ratio", row_ratio(of));
    if (!made)
        die("a figure of \"%s\" is not a number", of->workload);
    if (row_has_target(of)) {
        json_object_set_new(made, of->bound == AT_MOST ? "at_most" : "at_least",
                            json_real(of->target));
        json_object_set_new(made, "met", json_boolean(row_margin(of) >= 1));
    }
    if (of->bound == FASTER)
        json_object_set_new(made, "lost", json_boolean(reference_wins(of)));
    return made;
}

json_t *results_json(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < row_count; i++)
        json_array_append_new(list, row_json(&rows[i]));
    return list;
}

void results_write(const char *json_path)
{
    json_t *list = results_json();
    if (json_dump_file(list, json_path, JSON_FORMAT) != 0)
        die("cannot write %s", json_path);
    json_decref(list);
}
