/* Sessions of mixed shapes under windows take steps, and now and then a whole turn. Bare LMDB takes
 * the same changes. LMDB gives each record the first run of free pages that fits, so mixed sizes
 * leave holes. A step that finds no run rewrites the whole list of holes, and those are the slow
 * ones. */
#include "workloads.h"

#include <stdlib.h>

#define MOST_SESSIONS 64

typedef struct churner {
    instance kept;
    stream streams[MOST_SESSIONS];
    size_t sessions, changes;
    uint64_t state;
    uint8_t *tokens;
    double *steps; /* the seconds of each change of one token */
    size_t step_count;
} churner;

static void churner_open(churner *made, const keeper *by)
{
    static const shape tiny = {"1 KiB", 1, 2, 128};
    static const shape small = {"12 KiB", 24, 2, 64};
    static const shape medium = {"48 KiB", 24, 8, 64};
    const shape *const shapes[] = {&tiny, &small, &SMOLLM2, &medium, &LLAMA3};
    *made = (churner){instance_open(by, KVK_NO_SYNC),
                      .sessions = parameter("churn.sessions", MOST_SESSIONS, 16, 5), .state = 1};
    /* Each window turns over about eight times. */
    made->changes = made->sessions * parameter("churn.changes_a_session", 2000, 1000, 80);
    made->tokens = allocate(TURN_TOKENS * (token_bytes(&LLAMA3) + token_bytes(&medium)));
    made->steps = allocate(made->changes * sizeof *made->steps);
    for (uint32_t i = 0; i < made->sessions; i++)
        made->streams[i] = (stream){i, shapes[i % COUNT(shapes)],
                                    .window = 256 + (int64_t)(random_next(&made->state) % 512)};
}

static void churn(churner *of)
{
    for (size_t change = 0; change < of->changes; change++) {
        bool turn = random_next(&of->state) % 64 == 0;
        size_t added = turn ? 1 + random_next(&of->state) % TURN_TOKENS : 1;
        stream *to = &of->streams[random_next(&of->state) % of->sessions];
        tokens_fill(to->shape, to->number, to->position, added, of->tokens);
        double spent = instance_append(&of->kept, to, of->tokens, added);
        if (added == 1)
            of->steps[of->step_count++] = spent;
    }
}

static void churner_close(churner *of, double slowest, double largest)
{
    const char *name = of->kept.keeper->name;
    /* Windows only fill up, so the end is the peak. */
    size_t live = 0;
    for (size_t i = 0; i < of->sessions; i++) {
        instance_check(&of->kept, &of->streams[i], NULL);
        live += held_bytes(&of->streams[i]);
    }
    results_add(exactly("99.9th percentile", SECONDS, quantile(of->steps, of->step_count, 0.999)),
                summarise("median", SECONDS, of->steps, of->step_count), AT_MOST, slowest,
                "Step under churn, %zu mixed sessions, %s", of->sessions, name);
    results_add(exactly("files", BYTES, (double)tree_bytes(&of->kept.directory)),
                exactly("tokens held", BYTES, (double)live), AT_MOST, largest,
                "Space under churn, %zu mixed sessions, %s", of->sessions, name);
    instance_close(&of->kept);
    free(of->steps);
    free(of->tokens);
}

static void run(const keeper *by, double slowest, double largest)
{
    churner only;
    churner_open(&only, by);
    churn(&only);
    churner_close(&only, slowest, largest);
}

/* Each is compared with itself. Taking turns would put the write-back of one's pages into the
 * other's slowest steps. */
void workload_churn(void)
{
    run(&KVKEEP, 10, 1.1);
    run(&BARE_LMDB, NO_TARGET, NO_TARGET);
}
