/* Restoring a whole session, verified, into head-major buffers. Warm: the store is open and was
 * read before. Freshly opened: its file is in the page cache. Cold: that was synced and dropped,
 * which mincore confirms. The last two include opening. */
#include "keeper_kvkeep.h"
#include "page_cache.h"
#include "restorer.h"
#include "workloads.h"

#include <stdlib.h>

typedef struct contest {
    stored own;
    uint8_t *tokens, *cache;
    size_t count, mib, rounds;
} contest;

static contest contest_open(const shape *of, size_t rounds)
{
    size_t count = bulk_tokens() * token_bytes(&LLAMA3) / token_bytes(of);
    uint8_t *tokens = tokens_make(of, count);
    return (contest){store_in_bulk(&KVKEEP, of, tokens, count), tokens,
                     allocate(count * token_bytes(of)),         count,
                     (count * token_bytes(of) + MIB / 2) / MIB, rounds};
}

static void contest_close(contest *of)
{
    instance_close(&of->own.kept);
    free(of->cache);
    free(of->tokens);
}

static restorer restorer_of(const contest *in, stored *from, warmth state, uint32_t threads)
{
    return (restorer){from, in->cache, state, threads, false};
}

static double memcpy_speed(void *context)
{
    const contest *in = context;
    size_t bytes = held_bytes(&in->own.stream);
    double start = seconds_now();
    memcpy(in->cache, in->tokens, bytes);
    return (double)bytes / (seconds_now() - start);
}

static void against_memcpy(contest *in, double target)
{
    restorer own = restorer_of(in, &in->own, WARM, 1);
    figure found[2];
    measure((rival[]){restore_rival(&own), {"memcpy", memcpy_speed, in}}, 2, in->rounds,
            BYTES_PER_SECOND, found);
    results_add(found[0], found[1], AT_LEAST, target, "Warm restore of %zu MiB, %s", in->mib,
                in->own.stream.shape->name);
}

static void on_two_threads(contest *in, stored *other, bound limit, double target)
{
    restorer all[] = {restorer_of(in, &in->own, WARM, 2), restorer_of(in, other, WARM, 1),
                      restorer_of(in, other, WARM, 2)};
    figure found[3];
    measure((rival[]){restore_rival(&all[0]), restore_rival(&all[1]), restore_rival(&all[2])}, 3,
            in->rounds, BYTES_PER_SECOND, found);
    for (size_t i = 1; i < COUNT(found); i++)
        results_add(found[0], found[i], limit, target, "Warm restore of %zu MiB, two threads",
                    in->mib);
}

static void after_opening(contest *in, stored *other, warmth state, bound limit, double target)
{
    restorer two[] = {restorer_of(in, &in->own, state, 1), restorer_of(in, other, state, 1)};
    figure found[2];
    measure((rival[]){restore_rival(&two[0]), restore_rival(&two[1])}, 2, in->rounds,
            BYTES_PER_SECOND, found);
    results_add(found[0], found[1], limit, target, "%s restore of %zu MiB%s",
                state == COLD ? "Cold" : "Warm", in->mib, state == COLD ? "" : ", freshly opened");
}

static bool note_arrival(void *context, uint32_t layer)
{
    if (layer == 0)
        *(double *)context = seconds_now();
    return true;
}

static double seconds_to_layer_0(void *context)
{
    restorer *of = context;
    double arrived = 0;
    double start = restorer_begin(of);
    kvkeep_read(of->from->kept.self, &of->from->stream, of->cache, of->threads,
                &(kvk_arrivals){note_arrival, &arrived});
    restorer_end(of);
    if (arrived < start)
        die("layer 0 was not reported");
    return arrived - start;
}

static void first_layer(contest *in, warmth state)
{
    restorer two[] = {restorer_of(in, &in->own, state, 1), restorer_of(in, &in->own, state, 1)};
    const rival rivals[] = {{"layer 0", seconds_to_layer_0, &two[0]},
                            {"all layers", restore_seconds, &two[1]}};
    figure found[2];
    measure(rivals, 2, parameter("restore.layer_0_rounds", 5, 3, 1), SECONDS, found);
    results_add(found[0], found[1], AT_MOST, NO_TARGET, "Time to layer 0 of %zu MiB, %s", in->mib,
                state == COLD ? "cold" : "warm");
}

void workload_restore(void)
{
    size_t rounds = parameter("restore.rounds", 9, 5, 1);
    contest in = contest_open(&SMOLLM2, rounds);
    against_memcpy(&in, 0.5);
    contest_close(&in);

    in = contest_open(&LLAMA3, rounds);
    against_memcpy(&in, 0.85);
    stored flat = store_in_bulk(&FLAT_FILE, &LLAMA3, in.tokens, in.count);
    on_two_threads(&in, &flat, FASTER, 1);
    after_opening(&in, &flat, REOPENED, AT_LEAST, NO_TARGET);
    first_layer(&in, WARM);
    if (page_cache_can_drop()) {
        after_opening(&in, &flat, COLD, AT_LEAST, 0.95);
        first_layer(&in, COLD);
    }
    instance_close(&flat.kept);
    contest_close(&in);
}

/* One peer at a time, since all together would take too much room. A whole file is read just as
 * the flat file is. */
void workload_peers(void)
{
    const keeper *const peers[] = {&SQLITE_FOR_BULK, &ROCKSDB, &CHUNK_FILES, &BARE_LMDB};
    bool cold = page_cache_can_drop();
    contest in = contest_open(&LLAMA3, parameter("peers.rounds", 5, 3, 1));
    for (size_t i = 0; i < COUNT(peers); i++) {
        stored other = store_in_bulk(peers[i], &LLAMA3, in.tokens, in.count);
        bool is_floor = peers[i] == &BARE_LMDB;
        on_two_threads(&in, &other, is_floor ? AT_LEAST : FASTER, is_floor ? NO_TARGET : 1);
        if (cold && !is_floor)
            after_opening(&in, &other, COLD, FASTER, NO_TARGET);
        instance_close(&other.kept);
    }
    contest_close(&in);
}
