/* Kills one writer after another, and checks the store after each.
 * KVKEEP_TEST_KILLS is the number of kills inside the library, and KVKEEP_TEST_SEED the first
 * store's seed. The actions follow from the seed, but a timer's moments depend on the machine. */
#include "killer.h"
#include "recovery.h"
#include "trials.h"

#include "support/expect.h"
#include "support/files.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    DEFAULT_KILLS = 300,
    KILLS_PER_STORE = 20,
    MOST_ACTIONS = 200 /* of one victim */
};

/* Some kinds come twice, for their many moments. */
static const action_kind targets[] = {
    ACTION_APPEND,    ACTION_STAGED,    ACTION_OPEN,        ACTION_TRIM,      ACTION_EXPORT,
    ACTION_IMPORT,    ACTION_APPEND,    ACTION_APPEND_MANY, ACTION_REWIND,    ACTION_STAGED,
    ACTION_RENAME,    ACTION_IMPORT,    ACTION_DELETE,      ACTION_KEEP,      ACTION_FORK,
    ACTION_COMPACT,   ACTION_SAVE,      ACTION_SQUEEZE,     ACTION_BACKUP,    ACTION_GC,
    ACTION_COMPACT,   ACTION_GIVE_BACK, ACTION_GC,          ACTION_GIVE_BACK, ACTION_GIVE_BACK,
    ACTION_GIVE_BACK,
};

/* What a victim leaves behind in shared memory. */
typedef struct diary {
    killer killer;
    action actions[MOST_ACTIONS];
    volatile size_t begun, acknowledged;
    char message[MESSAGE_BYTES];
} diary;

typedef struct tally {
    int64_t kills, by_timer, shared, applied, staged, punched;
} tally;

typedef struct campaign {
    diary *diary;
    rng random;
    script *writer;
    world now, midway, next;
    kvk_store *survivor;
    size_t turn;
    int64_t kills, outside, acknowledged;
    tally kinds[ACTION_KINDS];
} campaign;

static void act(campaign *run, actor *self, action taken, bool armed)
{
    diary *notes = run->diary;
    notes->actions[notes->begun] = taken;
    notes->begun++;
    uint32_t refusals = action_apply(&run->now, &taken);
    killer_aim(&notes->killer, taken.kind, armed && !refusals);
    if (action_run(self, &taken, refusals) != KVK_OK)
        end_child(true, notes->message);
    notes->acknowledged++;
}

/* A few random actions, and then the target's kind until one is fatal. */
static _Noreturn void be_victim(campaign *run, action_kind target)
{
    actor self = {.durability = (kvk_durability)rng_between(&run->random, 0, KVK_NO_SYNC),
                  .watch = killer_watch};
    action first = {.kind = run->now.has_store ? ACTION_OPEN : ACTION_CREATE};
    act(run, &self, first, first.kind == target);
    if (target == ACTION_CREATE)
        end_child(false, run->diary->message);
    for (int64_t count = rng_between(&run->random, 0, 4); count > 0; count--)
        act(run, &self, action_at_random(run->writer, &run->now), false);
    while (run->diary->begun + 1 < MOST_ACTIONS) {
        /* Otherwise only the first would find pages to give back. */
        if (target == ACTION_GIVE_BACK)
            act(run, &self, action_of_kind(run->writer, &run->now, ACTION_APPEND), false);
        action next = action_of_kind(run->writer, &run->now, target);
        act(run, &self, next, next.kind == target);
    }
    end_child(false, run->diary->message);
}

/* Returns whether it was killed. */
static bool run_victim(campaign *run, action_kind target)
{
    diary *notes = run->diary;
    notes->begun = notes->acknowledged = 0;
    notes->killer.inside = false;
    run->writer->random.state = rng_next(&run->random);
    pid_t victim = start_child();
    if (victim == 0)
        be_victim(run, target);
    int status = wait_for(victim);
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    assert_that(killed || status == 0, "the writer ended with %#x: %s", status, notes->message);
    for (size_t i = 0; i < notes->begun; i++)
        for (size_t e = 0; e < notes->actions[i].step.count; e++)
            run->writer->salt = notes->actions[i].step.edits[e].salt;
    for (size_t i = 0; i < notes->acknowledged; i++)
        action_apply(&run->now, &notes->actions[i]);
    run->acknowledged += (int64_t)notes->acknowledged;
    return killed;
}

static void count_kill(campaign *run, action_kind kind, recovered found)
{
    tally *sum = &run->kinds[kind];
    run->kills++;
    sum->kills++;
    sum->by_timer += run->diary->killer.used == BY_TIMER;
    sum->shared += run->survivor != NULL;
    sum->applied += found.world > 0;
    sum->staged += found.had_stage;
    sum->punched += run->diary->killer.punched;
}

