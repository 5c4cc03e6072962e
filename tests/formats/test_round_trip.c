#include "transfer.h"

#include "support/model_store.h"
#include "support/script.h"

#include <stdlib.h>

static void assert_round_trips(const char *name)
{
    assert_ok(export_to(name, "file"));
    assert_ok(import_as("copy", "file"));
    assert_described_alike("copy", name);
    assert_intact("copy");
}

START_TEST(session_with_everything_loses_nothing)
{
    grow_rich("chat", 60);
    assert_round_trips("chat");
    assert_holds(store, "copy", 2, "0-2 35-59");
    assert_holds(store, "copy", 10, "0 55-59");
    assert_that(describe(store, "copy").history.digest_end > 0, "the digest is gone");

    grow_rich("chat", 90);
    grow_rich("copy", 90);
    assert_described_alike("copy", "chat");
}
END_TEST

START_TEST(export_of_a_copy_has_the_same_bytes)
{
    grow_rich("chat", 60);
    assert_round_trips("chat");
    assert_ok(export_to("copy", "again"));
    size_t size = 0, again_size = 0;
    void *first = read_file("file", &size), *again = read_file("again", &again_size);
    assert_equal(again_size, size);
    assert_bytes(again, first, size);
    free(first);
    free(again);
}
END_TEST

START_TEST(empty_session_keeps_its_layout)
{
    grow_rich("chat", 10);
    assert_ok(kvk_rewind(store, "chat", 0, NULL));
    assert_round_trips("chat");
    assert_change(imported, 0, 0, 0);
}
END_TEST

START_TEST(state_alone_needs_no_tensors)
{
    kvk_layout layout = {hybrid_layout.layers + 1, 1, 0};
    apply(&planned((batch_plan){.session = "chat", .layout = &layout, .tokens = 4, .no_ids = true})
               ->update);
    assert_round_trips("chat");
    assert_equal(imported.position, 4);
}
END_TEST

START_TEST(every_dtype_round_trips)
{
    static shape built;
    for (kvk_dtype dtype = KVK_F64; dtype <= KVK_Q4_0 + 1; dtype++) {
        shape_add_layer(&built, dtype);
        shape_add_tensor(&built, dtype > KVK_Q4_0 ? KVK_OPAQUE(255) : dtype, 3, 32);
    }
    grow("chat", &built.layout, 7);
    assert_round_trips("chat");
}
END_TEST

/* Each passes some buffer: by its tokens, its heads or the size of one head. */
static const struct {
    uint32_t heads, head_size;
    int64_t tokens;
} large[] = {{2, 1, 1200000}, {3, 100, 9000}, {9000, 3, 100}, {2, 300000, 7}, {4, 1 << 20, 4}};

START_TEST(large_tensors_go_in_pieces)
{
    static shape built;
    shape_add_attention(&built, 1, KVK_U8, large[_i].heads, large[_i].head_size);
    shape_add_state(&built, KVK_U8, 5, MIB + 1);
    int64_t tokens = large[_i].tokens;
    kvk_update update = planned((batch_plan){.session = "chat",
                                             .layout = &built.layout,
                                             .tokens = tokens,
                                             .state_position = tokens})
                            ->update;
    update.window = tokens - 2;
    update.sinks = 1;
    apply(&update);
    assert_round_trips("chat");
    remember_store();
    assert_ok(import_as("copy", "file"));
    assert_store_unchanged();
}
END_TEST

static void assert_content(const char *name, const model_session *expected)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, name), *earlier = NULL;
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    assert_ok(compare_content(session, expected->salts, expected->state_salt));
    assert_ok(kvk_read_checkpoints(session, &checkpoints, &count));
    for (size_t i = 0; i < count; i++) {
        assert_ok(kvk_find_at(session, checkpoints[i].position, &earlier));
        assert_ok(compare_earlier(expected, earlier));
    }
    kvk_snapshot_end(snapshot);
}

static void check_copies(const char *name, const model_session *expected)
{
    assert_ok(export_to(name, "file"));
    assert_ok(import_as("copy", "file"));
    assert_described_alike("copy", name);
    assert_content("copy", expected);
    int64_t revision = imported.revision;
    assert_ok(import_as("copy", "file"));
    assert_equal(imported.revision, revision);
    assert_ok(kvk_delete(store, (const char *[]){"copy"}, 1));

    /* This one is extended where it can be, and replaced where it cannot. */
    assert_ok(import_over("mirror", "file"));
    assert_described_alike("mirror", name);
    assert_content("mirror", expected);
    revision = imported.revision;
    assert_ok(import_over("mirror", "file"));
    assert_equal(imported.revision, revision);
}

START_TEST(random_sessions_lose_nothing)
{
    uint64_t seed = (uint64_t)setting("KVKEEP_TEST_SEED", 1) + (uint64_t)_i;
    script *writer = script_new(seed, MIB);
    model *expected = allocate(sizeof *expected);
    int followed = _i % MODEL_SESSIONS;
    for (int i = 0; i < 150; i++) {
        set_context("seed %llu, step %d", (unsigned long long)seed, i);
        step next = script_next(writer, expected);
        kvk_change changes[STEP_EDITS];
        outcome result = model_apply(expected, &next);
        if (result.refusals == 0)
            assert_ok(step_run(store, &next, changes));
        if (result.changed[followed] && expected->sessions[followed].layout)
            check_copies(model_names[followed], &expected->sessions[followed]);
    }
    free(expected);
    free(writer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("round_trip");
    TCase *tests = add_store_case(suite, "round_trip");
    tcase_add_test(tests, session_with_everything_loses_nothing);
    tcase_add_test(tests, export_of_a_copy_has_the_same_bytes);
    tcase_add_test(tests, empty_session_keeps_its_layout);
    tcase_add_test(tests, state_alone_needs_no_tensors);
    tcase_add_test(tests, every_dtype_round_trips);
    tcase_add_loop_test(tests, large_tensors_go_in_pieces, 0, COUNT(large));
    tcase_add_loop_test(tests, random_sessions_lose_nothing, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 16));
    return suite;
}
