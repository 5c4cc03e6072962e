#include "transfer.h"

#include <stdio.h>
#include <stdlib.h>

/* A full layer, a sliding one, one with state, and another sliding one. */
static const kvk_layout *mixed_layout(void)
{
    static shape built;
    if (built.layout.layer_count == 0) {
        shape_add_attention(&built, 2, KVK_F16, 2, 4);
        shape_slide(&built, 6, 2);
        shape_add_layer(&built, 5);
        shape_add_state(&built, KVK_F32, 2, 3);
        shape_add_state(&built, KVK_Q8_0, 1, 32);
        shape_add_layer(&built, 8);
        shape_add_tensor(&built, KVK_Q4_0, 3, 32);
        shape_slide(&built, 3, 0);
    }
    return &built.layout;
}

/* The tokens up to `end`, and the state there if the layout has any. */
static kvk_update up_to(const char *name, const kvk_layout *layout, int64_t end)
{
    int64_t first = has_session(store, name) ? describe(store, name).position : 0;
    return planned((batch_plan){name, layout, first, end - first,
                                .state_position = count_states(layout) > 0 ? end : 0})
        ->update;
}

static void advance(const char *name, int64_t end)
{
    kvk_update update = up_to(name, mixed_layout(), end);
    apply(&update);
}

static void mark_in(const char *name, const kvk_layout *layout, int64_t end, const char *label)
{
    kvk_update update = up_to(name, layout, end);
    update.flags = KVK_CHECKPOINT;
    update.checkpoint_label = label;
    apply(&update);
}

static void mark(const char *name, int64_t end, const char *label)
{
    mark_in(name, mixed_layout(), end, label);
}

static void set_limit(const char *name, int64_t limit)
{
    kvk_update update = kvk_update_init(name);
    update.max_checkpoints = limit;
    apply(&update);
}

static void add_without_state(const char *name, int64_t tokens)
{
    apply(&planned(
               (batch_plan){name, mixed_layout(), describe(store, name).position, .tokens = tokens})
               ->update);
}

/* `expected` is like "10:system 20". Each checkpoint must hold the pattern. */
static void assert_checkpoints(const char *name, const char *expected)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, name), *earlier = NULL;
    const kvk_checkpoint *listed = NULL;
    size_t count = 0;
    char text[512] = "";
    assert_ok(kvk_read_checkpoints(session, &listed, &count));
    for (size_t i = 0; i < count; i++) {
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%lld%s%s", i ? " " : "",
                 (long long)listed[i].position, listed[i].label[0] ? ":" : "", listed[i].label);
        assert_ok(kvk_find_at(session, listed[i].position, &earlier));
        assert_ok(compare_content(earlier, NULL, 0));
    }
    kvk_snapshot_end(snapshot);
    assert_that(strcmp(text, expected) == 0, "it has \"%s\", not \"%s\"", text, expected);
}

/* Imports "chat" into "copy"; doing so again must change nothing. */
static void transfer(kvk_status (*import)(const char *, const char *))
{
    assert_ok(export_to("chat", "file"));
    assert_ok(import("copy", "file"));
    assert_intact("copy");
    remember_store();
    assert_ok(import("copy", "file"));
    assert_store_unchanged();
}

static int64_t epoch_of(const char *name)
{
    return describe(store, name).epoch;
}

START_TEST(checkpoints_survive_and_can_be_rewound_to)
{
    const kvk_layout *layouts[] = {&plain_layout, &sliding_layout, &hybrid_layout, mixed_layout()};
    mark_in("chat", layouts[_i], 1, NULL);
    mark_in("chat", layouts[_i], 9, "\xe2\x98\x83 \"system\"");
    mark_in("chat", layouts[_i], 100, NULL);
    mark_in("chat", layouts[_i], 120, "end");
    set_limit("chat", 5);
    transfer(import_as);
    assert_described_alike("copy", "chat");
    assert_checkpoints("copy", "1 9:\xe2\x98\x83 \"system\" 100 120:end");

    assert_ok(export_to("copy", "again"));
    size_t size = 0, again_size = 0;
    void *first = read_file("file", &size), *again = read_file("again", &again_size);
    assert_equal(again_size, size);
    assert_bytes(again, first, size);
    free(first);
    free(again);

    assert_ok(kvk_rewind(store, "copy", 9, NULL));
    assert_intact("copy");
}
END_TEST

