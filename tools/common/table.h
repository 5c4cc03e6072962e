/* Aligned columns for people. Cells are escaped. */
#ifndef TOOL_COMMON_TABLE_H
#define TOOL_COMMON_TABLE_H

#include <stddef.h>

/* Set `columns`, and `indent` if wanted, and leave the rest zero. */
typedef struct table {
    const char *columns; /* a letter for each: 'l' aligns left and 'r' right */
    size_t indent;
    char **cells;
    size_t count, capacity;
} table;

/* Cells fill the rows from left to right. */
void table_cell(table *grid, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A whole row of plain cells. */
void table_row(table *grid, const char *const *cells);

/* Prints the table and frees its cells. */
void table_print(table *grid);

#endif
