/* One cell of a heat map: the worst row among a run of positions. grid.js reads these. */
#ifndef TOOL_REPORT_CELL_H
#define TOOL_REPORT_CELL_H

#include <jansson.h>
#include <stdint.h>

/* A later kind hides an earlier one. */
typedef enum cell_kind {
    CELL_EMPTY,
    CELL_FINITE,
    CELL_INFINITE,
    CELL_NAN,
    CELL_DAMAGED
} cell_kind;

enum {
    CELL_KIND_BITS = 3
};

typedef struct cell {
    cell_kind kind;
    uint32_t offset; /* of that row, from the cell's first position */
    double log_norm; /* to base 2, so that a float can carry any norm of doubles */
} cell;

/* The Euclidean norm of one row. */
cell cell_of_row(const double *numbers, size_t count);

/* Keeps the worse of the two, or else the one that was there. */
void cell_merge(cell *worst, cell other);

/* Base64 of two little-endian words for each: log_norm as a float, and the offset above the kind.
 */
json_t *cells_json(const cell *cells, size_t count);

#endif
