/* Durable writes: a large session at once, and a turn on top of one. */
#include "page_cache.h"
#include "restorer.h"
#include "workloads.h"

#include <stdlib.h>

#define MOST_RIVALS 4

typedef struct writer {
    const keeper *keeper;
    const uint8_t *tokens;
    uint8_t *cache;
    size_t count;
    bool checked;
} writer;

static double write_speed(void *context)
{
    writer *of = context;
    instance kept = instance_open(of->keeper, KVK_DURABLE);
    stream only = {.shape = &LLAMA3, .window = KVK_NO_WINDOW};
    double spent = instance_append(&kept, &only, of->tokens, of->count);
    if (!of->checked)
        instance_check(&kept, &only, of->cache);
    of->checked = true;
    instance_close(&kept);
    return (double)held_bytes(&only) / spent;
}

static void race_writes(writer job, const keeper *const *keepers, size_t count, size_t rounds,
                        figure *found)
{
    writer writers[MOST_RIVALS];
    rival rivals[MOST_RIVALS];
    for (size_t i = 0; i < count; i++) {
        writers[i] = job;
        writers[i].keeper = keepers[i];
        rivals[i] = (rival){keepers[i]->name, write_speed, &writers[i]};
    }
    measure(rivals, count, rounds, BYTES_PER_SECOND, found);
}

void workload_write(void)
{
    const keeper *const peers[] = {&KVKEEP, &SQLITE_FOR_BULK, &ROCKSDB, &CHUNK_FILES};
    size_t bytes = bulk_tokens() * token_bytes(&LLAMA3);
    uint8_t *tokens = tokens_make(&LLAMA3, bulk_tokens());
    writer job = {.tokens = tokens, .cache = allocate(bytes), .count = bulk_tokens()};
    figure found[MOST_RIVALS];
    race_writes(job, (const keeper *[]){&KVKEEP, &FLAT_FILE}, 2, parameter("write.rounds", 5, 3, 1),
                found);
    results_add(found[0], found[1], AT_LEAST, 0.8, "Write of %zu MiB, durable", bytes / MIB);
    race_writes(job, peers, COUNT(peers), parameter("write.peer_rounds", 3, 3, 1), found);
    for (size_t i = 1; i < COUNT(peers); i++)
        results_add(found[0], found[i], FASTER, 1, "Write of %zu MiB, durable", bytes / MIB);
    free(job.cache);
    free(tokens);
}

typedef struct speaker {
    stored session;
    const uint8_t *tokens;
} speaker;

static double turn_seconds(void *context)
{
    speaker *of = context;
    stream *to = &of->session.stream;
    /* The others' sessions grow, but a rewrite would get slower by it. */
    if (of->session.kept.keeper == &WHOLE_FILE)
        to->position = (int64_t)bulk_tokens();
    double spent = instance_append(&of->session.kept, to, of->tokens + held_bytes(to), TURN_TOKENS);
    instance_settle(&of->session.kept);
    page_cache_flush(&of->session.kept.directory);
    return spent;
}

/* kvkeep is the last of the keepers. */
static void race_turns(const keeper *const *keepers, size_t count, size_t rounds, double target)
{
    size_t longest = bulk_tokens() + (rounds + 1) * TURN_TOKENS;
    uint8_t *tokens = tokens_make(&LLAMA3, longest);
    speaker speakers[MOST_RIVALS];
    rival rivals[MOST_RIVALS];
    for (size_t i = 0; i < count; i++) {
        speakers[i] = (speaker){store_in_bulk(keepers[i], &LLAMA3, tokens, bulk_tokens()), tokens};
        rivals[i] = (rival){keepers[i]->name, turn_seconds, &speakers[i]};
    }
    figure found[MOST_RIVALS];
    measure(rivals, count, rounds, SECONDS, found);
    for (size_t i = 0; i < count; i++) {
        instance_check(&speakers[i].session.kept, &speakers[i].session.stream, tokens);
        instance_close(&speakers[i].session.kept);
    }
    for (size_t i = 0; i + 1 < count; i++)
        results_add(found[count - 1], found[i], keepers[i] == &FLAT_FILE ? AT_MOST : FASTER,
                    keepers[i] == &FLAT_FILE ? 1.3 : target, "Turn of %d tokens onto %zu, durable",
                    TURN_TOKENS, bulk_tokens());
    free(tokens);
}

/* In three heats, to stay within the scratch space. SQLite needs twice the room at first. */
void workload_turn(void)
{
    size_t rounds = parameter("turn.rounds", 5, 3, 1);
    race_turns((const keeper *[]){&WHOLE_FILE, &KVKEEP}, 2, rounds, 30);
    race_turns((const keeper *[]){&SQLITE_FOR_BULK, &ROCKSDB, &KVKEEP}, 3, rounds, 1);
    race_turns((const keeper *[]){&CHUNK_FILES, &FLAT_FILE, &KVKEEP}, 3, rounds, 1);
}
