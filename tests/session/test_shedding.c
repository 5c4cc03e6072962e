/* Taking the rows that nothing holds out of the records. */
#include "session/flips.h"
#include "session/records.h"
#include "session/talk.h"
#include "session/write/plan.h"
#include "storage/blocks/shed.h"
#include "storage/index/trie_keys.h"
#include "support/model_store.h"
#include "support/script.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SHARED = 3,
    SECRET = 100, /* a position that only the private session has */
    SALT = 7
};

static void shed(void)
{
    uint64_t sessions = fingerprint_sessions(store);
    assert_ok(shed_unheld_rows(store));
    assert_equal(unheld_rows(store), 0);
    assert_equal(fingerprint_sessions(store), sessions);
}

/* How many of a position's row, ids, coordinates, span and words in the index are stored. */
static int traces(const talk *of, const kvk_span *span)
{
    const kvk_layer *layer = of->prompt.layout->layers;
    const int32_t coords[] = {pattern_coord(SALT, SECRET, 0), pattern_coord(SALT, SECRET, 1)};
    key words = key_words(0, (const uint32_t *)of->ids + SECRET, 2);
    uint8_t row[16];
    pattern_row(SALT, layer, 0, SECRET, row);
    return records_have(store, row, sizeof row) +
           records_have(store, of->ids + SECRET, 2 * sizeof *of->ids) +
           records_have(store, coords, sizeof coords) +
           records_have(store, span->digest, sizeof span->digest) +
           records_have(store, words.bytes + KEY_ID_END, words.size - KEY_ID_END);
}

enum {
    DELETED,
    EVICTED,
    REWOUND,
    TRIMMED,
    FATES
};

static void meet_fate(int fate)
{
    kvk_gc_options everything = kvk_gc_options_init();
    everything.max_bytes = 0;
    if (fate == DELETED)
        assert_ok(kvk_delete(store, (const char *[]){"private"}, 1));
    else if (fate == EVICTED)
        assert_ok(kvk_gc(store, &everything, NULL));
    else if (fate == REWOUND)
        assert_ok(kvk_rewind(store, "private", SECRET - 10, NULL));
    else
        assert_ok(kvk_trim(store, "private", 10, 5, NULL));
}

START_TEST(three_shared_tokens_keep_nothing_else)
{
    kvk_layout layout = plain_layout;
    layout.coords = 2;
    kvk_span span = pattern_span(SALT, SECRET + 10, SECRET + 20);
    talk *secret = talk_part(talk_new("private", &layout, 300), SHARED, SALT);
    secret->prompt.spans = &span;
    secret->prompt.span_count = 1;
    talk_save(secret, 300, 0);
    talk *other = talk_part(talk_new("other", &layout, 5), SHARED, SALT + 1);
    assert_equal(talk_resume(other), SHARED);
    talk_save(other, 5, KVK_PIN);
    if (_i >= FATES)
        forget_format_2(store);
    assert_equal(traces(secret, &span), 5);

    meet_fate(_i % FATES);
    shed();
    assert_equal(traces(secret, &span), 0);
    assert_talk("other", other);
}
END_TEST

START_TEST(a_session_goes_on_after_its_open_record_was_cut)
{
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 10; i++)
            grow_under("chat", &sliding_layout, 1, 8, 1);
        ck_assert_int_gt(unheld_rows(store), 0);
        shed();
        assert_intact("chat");
    }
}
END_TEST

START_TEST(a_snapshot_and_a_base_outlast_it)
{
    talk *of = talk_new("chat", &plain_layout, 300);
    talk_save(of, 300, 0);
    kvk_snapshot *before = begin_snapshot(store);
    assert_ok(kvk_rewind(store, "chat", 10, NULL));
    assert_equal(talk_resume(of), 10);
    shed();
    talk_save(talk_part(of, 10, SALT), 300, 0);
    assert_talk("chat", of);
    assert_ok(compare_content(find_session(before, "chat"), NULL, 0));
    kvk_snapshot_end(before);
}
END_TEST

START_TEST(a_damaged_layer_stays_damaged_and_the_others_sound)
{
    uint8_t row[16];
    grow("chat", &plain_layout, 20);
    assert_ok(kvk_rewind(store, "chat", 10, NULL));
    pattern_row(0, &plain_layout.layers[1], 0, 5, row);
    assert_that(flip_in_bytes(store, row, sizeof row), "the row is not stored");
    assert_ok(shed_unheld_rows(store));
    assert_equal(unheld_rows(store), 0);
    assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, "layer 1 at positions 0-9");
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(compare_views(find_session(snapshot, "chat"), plain_layout.layers, NULL));
    kvk_snapshot_end(snapshot);
    assert_ok(kvk_repair(store, NULL));
}
END_TEST

START_TEST(rows_that_a_damaged_session_may_hold_stay)
{
    const char *label = "the only label";
    kvk_update update = next_tokens("long", &plain_layout, 100);
    update.flags = KVK_CHECKPOINT;
    update.checkpoint_label = label;
    apply(&update);
    assert_ok(kvk_fork(store, "long", "short", SHARED, NULL, NULL));
    grow("apart", &plain_layout, 100);
    assert_ok(kvk_rewind(store, "apart", 1, NULL));
    assert_that(flip_in_bytes(store, label, strlen(label)), "the label is not stored");

    assert_fails(shed_unheld_rows(store), KVK_DAMAGED, "still stored", "repair");
    assert_ok(kvk_repair(store, NULL));
    assert_equal(describe(store, "long").position, 100);
    assert_intact("long");
    assert_equal(unheld_rows(store), 0);
}
END_TEST

