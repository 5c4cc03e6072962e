#include "serve/turn/counts.h"

#include <string.h>

enum {
    CACHE_N,
    PROMPT_N,
    PREDICTED_N,
    PROMPT_MS,
    CACHED,
    CACHE_READ,
    INPUT,
    OUTPUT,
    FIELDS
};

static const char *const names[FIELDS] = {"cache_n",       "prompt_n",
                                          "predicted_n",   "prompt_ms",
                                          "cached_tokens", "cache_read_input_tokens",
                                          "input_tokens",  "output_tokens"};

static int field_named(const answer_scan *scan)
{
    for (int i = 0; i < FIELDS; i++) {
        if (strlen(names[i]) == scan->length && memcmp(names[i], scan->word, scan->length) == 0)
            return i + 1;
    }
    return 0;
}

/* A field's last value counts: the server puts its own after anything that the model wrote. */
void counts_scan(answer_scan *scan, const char *bytes, size_t size)
{
    for (const char *c = bytes; c < bytes + size; c++) {
        if (scan->in_string) {
            scan->in_string = scan->escaped || *c != '"';
            scan->escaped = !scan->escaped && *c == '\\';
            if (scan->in_string && scan->length < sizeof scan->word)
                scan->word[scan->length++] = *c;
        } else if (*c == '"') {
            scan->in_string = true;
            scan->length = 0;
            scan->reading = 0;
        } else if (*c == ':') {
            if ((scan->reading = field_named(scan)))
                scan->values[scan->reading - 1] = 0;
        } else if (scan->reading && *c >= '0' && *c <= '9') {
            int64_t *value = &scan->values[scan->reading - 1];
            *value = *value < INT32_MAX ? *value * 10 + (*c - '0') : *value;
            scan->seen[scan->reading - 1] = true;
        } else {
            scan->reading = 0;
            scan->length = 0;
        }
    }
}

answer_counts counts_of(const answer_scan *scan)
{
    const int64_t *value = scan->values;
    const bool *seen = scan->seen;
    if (seen[CACHE_N] && seen[PROMPT_N] && seen[PREDICTED_N])
        return (answer_counts){true, value[CACHE_N] + value[PROMPT_N], value[CACHE_N],
                               value[PREDICTED_N], (double)value[PROMPT_MS] / 1000};
    /* Anthropic's input leaves out what was cached, and OpenAI's includes it. */
    return (answer_counts){seen[INPUT] && seen[OUTPUT] && (seen[CACHE_READ] || seen[CACHED]),
                           value[INPUT] + value[CACHE_READ], value[CACHE_READ] + value[CACHED],
                           value[OUTPUT], 0};
}
