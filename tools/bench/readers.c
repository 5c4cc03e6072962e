/* Two processes that restore the same session at once, against one. */
#include "restorer.h"
#include "worker.h"
#include "workloads.h"

#include <math.h>
#include <stdlib.h>

typedef enum order {
    PREPARE,
    RESTORE,
    COPY
} order;

/* Each process has its own copy of this. */
typedef struct reader {
    stored from;
    const uint8_t *tokens;
    restorer restorer;
} reader;

static double obey(void *context, uint32_t what)
{
    reader *own = context;
    size_t bytes = held_bytes(&own->from.stream);
    if (what == PREPARE) {
        instance_resume(&own->from.kept);
        own->restorer = (restorer){&own->from, allocate(bytes), WARM, 1, false};
    }
    if (what == COPY)
        memcpy(own->restorer.cache, own->tokens, bytes);
    else
        restore_seconds(&own->restorer);
    return (double)bytes;
}

typedef struct team {
    const worker *workers;
    size_t size;
    order order;
} team;

static double team_speed(void *context)
{
    const team *of = context;
    double bytes = 0;
    double start = seconds_now();
    for (size_t i = 0; i < of->size; i++)
        worker_ask(&of->workers[i], of->order);
    for (size_t i = 0; i < of->size; i++)
        bytes += worker_answer(&of->workers[i]);
    return bytes / (seconds_now() - start);
}

void workload_readers(void)
{
    uint8_t *tokens = tokens_make(&LLAMA3, bulk_tokens());
    reader each = {store_in_bulk(&KVKEEP, &LLAMA3, tokens, bulk_tokens()), .tokens = tokens};
    instance_suspend(&each.from.kept);
    const worker workers[] = {worker_start(obey, &each), worker_start(obey, &each)};
    team_speed(&(team){workers, 2, PREPARE});
    const rival rivals[] = {{"two readers", team_speed, &(team){workers, 2, RESTORE}},
                            {"one reader", team_speed, &(team){workers, 1, RESTORE}},
                            {"two of memcpy", team_speed, &(team){workers, 2, COPY}},
                            {"one of memcpy", team_speed, &(team){workers, 1, COPY}}};
    figure found[COUNT(rivals)];
    measure(rivals, COUNT(rivals), parameter("readers.rounds", 11, 7, 1), BYTES_PER_SECOND, found);
    results_add(found[0], found[1], AT_LEAST, fmin(1.6, found[2].median / found[3].median),
                "Two reading processes");
    results_add(found[2], found[3], AT_LEAST, NO_TARGET, "Two copying processes");
    worker_stop(&workers[0]);
    worker_stop(&workers[1]);
    instance_close(&each.from.kept);
    free(tokens);
}
