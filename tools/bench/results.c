#include "measure.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

static row rows[128];
static size_t row_count;

typedef struct cell {
    char text[96];
} cell;

static cell figure_text(const figure *of)
{
    double scale = 1.0 / (double)MIB;
    const char *suffix = "MiB";
    if (of->unit == SECONDS) {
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
        snprintf(made.text, sizeof made.text, "%s %.4g %s", of->name, of->median * scale, suffix);
    if (of->high > of->low)
        (void)snprintf(made.text + used, sizeof made.text - (size_t)used, " +-%.0f%%",
                       50 * (of->high - of->low) / of->median);
    return made;
}

void results_add(figure subject, figure reference, bound limit, double target, const char *workload,
                 ...)
{
    if (row_count == COUNT(rows))
        die("too many results");
    if (row_count == 0)
        printf("%-44s  %-32s  %-32s  %6s  %s\n", "Workload", "Measured", "Against", "Ratio",
               "Target");
    row *added = &rows[row_count++];
    *added = (row){.subject = subject, .reference = reference, .bound = limit, .target = target};
    va_list arguments;
    va_start(arguments, workload);
    (void)vsnprintf(added->workload, sizeof added->workload, workload, arguments);
    va_end(arguments);
    printf("%-44s  %-32s  %-32s  %6.*f  %s %-4g %s\n", added->workload, figure_text(&subject).text,
           figure_text(&reference).text, row_ratio(added) < 2 ? 3 : 2, row_ratio(added),
           limit == AT_MOST ? "<=" : ">=", target, row_is_met(added) ? "met" : "MISSED");
    (void)fflush(stdout);
}

static json_t *figure_json(const figure *of)
{
    static const char *const units[] = {"seconds", "bytes_per_second", "bytes"};
    return json_pack("{ss ss sf sf sf}", "name", of->name, "unit", units[of->unit], "median",
                     of->median, "low", of->low, "high", of->high);
}

void results_write(const char *json_path)
{
    json_t *list = json_array();
    for (const row *of = rows; of < rows + row_count; of++)
        json_array_append_new(list, json_pack("{ss so so sf sf sb}", "workload", of->workload,
                                              "measured", figure_json(&of->subject), "against",
                                              figure_json(&of->reference), "ratio", row_ratio(of),
                                              of->bound == AT_MOST ? "at_most" : "at_least",
                                              of->target, "met", row_is_met(of)));
    if (json_dump_file(list, json_path, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) != 0)
        die("cannot write %s", json_path);
    json_decref(list);
}
