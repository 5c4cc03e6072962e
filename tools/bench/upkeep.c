/* Opening, dropping, evicting, verifying and collecting should cost what the job needs, whatever
 * else the store holds. */
#include "conversation.h"
#include "page_cache.h"
#include "restorer.h"
#include "worker.h"
#include "workloads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FEW_SESSIONS 1000
#define FLAT 1.5

static const conversation SHORT = {.token_bytes = 64, .tokens = 32};

static size_t many_sessions(void)
{
    return parameter("upkeep.sessions", 100000, 10000, 1200);
}

static size_t rounds(void)
{
    return parameter("upkeep.rounds", 11, 5, 1);
}

static instance store_of(size_t sessions, uint32_t flags)
{
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    conversation first = SHORT;
    first.flags = flags;
    conversations_save(kept.self, first, sessions);
    return kept;
}

static double open_seconds(void *suspended)
{
    double start = seconds_now();
    instance_resume(suspended);
    double spent = seconds_now() - start;
    instance_suspend(suspended);
    return spent;
}

static figure cold_open(const char *name, instance *suspended)
{
    page_cache_drop(&suspended->directory);
    open_seconds(suspended);
    return exactly(name, BYTES, (double)page_cache_bytes(&suspended->directory));
}

void workload_open(void)
{
    instance many = store_of(many_sessions(), 0), few = store_of(FEW_SESSIONS, 0);
    instance_suspend(&many);
    instance_suspend(&few);
    figure found[2];
    measure((rival[]){{"many", open_seconds, &many}, {"1,000", open_seconds, &few}}, 2, rounds(),
            SECONDS, found);
    results_add(found[0], found[1], AT_MOST, FLAT, "Open %zu sessions, warm", many_sessions());
    if (page_cache_can_drop())
        results_add(cold_open("many", &many), cold_open("1,000", &few), AT_MOST, FLAT,
                    "Open %zu sessions, bytes read cold", many_sessions());
    remove_tree(&many.directory);
    remove_tree(&few.directory);
}

static stored long_session(void)
{
    size_t count = parameter("upkeep.long_tokens", 2048, 512, 384);
    uint8_t *tokens = tokens_make(&LLAMA3, count);
    stored session = store_in_bulk(&KVKEEP, &LLAMA3, tokens, count);
    free(tokens);
    return session;
}

void workload_drop(void)
{
    if (!page_cache_can_drop())
        return;
    stored session = long_session();
    instance_suspend(&session.kept);
    page_cache_drop(&session.kept.directory);
    instance_resume(&session.kept);
    must(kvk_delete(session.kept.self, (const char *[]){"s0"}, 1));
    instance_suspend(&session.kept);
    results_add(exactly("read", BYTES, (double)page_cache_bytes(&session.kept.directory)),
                exactly("its size", BYTES, (double)held_bytes(&session.stream)), AT_MOST, 0.05,
                "Open a cold store and drop its session");
    remove_tree(&session.kept.directory);
}

typedef struct full_store {
    instance kept;
    conversation next;
} full_store;

/* The pins are the oldest sessions, which an eviction would otherwise take first. */
static full_store full_store_open(size_t pins)
{
    full_store full = {store_of(pins, KVK_PIN), {pins, .token_bytes = 512, .tokens = 32}};
    must(kvk_set_budget(full.kept.self, tree_bytes(&full.kept.directory) + 2 * MIB));
    do
        full.next.number++;
    while (conversation_save(full.kept.self, &full.next).dropped_sessions == 0);
    return full;
}

static double evicting_save_seconds(void *context)
{
    full_store *full = context;
    size_t saves = parameter("pins.saves", 200, 50, 10);
    full->next.number++;
    double start = seconds_now();
    conversations_save(full->kept.self, full->next, saves);
    full->next.number += saves;
    return (seconds_now() - start) / (double)saves;
}

