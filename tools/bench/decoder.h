/* Decode steps: append one token and evict one. */
#ifndef BENCH_DECODER_H
#define BENCH_DECODER_H

#include "keeper.h"
#include "measure.h"

/* Its sessions take turns. */
typedef struct decoder {
    const char *name;
    instance kept;
    stream *streams;
    size_t sessions;
    size_t steps; /* in a round */
    size_t taken;
    uint8_t *token;
} decoder;

/* It starts with full windows, written step by step. Every session is like `pattern`. */
decoder decoder_open(const char *name, instance kept, stream pattern, size_t sessions,
                     size_t steps);

/* A round, which returns the seconds per step. */
double decoder_round(void *context);

/* Checks what it holds first. */
void decoder_close(decoder *of);

void decoders_race(decoder *all, size_t count, size_t rounds, figure *figures);

#endif
