/* Logs the system calls of a store's whole life, and checks what a power cut could leave of them.
 * KVKEEP_TEST_IMAGES is the number of images for the two safe modes together, and the control gets
 * a fifth as many more. KVKEEP_TEST_SEED is the first store's seed. */
#include "disk.h"
#include "recovery.h"
#include "trials.h"

#include "support/expect.h"
#include "support/files.h"

#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define IMAGE "image"

enum {
    DEFAULT_IMAGES = 400,
    ACTIONS_PER_STORE = 20
};

/* Chance alone would leave these out of a short run. */
static const action_kind rare[] = {ACTION_IMPORT, ACTION_KEEP,    ACTION_SAVE,   ACTION_SQUEEZE,
                                   ACTION_FORK,   ACTION_COMPACT, ACTION_BACKUP, ACTION_GC};

/* What the process that checks an image leaves in shared memory. */
typedef struct verdict {
    recovered found;
    kvk_status status;
    char message[MESSAGE_BYTES];
} verdict;

typedef struct campaign {
    actor actor;
    rng random;
    disk *drive;
    verdict *verdict;
    world before, midway, after;
    world previous;      /* what was there before the last commit */
    bool commit_pending; /* that commit may not be on the disk */
    bool has_midway;
    bool cuts_at_each_sync;
    bool hole_pending; /* a hole has been made since the last sync */
    int64_t images, failed, destroyed, lost_last, staged, punched, kinds[ACTION_KINDS];
} campaign;

/* A destroyed store may crash its reader, or send it round in circles. */
static void expect_the_worst(void)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT};
    for (size_t i = 0; i < COUNT(signals); i++)
        signal(signals[i], SIG_DFL);
    setrlimit(RLIMIT_CPU, &(struct rlimit){5, 5});
    assert_that(freopen("/dev/null", "w", stderr), "cannot silence LMDB's assertions");
}

static bool image_recovers(campaign *run, const recovery *after, bool may_fail)
{
    static const int percents[] = {0, 10, 50, 50, 90, 99, 100};
    int percent = percents[rng_between(&run->random, 0, COUNT(percents) - 1)];
    disk_image(run->drive, IMAGE, &run->random, percent);
    *run->verdict = (verdict){.status = KVK_DAMAGED, .message = "its reader crashed"};
    pid_t checker = start_child();
    if (checker == 0) {
        if (may_fail)
            expect_the_worst();
        run->verdict->status = recover(after, &run->verdict->found);
        end_child(run->verdict->status != KVK_OK, run->verdict->message);
    }
    bool recovers = wait_for(checker) == 0;
    assert_that(remove_tree(IMAGE), "cannot remove the image");
    return recovers;
}

static void cut_power(campaign *run, const action *taken, bool acknowledged)
{
    bool unsynced = run->actor.durability == KVK_NO_SYNC;
    recovery after = {.site = IMAGE, .last = taken, .acknowledged = acknowledged};
    if (run->commit_pending)
        after.allowed[after.allowed_count++] = &run->previous;
    if (!acknowledged)
        after.allowed[after.allowed_count++] = &run->before;
    if (!acknowledged && run->has_midway)
        after.allowed[after.allowed_count++] = &run->midway;
    after.allowed[after.allowed_count++] = &run->after;

    bool may_fail =
        unsynced && (run->commit_pending || (!acknowledged && taken->kind != ACTION_GIVE_BACK));
    bool recovers = image_recovers(run, &after, may_fail);
    assert_that(recovers || may_fail, "after a power cut %s %s: %s", acknowledged ? "after" : "in",
                action_name(taken->kind), run->verdict->message);
    run->images++;
    run->punched += run->hole_pending;
    run->kinds[taken->kind]++;
    run->failed += !recovers;
    run->destroyed += run->verdict->status == KVK_DAMAGED;
    run->staged += run->verdict->found.had_stage;
}

static void note_commits(campaign *run, const action *taken, const event *events, size_t count)
{
    bool wrote = false;
    for (size_t i = 0; i < count; i++)
        wrote |= events[i].kind == EVENT_WRITE && !events[i].is_hole;
    if (taken->kind == ACTION_EXPORT) {
        run->previous.exported = run->after.exported;
    } else if (taken->kind == ACTION_CREATE) {
        run->previous = run->before;
        run->commit_pending = run->actor.durability == KVK_NO_SYNC;
    } else if (taken->kind == ACTION_SYNC) {
        run->commit_pending = false;
    } else if (taken->kind == ACTION_COMPACT || taken->kind == ACTION_GIVE_BACK) {
        run->commit_pending = run->commit_pending && run->actor.durability == KVK_NO_SYNC;
    } else if (wrote && taken->kind != ACTION_BACKUP) {
        run->previous = run->before;
        run->commit_pending = run->actor.durability != KVK_DURABLE;
    }
}

