/* Comparing two sessions, A and B, position by position. */
#ifndef TOOL_INSPECT_DIFF_H
#define TOOL_INSPECT_DIFF_H

#include "common/token_text.h"
#include "kvkeep/inspect/scan.h"
#include "kvkeep/inspect/spot.h"
#include "kvkeep/number.h"

/* Whatever is an array of two has A's and then B's. */
typedef struct comparison {
    const kvk_session *sessions[2];
    kvk_range range;
    double tolerance;
    const vocabulary *words; /* or NULL */

    json_t *layers;     /* of those that both have */
    json_t *mismatches; /* sentences about differences that have no position */
    json_t *warnings;
    spot first;        /* of the numbers that differ */
    numeral values[2]; /* there */
    uint64_t compared; /* numbers */
} comparison;

/* Adds a sentence to a list. */
void diff_remark(json_t *list, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Warns of what makes the same numbers mean different things. */
void diff_models(const comparison *work);

/* Compares rows and state. */
kvk_status diff_layers(comparison *work);

/* The first position whose ids, coordinates or spans differ, or KVK_UNSET. */
kvk_status diff_tokens(const comparison *work, int64_t *first);

/* Sets "tokens" and "tokens_differ" for one position, which may be KVK_UNSET. */
kvk_status diff_tokens_at(const comparison *work, int64_t position, int64_t first, json_t *result);

/* Sets "texts", after "tokens", and "divergence" for a position, which may be KVK_UNSET. */
kvk_status diff_text_add(const comparison *work, int64_t diverges, json_t *result);

/* Prints the "divergence" of a result, if it has one. */
void diff_text_print(const json_t *result);

/* Prints a space and one of a list of texts, if there is such a one. */
void diff_text_print_token(const json_t *texts, size_t index);

#endif