static kvk_status protect_records(txn *in, void *protection)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    key data = key_empty(TABLE_DATA);
    scan at;
    for (assert_ok(scan_begin(in, &at, &data)); at.value.data; assert_ok(scan_next(in, &at)))
        if (at.value.size > page) {
            const uint8_t *first = at.value.data - (uintptr_t)at.value.data % page;
            assert_equal(mprotect((void *)first, at.value.size, *(int *)protection), 0);
        }
    return KVK_OK;
}

START_TEST(records_that_need_nothing_are_neither_read_nor_written)
{
    shape deep = {0};
    const kvk_layout *layout = shape_add_attention(&deep, 4, KVK_F16, 8, 128);
    grow("whole", layout, 1200);
    grow("trimmed", layout, 300);
    assert_ok(kvk_fork(store, "whole", "part", 101, NULL, NULL));
    assert_ok(kvk_trim(store, "trimmed", 101, 3, NULL));
    shed();
    uint64_t written = bytes_written(store);
    assert_ok(txn_read(store, protect_records, &(int){PROT_NONE}));
    assert_ok(shed_unheld_rows(store));
    assert_ok(txn_read(store, protect_records, &(int){PROT_READ}));
    assert_equal(bytes_written(store), written);
}
END_TEST

typedef struct shedder {
    kvk_store *handle;
    pthread_t thread;
    atomic_bool stop, waits;
    kvk_status status;
} shedder;

static void *keep_shedding(void *context)
{
    shedder *self = context;
    do
        self->status = shed_unheld_rows(self->handle);
    while (!self->stop && self->status == KVK_OK);
    return NULL;
}

static void shedder_join(shedder *self)
{
    self->stop = true;
    assert_equal(pthread_join(self->thread, NULL), 0);
    assert_ok(self->status);
}

static bool note_waiting(void *context, const char *message, int64_t waited_ms)
{
    (void)message;
    (void)waited_ms;
    atomic_store(&((shedder *)context)->waits, true);
    return true;
}

/* Once the shedder waits for this transaction, it has looked at what is held. */
static kvk_status append_after_the_look(txn *in, void *context)
{
    shedder *beside = context;
    kvk_update update = next_tokens("chat", &plain_layout, 200);
    update_plan plan;
    arena memory = {0};
    assert_equal(pthread_create(&beside->thread, NULL, keep_shedding, beside), 0);
    while (!beside->waits)
        usleep(1000);
    assert_ok(plan_make(in, &update, (operation){.start = start_named}, &memory, &plan));
    assert_ok(plan_apply(in, &plan));
    arena_free(&memory);
    return KVK_OK;
}

START_TEST(rows_that_are_appended_meanwhile_stay)
{
    grow("chat", &plain_layout, 100);
    assert_ok(kvk_trim(store, "chat", 10, 2, NULL));
    shedder beside = {.stop = true};
    kvk_open_options options = kvk_open_options_init();
    options.waiting = (kvk_waiting){note_waiting, &beside};
    assert_ok(kvk_open(STORE_PATH, &options, &beside.handle));
    assert_ok(txn_write(store, append_after_the_look, &beside));
    shedder_join(&beside);
    kvk_close(beside.handle);
    assert_equal(unheld_rows(store), 0);
    assert_holds(store, "chat", 0, "0-1 90-299");
    assert_intact("chat");
}
END_TEST

static void assert_as_modelled(const model *expected)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(compare_store(expected, snapshot));
    kvk_snapshot_end(snapshot);
    assert_sound(store);
}

/* With an odd seed, another thread sheds all the while. */
START_TEST(random_steps_never_miss_a_row_that_was_shed)
{
    int64_t seed = setting("KVKEEP_TEST_SEED", 1) + _i;
    script *writer = script_new((uint64_t)seed, 2 * MIB);
    model *expected = allocate(sizeof *expected);
    shedder beside = {store, .stop = seed % 2 == 0};
    assert_equal(pthread_create(&beside.thread, NULL, keep_shedding, &beside), 0);
    for (int64_t round = 0; round < setting("KVKEEP_TEST_ROUNDS", 150); round++) {
        set_context("KVKEEP_TEST_SEED=%" PRId64 ", round %" PRId64, seed, round);
        kvk_change changes[STEP_EDITS];
        step taken = script_next(writer, expected);
        bool refused = model_apply(expected, &taken).refusals != 0;
        assert_equal(step_run(store, &taken, changes) != KVK_OK, refused);
        if (round % 5 == 0) {
            assert_ok(shed_unheld_rows(store));
            assert_equal(unheld_rows(store), 0);
        }
        if (round % 25 == 0)
            assert_as_modelled(expected);
    }
    shedder_join(&beside);
    assert_as_modelled(expected);
    free(expected);
    free(writer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shedding");
    TCase *tests = add_store_case(suite, "shedding");
    tcase_add_loop_test(tests, three_shared_tokens_keep_nothing_else, 0, 2 * FATES);
    tcase_add_test(tests, a_session_goes_on_after_its_open_record_was_cut);
    tcase_add_test(tests, a_snapshot_and_a_base_outlast_it);
    tcase_add_test(tests, a_damaged_layer_stays_damaged_and_the_others_sound);
    tcase_add_test(tests, rows_that_a_damaged_session_may_hold_stay);
    tcase_add_test(tests, records_that_need_nothing_are_neither_read_nor_written);
    tcase_add_test(tests, rows_that_are_appended_meanwhile_stay);
    tcase_add_loop_test(tests, random_steps_never_miss_a_row_that_was_shed, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 4));
    return suite;
}