static void play(campaign *run, action taken, int64_t cuts)
{
    run->before = run->midway = run->after;
    run->has_midway = action_apply_first_part(&run->midway, &taken);
    uint32_t refusals = action_apply(&run->after, &taken);
    size_t count = 0;
    journal_resume();
    kvk_status status = action_run(&run->actor, &taken, refusals);
    event *events = journal_pause(&count);
    assert_ok(status);

    /* A sync settles everything before it, so the moment just before one is the hardest. */
    for (size_t i = 0; i < count; i++) {
        bool syncs = events[i].kind == EVENT_SYNC || events[i].kind == EVENT_SYNC_WRITE;
        bool always = run->cuts_at_each_sync || run->hole_pending;
        if (rng_between(&run->random, 1, (int64_t)count) <= cuts ||
            (syncs && (always || rng_percent(&run->random, 25))))
            cut_power(run, &taken, false);
        run->hole_pending = events[i].is_hole || (run->hole_pending && !syncs);
        disk_take(run->drive, &events[i]);
    }
    note_commits(run, &taken, events, count);
    if (count > 0 || taken.kind == ACTION_SYNC) {
        cut_power(run, &taken, true);
        run->lost_last += run->commit_pending && run->verdict->found.world == 0;
    }
    free(events);
}

/* It may take a few other actions to make this one possible. */
static void play_kind(campaign *run, script *writer, action_kind kind)
{
    for (int attempt = 0; attempt < 5; attempt++) {
        action next = action_of_kind(writer, &run->after, kind);
        bool rewrites = next.kind == ACTION_COMPACT || next.kind == ACTION_BACKUP;
        play(run, next, next.kind != kind ? 0 : 2 + 3 * rewrites);
        if (next.kind == kind)
            return;
    }
}

/* LMDB writes to its lock file through a map, and needs none of it after a reboot. */
static int compare_with_image(const char *path, const struct stat *status, int kind)
{
    char twin[PATH_MAX];
    snprintf(twin, sizeof twin, IMAGE "%s", path + strlen(SITE));
    assert_that(exists(twin), "the journal missed %s", path);
    if (kind == FTW_D)
        assert_equal(entry_count(twin), entry_count(path));
    else
        assert_equal(file_size(twin), status->st_size);
    if (kind == FTW_D || strstr(path, "lock.mdb"))
        return 0;
    size_t size = 0;
    void *real = read_file(path, &size);
    void *replayed = read_file(twin, &size);
    assert_bytes(replayed, real, size);
    free(replayed);
    free(real);
    return 0;
}

static void assert_journal_complete(campaign *run)
{
    disk_image(run->drive, IMAGE, &run->random, 100);
    assert_equal(ftw(SITE, compare_with_image, 8), 0);
    assert_that(remove_tree(IMAGE), "cannot remove the image");
}

static script *begin_store(campaign *run, int64_t seed)
{
    set_context("KVKEEP_TEST_SEED=%" PRId64, seed);
    run->random.state = mix((uint64_t)seed, 1);
    run->drive = disk_new();
    run->commit_pending = false;
    memset(&run->after, 0, sizeof run->after);
    assert_equal(mkdir(SITE, 0700), 0);
    journal_begin(SITE);
    play(run, (action){.kind = ACTION_CREATE}, 8);
    return workload_new((uint64_t)seed);
}

static void end_store(campaign *run, script *writer)
{
    kvk_close(run->actor.store);
    run->actor.store = NULL;
    assert_journal_complete(run);
    assert_that(remove_tree(SITE), "cannot remove the store");
    disk_free(run->drive);
    free(writer);
}

static void wear_out_store(campaign *run, int64_t seed)
{
    script *writer = begin_store(run, seed);
    for (int i = 0; i < ACTIONS_PER_STORE; i++) {
        play(run, action_at_random(writer, &run->after), 1);
        if (i % 4 == 3)
            play(run, (action){.kind = ACTION_GIVE_BACK}, 4);
    }
    for (size_t i = 0; i < COUNT(rare); i++)
        play_kind(run, writer, rare[i]);
    /* These come last, because a large store makes every image slow. */
    if (seed % 3 == 1)
        play(run, action_of_kind(writer, &run->after, ACTION_LARGE), 2);
    for (int64_t i = 0; seed % 3 == 2 && i < 2; i++)
        play(run, action_of_kind(writer, &run->after, ACTION_BOUNDED), 2 * i);
    if (seed % 3 == 2)
        play_kind(run, writer, ACTION_MAKE_ROOM);
    end_store(run, writer);
}