void workload_pins(void)
{
    size_t pins = parameter("pins.sessions", 10000, 10000, 100);
    full_store beside = full_store_open(pins), alone = full_store_open(0);
    const rival rivals[] = {{"with the pins", evicting_save_seconds, &beside},
                            {"with none", evicting_save_seconds, &alone}};
    figure found[2];
    measure(rivals, 2, rounds(), SECONDS, found);
    results_add(found[0], found[1], AT_MOST, FLAT, "Evicting save beside %zu pins", pins);
    instance_close(&beside.kept);
    instance_close(&alone.kept);
}

static double verify_seconds(void *store)
{
    double start = seconds_now();
    must(kvk_verify(store, NULL));
    return seconds_now() - start;
}

void workload_verify(void)
{
    size_t sharers = parameter("verify.sessions", 32, 16, 3);
    stored shared = long_session(), alone = long_session();
    for (size_t i = 1; i < sharers; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "s%zu", i);
        must(kvk_fork(shared.kept.self, "s0", name, KVK_UNSET, NULL, NULL));
    }
    const rival rivals[] = {{"all", verify_seconds, shared.kept.self},
                            {"one", verify_seconds, alone.kept.self}};
    figure found[2];
    measure(rivals, 2, rounds(), SECONDS, found);
    results_add(found[0], found[1], AT_MOST, FLAT, "Verify %zu sessions that share their blocks",
                sharers);
    instance_close(&shared.kept);
    instance_close(&alone.kept);
}

/* In memory that both processes share. */
typedef struct bystander {
    path directory;
    atomic_bool begun, may_end;
    uint64_t largest_files;
} bystander;

/* Adds a token every millisecond, and returns the seconds of the slowest. */
static double keep_writing(void *context, uint32_t order)
{
    (void)order;
    bystander *own = context;
    kvk_store *store = KVKEEP.open(&own->directory, KVK_NO_SYNC);
    double slowest = 0;
    do {
        double start = seconds_now();
        must(kvk_append_vector(store, "steps", &start, 1, &start, 1, 8, NULL));
        slowest = fmax(slowest, seconds_now() - start);
        uint64_t files = tree_bytes(&own->directory);
        own->largest_files = files > own->largest_files ? files : own->largest_files;
        own->begun = true;
        usleep(1000);
    } while (!own->may_end);
    kvk_close(store);
    return slowest;
}

void workload_gc(void)
{
    instance kept = store_of(many_sessions(), 0);
    kvk_update pin = kvk_update_init("steps");
    pin.flags = KVK_PIN;
    must(kvk_append_vector(kept.self, "steps", &(double){0}, 1, &(double){0}, 1, 8, NULL));
    must(kvk_append(kept.self, &pin, NULL));
    figure files = exactly("before", BYTES, (double)tree_bytes(&kept.directory));
    figure disk = exactly("before", BYTES, (double)tree_disk_bytes(&kept.directory));
    bystander *other = shared_allocate(sizeof *other);
    other->directory = kept.directory;
    worker writer = worker_start(keep_writing, other);
    worker_ask(&writer, 0);
    worker_await(&writer, &other->begun);
    kvk_gc_options everything = kvk_gc_options_init();
    everything.max_bytes = 0;
    double start = seconds_now();
    must(kvk_gc(kept.self, &everything, NULL));
    figure whole = exactly("the whole gc", SECONDS, seconds_now() - start);
    other->may_end = true;
    results_add(exactly("longest wait", SECONDS, worker_answer(&writer)), whole, AT_MOST, 0.05,
                "gc of %zu sessions, another writer", many_sessions());
    worker_stop(&writer);
    double largest = fmax((double)other->largest_files, (double)tree_bytes(&kept.directory));
    results_add(exactly("at most", BYTES, largest), files, AT_MOST, 1.05,
                "gc of %zu sessions, size of the files", many_sessions());
    results_add(exactly("after", BYTES, (double)tree_disk_bytes(&kept.directory)), disk, AT_MOST,
                0.1, "gc of %zu sessions, disk taken", many_sessions());
    shared_free(other, sizeof *other);
    instance_close(&kept);
}