START_TEST(checkpoints_of_a_trimmed_session_hold_what_is_kept)
{
    mark("chat", 1, NULL);
    mark("chat", 10, NULL);
    mark("chat", 20, NULL);
    advance("chat", 30);
    assert_ok(kvk_trim(store, "chat", 12, 1, NULL));
    transfer(import_as);
    assert_described_alike("copy", "chat");
    assert_checkpoints("copy", "1 20");
    assert_ok(kvk_rewind(store, "copy", 20, NULL));
    assert_holds(store, "copy", 1, "0 18-19");
}
END_TEST

START_TEST(extending_adds_checkpoints_and_keeps_the_sessions_own)
{
    mark("chat", 10, "old");
    mark("chat", 20, "named");
    mark("chat", 25, "theirs");
    mark("chat", 40, NULL);
    advance("chat", 50);
    mark("copy", 15, NULL);
    mark("copy", 20, NULL);
    mark("copy", 25, "ours");
    advance("copy", 30);
    int64_t epoch = epoch_of("copy");
    transfer(import_as);
    assert_checkpoints("copy", "10:old 15 20:named 25:ours 40");
    assert_equal(epoch_of("copy"), epoch);
}
END_TEST

START_TEST(checkpoint_that_lacks_rows_of_the_sessions_window_is_left_out)
{
    mark("chat", 20, NULL);
    mark("chat", 30, NULL);
    advance("chat", 40);
    assert_ok(kvk_trim(store, "chat", 22, 2, NULL));
    advance("copy", 35);
    transfer(import_as);
    assert_checkpoints("copy", "30");
}
END_TEST

START_TEST(checkpoint_among_tokens_that_the_session_evicted_is_left_out)
{
    mark("chat", 10, NULL);
    mark("chat", 28, NULL);
    advance("chat", 40);
    advance("copy", 30);
    assert_ok(kvk_trim(store, "copy", 4, 0, NULL));
    transfer(import_as);
    assert_checkpoints("copy", "28");
}
END_TEST

START_TEST(thinned_checkpoints_do_not_come_back)
{
    for (int64_t end = 10; end <= 80; end += 10)
        mark("chat", end, NULL);
    mark("copy", 5, NULL);
    advance("copy", 35);
    set_limit("copy", 2);
    transfer(import_as);
    assert_checkpoints("copy", "5 80");
    assert_equal(describe(store, "copy").max_checkpoints, 2);
}
END_TEST

START_TEST(free_places_go_to_the_earliest_and_the_labelled)
{
    mark("chat", 10, NULL);
    mark("chat", 20, NULL);
    mark("chat", 30, "turn");
    advance("chat", 40);
    advance("copy", 40);
    set_limit("copy", 2);
    transfer(import_as);
    assert_checkpoints("copy", "10 30:turn");
}
END_TEST

START_TEST(full_file_extends_a_full_session)
{
    advance("chat", 100);
    advance("copy", 1);
    set_limit("chat", KVK_MAX_CHECKPOINTS);
    set_limit("copy", KVK_MAX_CHECKPOINTS);
    for (int64_t i = 0; i < KVK_MAX_CHECKPOINTS; i++) {
        mark("copy", 2 + i, NULL);
        mark("chat", 101 + i, NULL);
    }
    transfer(import_as);
    assert_equal(describe(store, "copy").checkpoint_count, KVK_MAX_CHECKPOINTS);
    transfer(import_over);
    assert_described_alike("copy", "chat");
}
END_TEST

START_TEST(replacing_leaves_just_the_files_checkpoints)
{
    mark("chat", 10, "system");
    mark("chat", 20, NULL);
    mark("chat", 40, NULL);
    for (int64_t surplus = 1; surplus <= _i; surplus++)
        mark("copy", surplus, NULL);
    mark("copy", 20, "mine");
    set_limit("copy", 3);
    int64_t epoch = epoch_of("copy");
    transfer(import_over);
    assert_described_alike("copy", "chat");
    assert_checkpoints("copy", "10:system 20 40");
    assert_equal(epoch_of("copy") == epoch, _i < 2);
}
END_TEST

