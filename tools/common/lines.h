/* Reads a file or standard input line by line, in bounded memory. */
#ifndef TOOL_COMMON_LINES_H
#define TOOL_COMMON_LINES_H

#include <kvkeep.h>
#include <stdio.h>

#define MAX_LINE_BYTES (16 << 20)

typedef struct lines {
    FILE *file;
    const char *name; /* for messages */
    char *text;       /* the current line; NULL after the last */
    size_t length;
    uint64_t number;
    uint64_t bytes_read;
    uint64_t file_bytes; /* 0 if unknown */
    char *buffer;
} lines;

/* NULL and "-" are standard input. */
kvk_status lines_open(lines *input, const char *path);
void lines_close(lines *input);

/* Moves to the next line that is not blank, without waiting for more than it. */
kvk_status lines_next(lines *input);

/* Takes the whole input as one line instead. */
kvk_status lines_read_all(lines *input);

/* Returns `status`, putting the file and line before a failure's message. */
kvk_status lines_blame(const lines *input, kvk_status status);

#endif
