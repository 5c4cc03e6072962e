/* The token counts in an answer of any route, streamed or not, read as its bytes go by. */
#ifndef SERVE_TURN_COUNTS_H
#define SERVE_TURN_COUNTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct answer_scan {
    bool in_string, escaped;
    int reading; /* 1 + the index of the field whose digits come next, or 0 */
    size_t length;
    char word[32];
    int64_t values[8];
    bool seen[8];
} answer_scan;

typedef struct answer_counts {
    bool known;
    int64_t prompt, cached, generated;
    double prefill_seconds; /* 0 if the route does not tell */
} answer_counts;

/* A scan starts as zeros. */
void counts_scan(answer_scan *scan, const char *bytes, size_t size);
answer_counts counts_of(const answer_scan *scan);

#endif