START_TEST(tokens_without_state_keep_their_way_back)
{
    advance("chat", 10);
    transfer(import_as);
    add_without_state("chat", 20);
    transfer(_i ? import_over : import_as);
    assert_described_alike("copy", "chat");
    assert_checkpoints("copy", "10");
}
END_TEST

START_TEST(replacing_takes_no_checkpoint_of_its_own)
{
    advance("chat", 10);
    transfer(import_as);
    add_without_state("chat", 20);
    kvk_update update = kvk_update_init("chat");
    update.drop_checkpoint = 10;
    apply(&update);
    transfer(import_over);
    assert_checkpoints("copy", "");
}
END_TEST

START_TEST(checkpoint_that_differs_is_a_conflict)
{
    const kvk_layout *layout = _i ? &hybrid_layout : &sliding_layout;
    mark_in("chat", layout, 10, NULL);
    kvk_update update = up_to("chat", layout, 30);
    apply(&update);
    transfer(import_as);
    size_t size = 0;
    uint8_t *bytes = read_file("file", &size);
    uint64_t length = 0;
    memcpy(&length, bytes, sizeof length);
    const char *entry = strstr((char *)bytes + 8, "\"checkpoints.10.layers.1.");
    assert_that(entry, "the file has no tensor of the checkpoint");
    int64_t offset = strtoll(strchr(strstr(entry, "data_offsets"), '[') + 1, NULL, 10);
    int64_t checksums_key = strstr((char *)bytes + 8, "kvkeep_checksums") - (char *)bytes;
    free(bytes);
    flip_bit("file", 8 + (int64_t)length + offset);
    overwrite_byte("file", checksums_key, '_');
    assert_refused(import_as("copy", "file"), KVK_CONFLICT, "checkpoint at 10", "layer 1");
}
END_TEST

START_TEST(export_refuses_more_tensors_than_import_reads)
{
    static const kvk_state_tensor state = {"s", KVK_U8, 1, {1}};
    static kvk_layer layers[KVK_MAX_LAYERS];
    for (uint32_t i = 0; i < COUNT(layers); i++)
        layers[i] = (kvk_layer){.number = i, .states = &state, .state_count = 1};
    kvk_layout layout = {layers, COUNT(layers), 0};
    for (int64_t end = 1; end <= 3; end++)
        mark_in("chat", &layout, end, NULL);
    assert_ok(export_to("chat", "file"));
    assert_ok(import_as("copy", "file"));
    assert_checkpoints("copy", "1 2 3");
    mark_in("chat", &layout, 4, NULL);
    assert_fails(export_to("chat", "more"), KVK_LIMIT, "4096 tensors each", "room for 3 of its 4");
    assert_that(!exists("more"), "a file was left");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checkpoints");
    TCase *tests = add_store_case(suite, "checkpoints");
    tcase_add_loop_test(tests, checkpoints_survive_and_can_be_rewound_to, 0, 4);
    tcase_add_test(tests, checkpoints_of_a_trimmed_session_hold_what_is_kept);
    tcase_add_test(tests, extending_adds_checkpoints_and_keeps_the_sessions_own);
    tcase_add_test(tests, checkpoint_that_lacks_rows_of_the_sessions_window_is_left_out);
    tcase_add_test(tests, checkpoint_among_tokens_that_the_session_evicted_is_left_out);
    tcase_add_test(tests, thinned_checkpoints_do_not_come_back);
    tcase_add_test(tests, free_places_go_to_the_earliest_and_the_labelled);
    tcase_add_test(tests, full_file_extends_a_full_session);
    tcase_add_loop_test(tests, replacing_leaves_just_the_files_checkpoints, 0, 3);
    tcase_add_loop_test(tests, tokens_without_state_keep_their_way_back, 0, 2);
    tcase_add_test(tests, replacing_takes_no_checkpoint_of_its_own);
    tcase_add_loop_test(tests, checkpoint_that_differs_is_a_conflict, 0, 2);
    tcase_add_test(tests, export_refuses_more_tensors_than_import_reads);
    return suite;
}
