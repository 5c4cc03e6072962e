#include "common/table.h"

#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    GUTTER = 2
};

void table_cell(table *grid, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (grid->count == grid->capacity) {
        grid->capacity = 2 * grid->capacity + 16;
        grid->cells = must(realloc(grid->cells, grid->capacity * sizeof *grid->cells));
    }
    grid->cells[grid->count++] = text_escape(must(length < 0 ? NULL : text));
    free(text);
}

void table_row(table *grid, const char *const *cells)
{
    for (size_t i = 0; grid->columns[i]; i++)
        table_cell(grid, "%s", cells[i]);
}

/* Padding is owed until text follows it, so that no line ends in spaces. */
static void print_row(const table *grid, char *const *cells, const size_t *widths)
{
    size_t owed = grid->indent;
    for (size_t i = 0; grid->columns[i]; i++) {
        size_t padding = widths[i] - text_width(cells[i]);
        size_t before = grid->columns[i] == 'r' ? padding : 0;
        owed += before;
        if (*cells[i]) {
            output_spaces(owed);
            output_text(cells[i]);
            owed = 0;
        }
        owed += padding - before + GUTTER;
    }
    output_text("\n");
}

void table_print(table *grid)
{
    size_t columns = strlen(grid->columns);
    size_t *widths = must(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < grid->count; i++) {
        size_t width = text_width(grid->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    for (size_t i = 0; i + columns <= grid->count; i += columns)
        print_row(grid, grid->cells + i, widths);
    for (size_t i = 0; i < grid->count; i++)
        free(grid->cells[i]);
    free(grid->cells);
    free(widths);
}