static void trial(campaign *run, action_kind target)
{
    bool killed = run_victim(run, target);
    const diary *notes = run->diary;
    const action *last = &notes->actions[notes->begun - 1];
    recovery after = {SITE, run->survivor, {&run->now}, .allowed_count = 1};
    if (notes->begun > notes->acknowledged) {
        run->next = run->midway = run->now;
        if (action_apply_first_part(&run->midway, last))
            after.allowed[after.allowed_count++] = &run->midway;
        action_apply(&run->next, last);
        after.allowed[after.allowed_count++] = &run->next;
    }
    after.last = last;
    after.acknowledged = notes->begun == notes->acknowledged;
    /* An open store is not always left to its survivor. */
    if (rng_percent(&run->random, 30))
        after.survivor = NULL;

    recovered found;
    kvk_status status = recover(&after, &found);
    assert_that(status == KVK_OK, "after a kill in %s%s: %s", action_name(last->kind),
                run->survivor ? ", with the store open elsewhere" : "", kvk_error());
    if (found.world > 0)
        run->now = *after.allowed[found.world];
    run->now.has_store = true;
    if (killed && notes->killer.inside)
        count_kill(run, last->kind, found);
    else
        run->outside += killed;
}

static void close_or_open_survivor(campaign *run)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = KVK_NO_SYNC;
    kvk_store *open = run->survivor;
    run->survivor = NULL;
    run->now.open_elsewhere = !open;
    if (open)
        kvk_close(open);
    else
        assert_ok(kvk_open(SITE "/" STORE_NAME, &options, &run->survivor));
}

static void wear_out_store(campaign *run, int64_t seed)
{
    set_context("KVKEEP_TEST_SEED=%" PRId64, seed);
    run->random.state = mix((uint64_t)seed, 1);
    run->diary->killer.random.state = mix((uint64_t)seed, 2);
    run->writer = workload_new((uint64_t)seed);
    for (int attempt = 0; attempt < 3; attempt++) {
        assert_that(!exists(SITE) || remove_tree(SITE), "cannot remove the last store");
        assert_equal(mkdir(SITE, 0700), 0);
        memset(&run->now, 0, sizeof run->now);
        trial(run, ACTION_CREATE);
    }
    for (int round = 0; round < KILLS_PER_STORE; round++) {
        action_kind target = targets[run->turn++ % COUNT(targets)];
        /* A compaction needs the store to itself. */
        if (target == ACTION_COMPACT ? run->survivor != NULL : rng_percent(&run->random, 35))
            close_or_open_survivor(run);
        trial(run, target);
    }
    /* These come last, because a large store makes every check slow. */
    trial(run, seed % 2 ? ACTION_LARGE : ACTION_BOUNDED);
    if (seed % 2 == 0)
        trial(run, ACTION_MAKE_ROOM);
    if (run->survivor)
        close_or_open_survivor(run);
    free(run->writer);
}

static bool hit_everything(const campaign *run)
{
    bool hit = run->kinds[ACTION_CREATE].kills && run->kinds[ACTION_LARGE].staged &&
               run->kinds[ACTION_STAGED].staged && run->kinds[ACTION_IMPORT].staged &&
               run->kinds[ACTION_BOUNDED].kills && run->kinds[ACTION_MAKE_ROOM].kills &&
               run->kinds[ACTION_GIVE_BACK].punched;
    for (size_t i = 0; i < COUNT(targets); i++)
        hit = hit && run->kinds[targets[i]].kills &&
              (run->kinds[targets[i]].shared || targets[i] == ACTION_COMPACT);
    return hit;
}

static void print_counts(const campaign *run)
{
    printf("%-14s %7s %9s %15s %13s %11s %13s\n", "killed inside", "kills", "by timer",
           "open elsewhere", "change stood", "stage left", "after a hole");
    for (action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        const tally *sum = &run->kinds[kind];
        if (sum->kills)
            printf("%-14s %7" PRId64 " %9" PRId64 " %15" PRId64 " %13" PRId64 " %11" PRId64
                   " %13" PRId64 "\n",
                   action_name(kind), sum->kills, sum->by_timer, sum->shared, sum->applied,
                   sum->staged, sum->punched);
    }
    printf("%" PRId64 " kills inside the library and %" PRId64 " outside, after %" PRId64
           " acknowledged actions\n",
           run->kills, run->outside, run->acknowledged);
    fflush(stdout);
}

START_TEST(a_kill_loses_nothing_and_half_applies_nothing)
{
    int64_t wanted = setting("KVKEEP_TEST_KILLS", DEFAULT_KILLS);
    int64_t first = setting("KVKEEP_TEST_SEED", 1);
    campaign *run = allocate(sizeof *run);
    run->diary = share(sizeof *run->diary);
    /* Where kills land is chance, so it goes on until they have landed everywhere. */
    for (int64_t stores = 0; run->kills < wanted || !hit_everything(run); stores++) {
        assert_that(stores < 200 + wanted / 4, "the kills keep missing some operation");
        wear_out_store(run, first + stores);
    }
    print_counts(run);
    free(run);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("kills");
    tcase_add_test(add_trial_case(suite, "kills", setting("KVKEEP_TEST_KILLS", DEFAULT_KILLS)),
                   a_kill_loses_nothing_and_half_applies_nothing);
    return suite;
}
