/* A bar for each row, on a logarithmic scale whose middle is the row's target. */
#include "report.h"
#include "results.h"

#include <math.h>

#define WIDTH 1310
#define TOP 96
#define ROW_HEIGHT 18
#define LABELS_END 530
#define MIDDLE 720
#define DOUBLING 56 /* pixels */
#define DOUBLINGS 3 /* to each side */
#define NOTES_BEGIN 916

/* The chart has its own background, so it reads the same on any page. */
static const char STYLE[] =
    "<style>text{font:12px sans-serif;fill:#1f2328}.title{font-size:16px;font-weight:bold}"
    ".end{text-anchor:end}.centre{text-anchor:middle}.strong{font-weight:bold}"
    ".met{fill:#0969da}.missed{fill:url(#hatch);stroke:#bc4c00}.plain{fill:#fff;stroke:#59636e}</"
    "style>\n"
    "<defs><pattern id='hatch' width='5' height='5' patternUnits='userSpaceOnUse' "
    "patternTransform='rotate(45)'><rect width='2.5' height='5' fill='#bc4c00'/></pattern></defs>\n"
    "<rect width='100%' height='100%' rx='8' fill='#fff'/>\n";

static void draw_text(FILE *to, int x, int y, const char *classes, const char *text)
{
    (void)fprintf(to, "<text x='%d' y='%d' class='%s'>", x, y, classes);
    for (; *text; text++)
        (void)fprintf(to, strchr("<>&", *text) ? "&#%d;" : "%c", *text);
    (void)fputs("</text>\n", to);
}

static void draw_bar(FILE *to, double x, int y, double width, const char *classes)
{
    (void)fprintf(to, "<rect x='%.1f' y='%d' width='%.1f' height='11' class='%s'/>\n", x, y - 10,
                  width, classes);
}

static void draw_legend(FILE *to)
{
    static const char *const kinds[][2] = {
        {"met", "met"},
        {"missed", "missed"},
        {"plain", "no target: drawn against what it is compared with"}};
    draw_text(to, 20, 30, "title", "kvkeep against its targets");
    for (int i = 0; i < (int)COUNT(kinds); i++) {
        draw_bar(to, 20 + 90 * i, 54, 24, kinds[i][0]);
        draw_text(to, 50 + 90 * i, 54, "", kinds[i][1]);
    }
    draw_text(to, MIDDLE - 40, 54, "end", "worse");
    draw_text(to, MIDDLE + 40, 54, "", "better");
    draw_text(to, NOTES_BEGIN, TOP - 20, "strong", "Ratio");
    draw_text(to, NOTES_BEGIN + 54, TOP - 20, "strong", "Target");
}

static void draw_axis(FILE *to, int bottom)
{
    for (int i = -DOUBLINGS; i <= DOUBLINGS; i++) {
        char label[16];
        (void)snprintf(label, sizeof label, "%gx%s", exp2(fabs((double)i)),
                       i * i == DOUBLINGS * DOUBLINGS ? "+" : "");
        draw_text(to, MIDDLE + i * DOUBLING, TOP - 20, "centre", i == 0 ? "target" : label);
        (void)fprintf(to, "<path d='M%d %dV%d' stroke='%s'/>\n", MIDDLE + i * DOUBLING, TOP - 14,
                      bottom, i == 0 ? "#1f2328" : "#d1d9e0");
    }
}

static void draw_row(FILE *to, const row *of, int y)
{
    char label[192];
    (void)snprintf(label, sizeof label, "%s vs %s", of->workload, of->reference.name);
    const char *kind = row_margin(of) >= 1 ? "bar met" : "bar missed";
    bool missed = row_has_target(of) && row_margin(of) < 1;
    double reach = DOUBLING * fmax(-DOUBLINGS, fmin(DOUBLINGS, log2(row_margin(of))));
    double width = fmax(2, fabs(reach));
    draw_text(to, LABELS_END, y, "end", label);
    draw_bar(to, reach < 0 ? MIDDLE - width : MIDDLE, y, width,
             row_has_target(of) ? kind : "bar plain");
    draw_text(to, NOTES_BEGIN, y, "", ratio_text(of).text);
    draw_text(to, NOTES_BEGIN + 54, y, "", target_text(of).text);
    draw_text(to, NOTES_BEGIN + 116, y, missed ? "strong" : "", verdict_text(of).text);
}

void report_chart(FILE *to)
{
    size_t count = 0;
    const row *rows = results_rows(&count);
    int height = TOP + (int)count * ROW_HEIGHT + 8;
    (void)fprintf(
        to,
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
        "role='img'>\n<title>kvkeep against its targets</title>\n%s",
        WIDTH, height, WIDTH, height, STYLE);
    for (int i = 0; i < (int)count; i += 2)
        (void)fprintf(to, "<rect x='8' y='%d' width='%d' height='%d' fill='#f3f5f7'/>\n",
                      TOP + i * ROW_HEIGHT - 13, WIDTH - 16, ROW_HEIGHT);
    draw_legend(to);
    draw_axis(to, height - 20);
    for (int i = 0; i < (int)count; i++)
        draw_row(to, &rows[i], TOP + i * ROW_HEIGHT);
    (void)fputs("</svg>\n", to);
}
