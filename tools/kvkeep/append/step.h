/* Turns one line of JSON into one token's bytes. */
#ifndef TOOL_APPEND_STEP_H
#define TOOL_APPEND_STEP_H

#include "kvkeep/append/shape.h"

/* jansson takes about 50 bytes of heap for each. */
#define MAX_LINE_NUMBERS (1 << 19)

/* Starts as all zero and is reused for each line. Free `bytes` at the end. */
typedef struct step {
    unsigned char *bytes; /* the rows of the shape's tensors, one after the other */
    size_t size;
    int32_t id;
} step;

kvk_status step_parse(step *token, shape *wanted, const char *line, size_t length);

#endif