/* The caller frees the result. */
static campaign *run_campaign(const char *name, kvk_durability durability, int64_t share_of_images)
{
    int64_t wanted = setting("KVKEEP_TEST_IMAGES", DEFAULT_IMAGES) / share_of_images;
    int64_t seed = setting("KVKEEP_TEST_SEED", 1);
    campaign *run = allocate(sizeof *run);
    run->actor.durability = durability;
    run->verdict = share(sizeof *run->verdict);
    do
        wear_out_store(run, seed++);
    while (run->images < wanted);

    printf("%s: %" PRId64 " images, %" PRId64 " failed (%" PRId64 " destroyed), %" PRId64
           " with a stage left, %" PRId64 " with unsynced holes; cut at",
           name, run->images, run->failed, run->destroyed, run->staged, run->punched);
    for (action_kind kind = 0; kind < ACTION_KINDS; kind++)
        printf("%s %s %" PRId64, kind ? "," : "", action_name(kind), run->kinds[kind]);
    printf("\n");
    fflush(stdout);
    return run;
}

START_TEST(durable_loses_no_acknowledged_change)
{
    free(run_campaign("durable", KVK_DURABLE, 2));
}
END_TEST

/* Its transactions leave their meta pages unsynced. The third append reuses the first's pages. */
START_TEST(durable_large_append_is_whole_or_absent_at_each_of_its_syncs)
{
    campaign *run = allocate(sizeof *run);
    run->verdict = share(sizeof *run->verdict);
    script *writer = begin_store(run, setting("KVKEEP_TEST_SEED", 1));
    action large = action_of_kind(writer, &run->after, ACTION_LARGE);
    play(run, large, 0);
    large.step.edits[0].salt++;
    play(run, large, 0);

    run->cuts_at_each_sync = true;
    run->images = run->staged = 0;
    large.step.edits[0].salt++;
    large.step.edits[0].tokens += large.step.edits[0].tokens / 2;
    play(run, large, 2);
    ck_assert_int_ge(run->images, 8);
    ck_assert_int_ge(run->staged, 3);
    end_store(run, writer);
    free(run);
}
END_TEST

/* A hole in what the latest commit freed destroys the commit before it. */
START_TEST(holes_never_reach_the_disk_before_the_commit_that_freed_their_pages)
{
    campaign *run = allocate(sizeof *run);
    run->verdict = share(sizeof *run->verdict);
    run->actor.durability = _i % 2 ? KVK_RELAXED : KVK_DURABLE;
    script *writer = begin_store(run, setting("KVKEEP_TEST_SEED", 1));
    for (int round = 0; round < 6; round++) {
        if (_i < 2)
            play(run, action_of_kind(writer, &run->after, ACTION_APPEND), 0);
        play(run, action_of_kind(writer, &run->after, _i < 2 ? ACTION_GIVE_BACK : ACTION_BOUNDED),
             _i < 2 || round % 2 ? 6 : 0);
    }
    ck_assert_int_ge(run->punched, 3);
    end_store(run, writer);
    free(run);
}
END_TEST

START_TEST(an_append_that_makes_room_first_is_whole_or_absent)
{
    campaign *run = allocate(sizeof *run);
    run->verdict = share(sizeof *run->verdict);
    run->actor.durability = _i ? KVK_RELAXED : KVK_DURABLE;
    script *writer = begin_store(run, setting("KVKEEP_TEST_SEED", 1));
    run->cuts_at_each_sync = true;
    for (int round = 0; round < 3; round++)
        play_kind(run, writer, ACTION_MAKE_ROOM);
    ck_assert_int_ge(run->kinds[ACTION_MAKE_ROOM], 12);
    end_store(run, writer);
    free(run);
}
END_TEST

START_TEST(relaxed_loses_at_most_the_last_commit)
{
    campaign *run = run_campaign("relaxed", KVK_RELAXED, 2);
    printf("relaxed: %" PRId64 " images lacked the change that had just been acknowledged\n",
           run->lost_last);
    fflush(stdout);
    assert_that(run->lost_last > 0, "the simulation never dropped an unsynced commit");
    free(run);
}
END_TEST

/* The control: a simulation that this mode passes is not simulating. */
START_TEST(no_sync_fails_except_just_after_a_sync)
{
    campaign *run = run_campaign("none", KVK_NO_SYNC, 5);
    assert_that(run->destroyed > 0, "the simulation is too gentle");
    free(run);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("power");
    TCase *tests = add_trial_case(suite, "cuts", setting("KVKEEP_TEST_IMAGES", DEFAULT_IMAGES));
    tcase_add_test(tests, durable_loses_no_acknowledged_change);
    tcase_add_test(tests, durable_large_append_is_whole_or_absent_at_each_of_its_syncs);
    tcase_add_loop_test(tests, holes_never_reach_the_disk_before_the_commit_that_freed_their_pages,
                        0, 4);
    tcase_add_loop_test(tests, an_append_that_makes_room_first_is_whole_or_absent, 0, 2);
    tcase_add_test(tests, relaxed_loses_at_most_the_last_commit);
    tcase_add_test(tests, no_sync_fails_except_just_after_a_sync);
    return suite;
}
