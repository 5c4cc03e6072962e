/* The forms of a dump. */
#ifndef TOOL_DUMP_PRINT_H
#define TOOL_DUMP_PRINT_H

#include "kvkeep/dump/rows.h"

/* The part of one tensor's rows that is printed. It outlives snapshots. */
typedef struct dump_column {
    char name[KVK_MAX_TENSOR_NAME + 1];
    kvk_dtype dtype;
    size_t tensor;
    size_t row_bytes;
    size_t first, count; /* elements */
    size_t width;        /* of a number in the table */
} dump_column;

typedef enum dump_form {
    DUMP_TABLE,
    DUMP_CSV,
    DUMP_JSON
} dump_form;

typedef struct dump {
    dump_form form;
    bool ids, no_rows;
    size_t text_width; /* in the table */
    row_reader reader;
    dump_column columns[KVK_MAX_TENSORS];
    size_t column_count;
    kvk_ranges positions;
    int64_t seq_len;
    uint64_t bytes_done, bytes_total;
} dump;

/* The positions that there is a line for, in the latest snapshot. */
kvk_status dump_held(const dump *job, kvk_ranges *held);

/* Prints all of `positions`. */
kvk_status dump_all(dump *job);

/* For printing line by line, where JSON is JSON Lines. Neither ends the snapshot. */
kvk_status dump_heading(dump *job);
kvk_status dump_line(dump *job, int64_t position);

#endif
