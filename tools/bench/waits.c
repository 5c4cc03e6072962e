/* What one process loses to others that write: in a resume, and in turns at the lock. */
#include "conversation.h"
#include "worker.h"
#include "workloads.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define WRITERS 3

/* In memory that the processes share. */
typedef struct contest {
    path directory;
    size_t tokens;
    atomic_bool begun[WRITERS], running, over;
} contest;

static contest *contest_in(const instance *kept)
{
    contest *shared = shared_allocate(sizeof *shared);
    shared->directory = kept->directory;
    return shared;
}

static double write_long_session(void *context, uint32_t order)
{
    contest *shared = context;
    instance own = {&KVKEEP, KVK_DURABLE, shared->directory, NULL};
    instance_resume(&own);
    uint8_t *tokens = tokens_make(&LLAMA3, shared->tokens);
    shared->begun[order] = true;
    double spent = instance_append(&own, &(stream){0, &LLAMA3, .window = KVK_NO_WINDOW}, tokens,
                                   shared->tokens);
    free(tokens);
    instance_suspend(&own);
    return spent;
}

void workload_resume(void)
{
    const conversation asked = {.token_bytes = 1024, .tokens = 64};
    instance kept = instance_open(&KVKEEP, KVK_DURABLE);
    conversation_save(kept.self, &asked);
    contest *shared = contest_in(&kept);
    shared->tokens = parameter("resume.written_tokens", 4096, 1024, 384);
    worker writer = worker_start(write_long_session, shared);
    worker_ask(&writer, 0);
    worker_await(&writer, &shared->begun[0]);
    double slowest = 0;
    do {
        slowest = fmax(slowest, conversation_resume(kept.self, &asked));
        usleep(1000);
    } while (!worker_has_answered(&writer));
    results_add(exactly("slowest resume", SECONDS, slowest),
                exactly("the write", SECONDS, worker_answer(&writer)), AT_MOST, 0.02,
                "Resume beside a durable write of %zu MiB",
                shared->tokens * token_bytes(&LLAMA3) / MIB);
    worker_stop(&writer);
    shared_free(shared, sizeof *shared);
    instance_close(&kept);
}

/* Only the first writer has a time-out. Returns the seconds from one of its turns to the next. */
static double take_turns(void *context, uint32_t writer)
{
    contest *shared = context;
    kvk_open_options options = kvk_open_options_init();
    options.timeout_ms = writer == 0 ? 60000 : KVK_UNSET;
    kvk_store *store = NULL;
    must(kvk_open(shared->directory.text, &options, &store));
    const char name[] = {(char)('a' + writer), '\0'};
    shared->begun[writer] = true;
    while (!shared->running)
        usleep(100);
    double start = seconds_now();
    size_t turns = 0;
    for (; turns == 0 || !shared->over; turns++)
        must(kvk_append_vector(store, name, &start, 1, &start, 1, 8, NULL));
    double spent = seconds_now() - start;
    kvk_close(store);
    return spent / (double)turns;
}

void workload_turns(void)
{
    instance kept = instance_open(&KVKEEP, KVK_DURABLE);
    contest *shared = contest_in(&kept);
    worker writers[WRITERS];
    for (uint32_t i = 0; i < WRITERS; i++) {
        writers[i] = worker_start(take_turns, shared);
        worker_ask(&writers[i], i);
        worker_await(&writers[i], &shared->begun[i]);
    }
    shared->running = true;
    usleep((useconds_t)parameter("turns.milliseconds", 5000, 900, 50) * 1000);
    shared->over = true;
    double timed = worker_answer(&writers[0]), rate = 0;
    for (uint32_t i = 1; i < WRITERS; i++)
        rate += 1 / worker_answer(&writers[i]);
    results_add(exactly("with a time-out", SECONDS, timed),
                exactly("without", SECONDS, (WRITERS - 1) / rate), AT_MOST, 1.25,
                "Time between turns, of %d durable writers", WRITERS);
    for (uint32_t i = 0; i < WRITERS; i++)
        worker_stop(&writers[i]);
    shared_free(shared, sizeof *shared);
    instance_close(&kept);
}
