/* Finding the longest stored prefix, among few sessions and among many. */
#include "workloads.h"

#include <stdio.h>

#define TOKENS 1024
#define QUERIES 1000

static const kvk_model model = {.name = "bench"};

typedef struct crowd {
    instance kept;
    uint64_t sessions;
    int64_t alike; /* how many first tokens they all share */
    uint64_t state;
} crowd;

static void ids_of(const crowd *in, uint64_t session, int32_t *ids)
{
    uint64_t common = 0;
    uint64_t own = session + 1;
    for (int64_t i = 0; i < TOKENS; i++)
        ids[i] = (int32_t)(random_next(i < in->alike ? &common : &own) % 50000);
}

static crowd crowd_open(uint64_t sessions, int64_t alike)
{
    static const uint8_t rows[TOKENS][8];
    static const kvk_tensor keys = {"keys", KVK_U8, 1, sizeof *rows};
    static const kvk_layer layer = {.tensors = &keys, .tensor_count = 1};
    crowd made = {instance_open(&KVKEEP, KVK_NO_SYNC), sessions, alike, 1};
    for (uint64_t i = 0; i < sessions; i++) {
        char name[32];
        int32_t ids[TOKENS];
        (void)snprintf(name, sizeof name, "s%u", (unsigned)i);
        ids_of(&made, i, ids);
        kvk_update update = kvk_update_init(name);
        update.model = &model;
        update.layout = &(kvk_layout){.layers = &layer, .layer_count = 1};
        update.tokens = TOKENS;
        update.ids = ids;
        update.inputs = &(kvk_input){.data = rows};
        update.input_count = 1;
        must(kvk_append(made.kept.self, &update, NULL));
    }
    return made;
}

/* Each prompt is a random session's, up to a token near its end. */
static double time_matches(void *context)
{
    crowd *in = context;
    double spent = 0;
    for (int i = 0; i < QUERIES; i++) {
        int32_t ids[TOKENS];
        ids_of(in, random_next(&in->state) % in->sessions, ids);
        int64_t expected = TOKENS - 1 - (int64_t)(random_next(&in->state) % 8);
        ids[expected] = -1;
        kvk_prompt prompt = kvk_prompt_init(&model, ids, TOKENS);
        kvk_snapshot *snapshot = NULL;
        const kvk_reuse *reuse = NULL;
        double start = seconds_now();
        must(kvk_snapshot_begin(in->kept.self, NULL, &snapshot));
        must(kvk_match(snapshot, &prompt, &reuse));
        if (reuse->tokens != expected)
            die("a match has the wrong length");
        kvk_snapshot_end(snapshot);
        spent += seconds_now() - start;
    }
    return spent / QUERIES;
}

void workload_match(void)
{
    size_t sessions = parameter("match.sessions", 10000, 10000, 200);
    size_t rounds = parameter("match.rounds", 21, 5, 1);
    for (int64_t alike = chosen_scale == FULL ? 0 : 1000; alike <= 1000; alike += 1000) {
        crowd many = crowd_open(sessions, alike);
        crowd few = crowd_open(100, alike);
        const rival rivals[] = {{"of 10,000", time_matches, &many}, {"of 100", time_matches, &few}};
        figure found[2];
        measure(rivals, 2, rounds, SECONDS, found);
        results_add(found[0], found[1], AT_MOST, 2, "Match of 1,024 tokens, %s",
                    alike > 0 ? "first 1,000 alike" : "all different");
        instance_close(&many.kept);
        instance_close(&few.kept);
    }
}
