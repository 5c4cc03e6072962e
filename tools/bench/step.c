/* One session's decode steps, against the floors and the peers. */
#include "decoder.h"
#include "workloads.h"

enum {
    OWN,
    VARIANT, /* of kvkeep */
    LMDB,
    SQLITE,
    ROCKS,
    FLAT,
    RIVALS
};

/* The variant has token ids if unsynced, and is relaxed otherwise. */
static void race(const shape *of, kvk_durability durability, size_t steps, size_t rounds,
                 figure *found)
{
    const keeper *const keepers[RIVALS] = {&KVKEEP,           &KVKEEP,  &BARE_LMDB,
                                           &SQLITE_FOR_STEPS, &ROCKSDB, &FLAT_FILE};
    decoder all[RIVALS];
    for (size_t i = 0; i < RIVALS; i++) {
        stream pattern = {.shape = of, .window = (int64_t)parameter("step.window", 1024, 128, 8)};
        pattern.has_ids = i == VARIANT && durability == KVK_NO_SYNC;
        bool relaxed = i == VARIANT && !pattern.has_ids;
        instance kept = instance_open(keepers[i], relaxed ? KVK_RELAXED : durability);
        all[i] = decoder_open(keepers[i]->name, kept, pattern, 1, steps);
    }
    all[VARIANT].name = durability == KVK_NO_SYNC ? "kvkeep with ids" : "kvkeep, relaxed";
    decoders_race(all, RIVALS, rounds, found);
}

static void unsynced(const shape *of, double of_lmdb)
{
    figure found[RIVALS];
    race(of, KVK_NO_SYNC, parameter("step.steps", 1024, 128, 12),
         parameter("step.rounds", 15, 5, 1), found);
    results_add(found[OWN], found[LMDB], AT_MOST, of_lmdb, "Step, unsynced, %s", of->name);
    /* Beating the better of the two is beating both. */
    for (size_t peer = SQLITE; peer <= ROCKS; peer++)
        results_add(found[OWN], found[peer], FASTER, 1, "Step, unsynced, %s", of->name);
    results_add(found[OWN], found[FLAT], AT_MOST, NO_TARGET, "Step, unsynced, %s", of->name);
    results_add(found[VARIANT], found[OWN], AT_MOST, NO_TARGET, "Step with token ids, unsynced, %s",
                of->name);
}

void workload_step(void)
{
    unsynced(&LLAMA3, 1.25);
    unsynced(&SMOLLM2, 1.4);
}

static void durable(const shape *of, double of_lmdb, double ahead_of_peers)
{
    figure found[RIVALS];
    race(of, KVK_DURABLE, parameter("durable.steps", 128, 24, 4),
         parameter("durable.rounds", 15, 5, 1), found);
    results_add(found[OWN], found[LMDB], AT_MOST, of_lmdb, "Step, durable, %s", of->name);
    for (size_t peer = SQLITE; peer <= ROCKS; peer++)
        results_add(found[OWN], found[peer], FASTER, NO_TARGET, "Step, durable, %s", of->name);
    results_add(found[OWN], found[FLAT], AT_MOST, NO_TARGET, "Step, durable, %s", of->name);
    for (size_t peer = SQLITE; peer <= ROCKS; peer++)
        results_add(found[VARIANT], found[peer], FASTER, ahead_of_peers,
                    "Step, relaxed against synced, %s", of->name);
}

void workload_durable(void)
{
    durable(&LLAMA3, 1.15, 1);
    durable(&SMOLLM2, NO_TARGET, NO_TARGET);
}

void workload_length(void)
{
    static const shape shapes[] = {{"64-byte tokens", 1, 1, 16}, {"1 KiB tokens", 1, 2, 128}};
    const char *const names[] = {"at 100,000", "at 1,000"};
    const size_t windows[] = {parameter("length.long", 100000, 100000, 1000),
                              parameter("length.short", 1000, 1000, 10)};
    for (size_t i = 0; i < (chosen_scale == FULL ? COUNT(shapes) : 1); i++) {
        decoder two[2];
        for (size_t j = 0; j < 2; j++)
            two[j] = decoder_open(names[j], instance_open(&KVKEEP, KVK_NO_SYNC),
                                  (stream){.shape = &shapes[i], .window = (int64_t)windows[j]}, 1,
                                  parameter("length.steps", 1024, 1024, 12));
        figure found[2];
        decoders_race(two, 2, parameter("length.rounds", 31, 7, 1), found);
        results_add(found[0], found[1], AT_MOST, 1.2, "Step by length, %s", shapes[i].name);
    }
}
