/* Time per token and heap, with ten times the tokens and with ten times the sessions. */
#include "decoder.h"
#include "heap.h"
#include "restorer.h"
#include "workloads.h"

#include <stdlib.h>

#define FACTOR 10
#define TARGET 1.2

static const char *const names[] = {"10x", "1x"};

static void compare(double (*round)(void *context), void *large, void *small, unit in,
                    const char *what, const char *grown)
{
    size_t rounds = in == BYTES ? parameter("growth.heap_rounds", 1, 1, 1)
                                : parameter("growth.rounds", 7, 3, 1);
    figure found[2];
    measure((rival[]){{names[0], round, large}, {names[1], round, small}}, 2, rounds, in, found);
    results_add(found[0], found[1], AT_MOST, TARGET, "10x the %s: %s", grown, what);
}

typedef struct bulk {
    const uint8_t *tokens;
    size_t count;
    stored session;
    restorer restorer;
} bulk;

/* Unsynced, so that the disk does not hide kvkeep's own cost. */
static double write_round(void *context)
{
    const bulk *of = context;
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    double spent = instance_append(&kept, &(stream){.shape = &LLAMA3, .window = KVK_NO_WINDOW},
                                   of->tokens, of->count);
    instance_close(&kept);
    return spent / (double)of->count;
}

static void write_once(void *context)
{
    write_round(context);
}

static double write_heap(void *context)
{
    return heap_peak(write_once, context);
}

static double restore_round(void *context)
{
    bulk *of = context;
    return restore_seconds(&of->restorer) / (double)of->count;
}

static void open_and_restore(void *context)
{
    bulk *of = context;
    instance_resume(&of->session.kept);
    restore_round(of);
}

static double restore_heap(void *context)
{
    return heap_peak(open_and_restore, context);
}

static void grow_bulk(size_t count)
{
    uint8_t *tokens = tokens_make(&LLAMA3, FACTOR * count);
    uint8_t *cache = allocate(FACTOR * count * token_bytes(&LLAMA3));
    bulk two[] = {{tokens, .count = FACTOR * count}, {tokens, .count = count}};
    compare(write_round, &two[0], &two[1], SECONDS, "time per token to write", "tokens");
    for (size_t i = 0; i < 2; i++) {
        two[i].session = store_in_bulk(&KVKEEP, &LLAMA3, tokens, two[i].count);
        two[i].restorer = (restorer){&two[i].session, cache, WARM, 1, false};
    }
    compare(restore_round, &two[0], &two[1], SECONDS, "time per token to restore", "tokens");
    for (size_t i = 0; i < 2; i++)
        instance_suspend(&two[i].session.kept);
    compare(write_heap, &two[0], &two[1], BYTES, "heap to write", "tokens");
    compare(restore_heap, &two[0], &two[1], BYTES, "heap to open and restore", "tokens");
    for (size_t i = 0; i < 2; i++)
        instance_close(&two[i].session.kept);
    free(cache);
    free(tokens);
}

static void open_and_step(void *context)
{
    decoder *of = context;
    instance_resume(&of->kept);
    decoder_round(of);
}

static double step_heap(void *context)
{
    decoder *of = context;
    instance_suspend(&of->kept);
    double peak = heap_peak(open_and_step, of);
    instance_resume(&of->kept);
    /* The child took these steps. */
    for (size_t i = 0; i < of->steps; i++)
        stream_advance(&of->streams[of->taken++ % of->sessions], 1);
    return peak;
}

static decoder stepper(size_t sessions, size_t window)
{
    decoder made = decoder_open(KVKEEP.name, instance_open(&KVKEEP, KVK_NO_SYNC),
                                (stream){.shape = &LLAMA3, .window = (int64_t)window}, sessions,
                                parameter("growth.steps", 2000, 500, 20));
    must(kvk_sync(made.kept.self));
    return made;
}

static void grow_steps(decoder large, decoder small, const char *grown)
{
    compare(decoder_round, &large, &small, SECONDS, "time per step", grown);
    compare(step_heap, &large, &small, BYTES, "heap to open and step", grown);
    decoder_close(&large);
    decoder_close(&small);
}

void workload_growth(void)
{
    /* At full scale, even the smaller side is too large for the processor's cache. */
    size_t tokens = parameter("growth.tokens", 800, 100, 16);
    size_t window = parameter("growth.tokens_a_session", 8, 8, 8);
    grow_bulk(tokens);
    grow_steps(stepper(1, FACTOR * tokens), stepper(1, tokens), "tokens");
    grow_steps(stepper(FACTOR * tokens / window, window), stepper(tokens / window, window),
               "sessions");
}
