/* Sizes, ages and positions as people read them. */
#ifndef TOOL_COMMON_HUMAN_H
#define TOOL_COMMON_HUMAN_H

#include <kvkeep.h>

/* Returned by value, so that `human_size(n).text` can be an argument. */
typedef struct phrase {
    char text[320];
} phrase;

/* Appends what fits. */
void phrase_add(phrase *words, const char *format, ...) __attribute__((format(printf, 2, 3)));

phrase human_size(uint64_t bytes);                   /* 1.5 MiB */
phrase human_budget(uint64_t bytes);                 /* the same, or "none" for 0 */
phrase human_count(int64_t count, const char *noun); /* 1 token, 2 tokens */
phrase human_age(int64_t time_ms);                   /* 3 hours ago */
phrase human_time(int64_t time_ms);                  /* 2025-01-31 12:00:00 UTC (3 hours ago) */
phrase human_ranges(const kvk_ranges *ranges);       /* 0-3, 92-99 */
phrase human_digest(const uint8_t *digest);          /* KVK_DIGEST_BYTES in hexadecimal */

/* A session that has read tokens but holds none has only recurrent layers. */
static inline bool is_state_only(int64_t seq_len, int64_t position)
{
    return seq_len == 0 && position > 0;
}

#endif
