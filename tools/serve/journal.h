/* What the proxy tells: lines on standard error, and Prometheus metrics. Any thread may call it. */
#ifndef SERVE_JOURNAL_H
#define SERVE_JOURNAL_H

#include "kvkeep.h"

/* One line. Control characters in it are escaped. */
__attribute__((format(printf, 1, 2))) void journal_say(const char *format, ...);

/* The same for a fault that cost time, which is counted. */
__attribute__((format(printf, 1, 2))) void journal_fault(const char *format, ...);

typedef struct turn_record {
    const char *path;
    int slot;
    int64_t prompt_tokens;
    int64_t reused;   /* from the slot or the store */
    int64_t restored; /* those of them that came from the store */
    int64_t fetched;  /* what the bucket added to the store for it */
    int64_t computed; /* the proxy's own prefills too */
    double seconds_saved;
    const char *reason; /* a word for the metrics */
    const char *why;    /* why there was no more, with the place where the prompt diverged */
} turn_record;

void journal_turn(const turn_record *record);
void journal_save(int slot, int64_t tokens, int64_t added, double seconds);

/* The metrics have the bucket's counts once this has been called. */
void journal_bucket_up(bool up);
/* `result` is a word for the metrics. */
void journal_fetch(const char *result, int64_t tokens, uint64_t bytes, double seconds);
void journal_push(const char *result, int64_t tokens, uint64_t bytes, double seconds);

/* In Prometheus's text form, for free(). `store` may be NULL. */
char *journal_metrics(kvk_store *store);

#endif
