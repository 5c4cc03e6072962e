/* The background writer, as one thread sees it. */
#include "support/model_store.h"
#include "support/queueing.h"
#include "support/script.h"

#include <stdlib.h>

/* The fixture's store is written through the writer, and its twin directly. */
typedef struct play {
    script *script;
    model expected;
    kvk_store *twin;
    kvk_writer *writer;
    int64_t memory, delay_ms, queued;
} play;

static void assert_twins(play *game)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(compare_store(&game->expected, snapshot));
    kvk_snapshot_end(snapshot);
    for (int i = 0; i < MODEL_SESSIONS; i++)
        if (game->expected.sessions[i].layout)
            assert_equal(describe(store, model_names[i]).revision,
                         describe(game->twin, model_names[i]).revision);
    assert_equal(usage_of(store).live_bytes, usage_of(game->twin).live_bytes);
}

static void play_append(play *game, step next)
{
    kvk_change changes[STEP_EDITS];
    next.count = 1;
    next.edits[0].from_source = next.edits[0].omit_layout = false;
    next.edits[0].flags &= ~(uint32_t)KVK_DRY_RUN;
    bool refused = model_apply(&game->expected, &next).refusals != 0;
    /* A refusal ends a group, so most are left out. */
    if (refused && rng_percent(&game->script->random, 75))
        return;
    kvk_status queued = edit_queue(game->writer, game->twin, next.edits);
    kvk_status direct = step_run(game->twin, &next, changes);
    assert_equal(direct != KVK_OK, refused);
    game->queued += !refused;
    if (!refused) {
        assert_ok(queued);
        return;
    }
    kvk_status closed = kvk_writer_close(game->writer);
    assert_equal(queued != KVK_OK ? queued : closed, direct);
    assert_twins(game);
    game->writer = open_writer(game->memory, game->delay_ms);
}

static void play_step(play *game)
{
    kvk_change changes[STEP_EDITS];
    step next = script_next(game->script, &game->expected);
    if (next.kind == STEP_APPEND) {
        play_append(game, next);
    } else if (next.kind != STEP_SAVE && rng_percent(&game->script->random, 20)) {
        assert_ok(kvk_writer_flush(game->writer));
        model_apply(&game->expected, &next);
        assert_equal(step_run(store, &next, changes), step_run(game->twin, &next, changes));
    }
}

START_TEST(queued_updates_equal_direct_ones)
{
    int64_t seed = setting("KVKEEP_TEST_SEED", 1) + _i;
    play *game = allocate(sizeof *game);
    game->script = script_new((uint64_t)seed, 1200 * KIB);
    game->twin = open_store("twin");
    game->memory = _i % 2 ? 256 * KIB : 6 * MIB;
    game->delay_ms = _i % 3 == 2 ? 0 : LONGEST_DELAY_MS;
    game->writer = open_writer(game->memory, game->delay_ms);
    for (int i = 0; i < 400; i++) {
        set_context("seed %d, step %d", (int)seed, i);
        play_step(game);
    }
    assert_ok(kvk_writer_close(game->writer));
    assert_twins(game);
    ck_assert_int_gt(game->queued, 100);
    kvk_close(game->twin);
    free(game->script);
    free(game);
}
END_TEST

/* Every kind of thing that an update points to, apart from its batch. */
typedef struct belongings {
    char name[8], scope[8], label[8], model_name[8], tensor_name[8], state_name[8], texts[6][8];
    kvk_field fields[3];
    kvk_model model;
    kvk_span span;
    shape built;
} belongings;

static batch *update_with(belongings *own)
{
    *own = (belongings){"chat",
                        "tenant",
                        "turn",
                        "llama",
                        "latent",
                        "conv",
                        .texts = {"rope", "1e4", "engine", "b1", "title", "Hello"}};
    for (size_t i = 0; i < COUNT(own->fields); i++)
        own->fields[i] = (kvk_field){own->texts[2 * i], own->texts[2 * i + 1]};
    own->model = (kvk_model){own->model_name, &own->fields[0], 1, &own->fields[1], 1};
    own->span = pattern_span(0, 2, 4);
    shape_add_attention(&own->built, 2, KVK_F16, 2, 4);
    shape_add_state(&own->built, KVK_F32, 2, 3);
    own->built.tensors[0][0].name = own->tensor_name;
    own->built.states[1][0].name = own->state_name;
    own->built.layout.coords = 3;
    batch *made = planned((batch_plan){own->name, &own->built.layout, .tokens = 5,
                                       .form = TRANSPOSED, .state_position = 5});
    made->update.flags = KVK_CHECKPOINT;
    made->update.checkpoint_label = own->label;
    made->update.scope = own->scope;
    made->update.model = &own->model;
    made->update.metadata = &own->fields[2];
    made->update.spans = &own->span;
    made->update.metadata_count = made->update.span_count = 1;
    return made;
}

static void assert_has_belongings(const kvk_session *session, const belongings *own)
{
    const kvk_field *fields = NULL;
    const kvk_span *spans = NULL;
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    assert_ok(kvk_check(session, &own->model, &own->built.layout));
    assert_ok(kvk_read_metadata(session, &fields, &count));
    assert_ok(kvk_read_spans(session, &spans, &count));
    assert_ok(kvk_read_checkpoints(session, &checkpoints, &count));
    assert_bytes(session->scope, "tenant", sizeof "tenant");
    assert_bytes(session->model.notes[0].value, "b1", sizeof "b1");
    assert_bytes(fields[0].key, "title", sizeof "title");
    assert_bytes(fields[0].value, "Hello", sizeof "Hello");
    assert_bytes(checkpoints[0].label, "turn", sizeof "turn");
    assert_bytes(spans, &own->span, sizeof *spans);
}

START_TEST(caller_may_overwrite_everything_at_once)
{
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    belongings *own = allocate(sizeof *own);
    batch *made = update_with(own);
    assert_ok(kvk_writer_append(writer, &made->update));
    memset(own, 0xff, sizeof *own);
    for (size_t i = 0; i < made->update.input_count; i++)
        memset(made->buffers[i].memory, 0xff, made->buffers[i].size);
    memset(made->inputs, 0xff, made->update.input_count * sizeof *made->inputs);
    made->ids[0] = made->coords[0] = *(int32_t *)made->state[0] = -1;
    assert_equal(position_of("chat"), 0);
    assert_ok(kvk_writer_close(writer));

    assert_intact("chat");
    update_with(own);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_has_belongings(find_session(snapshot, "chat"), own);
    kvk_snapshot_end(snapshot);
    free(own);
}
END_TEST

START_TEST(update_past_the_queue_or_a_transaction_keeps_its_place)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 16 * KIB);
    kvk_writer *writer = open_writer(_i ? 24 * MIB : MIB, LONGEST_DELAY_MS);
    queue_each(writer, "chat", layout, 0, 3);
    assert_ok(queue_tokens(writer, "chat", layout, 3, 600));
    queue_each(writer, "chat", layout, 603, 606);
    assert_ok(kvk_writer_close(writer));
    assert_equal(position_of("chat"), 606);
    assert_intact("chat");
}
END_TEST

START_TEST(updates_about_as_large_as_the_queue_get_through)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 28);
    kvk_writer *writer = open_writer(64 * KIB + 7, LONGEST_DELAY_MS);
    int64_t position = 0;
    for (int64_t tokens = 2000; tokens < 2050; position += tokens++)
        assert_ok(queue_tokens(writer, "chat", layout, position, tokens));
    assert_ok(kvk_writer_close(writer));
    assert_intact("chat");
}
END_TEST

static void assert_stopped(kvk_writer *writer, kvk_status status, const char *text)
{
    assert_fails(kvk_writer_flush(writer), status, text);
    assert_fails(queue_tokens(writer, "late", &plain_layout, 0, 1), status, text);
    assert_fails(queue_tokens(writer, "late", &plain_layout, 0, 20000), status, text);
    assert_fails(kvk_writer_flush(writer), status, text);
    assert_fails(kvk_writer_close(writer), status, text);
    assert_equal(position_of("late"), 0);
}

START_TEST(failure_keeps_exactly_what_came_before_and_lasts)
{
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    queue_each(writer, "chat", &plain_layout, 0, _i);
    assert_ok(queue_tokens(writer, "chat", &plain_layout, 99, 1));
    queue_each(writer, "chat", &plain_layout, _i, 4);
    queue_each(writer, "other", &plain_layout, 0, 1);
    assert_stopped(writer, KVK_CONFLICT, "\"chat\"");
    assert_equal(position_of("chat"), _i);
    assert_equal(position_of("other"), 0);
}
END_TEST

START_TEST(failure_of_an_update_past_the_queue_stops_the_writer_too)
{
    kvk_writer *writer = open_writer(64 * KIB, LONGEST_DELAY_MS);
    queue_each(writer, "chat", &plain_layout, 0, 2);
    assert_fails(queue_tokens(writer, "chat", &plain_layout, 99, 2000), KVK_CONFLICT, "\"chat\"");
    assert_stopped(writer, KVK_CONFLICT, "\"chat\"");
    assert_equal(position_of("chat"), 2);
}
END_TEST

START_TEST(update_that_is_wrong_in_itself_is_refused_and_stops_nothing)
{
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    const kvk_update good = next_tokens("chat", &plain_layout, 2);
    kvk_update bad[] = {good, good, good, good, good, good, good};
    bad[0].layout = NULL;
    bad[1].flags = KVK_DRY_RUN;
    bad[2].window = 0;
    bad[3].session = "";
    bad[4].history = &(kvk_history){0};
    bad[5].inputs = (kvk_input[4]){{0}};
    bad[6].span_count = 1;
    for (size_t i = 0; i < COUNT(bad); i++) {
        set_context("update %zu", i);
        assert_fails(kvk_writer_append(writer, &bad[i]), KVK_INVALID, "");
    }
    bad[0] = good;
    bad[0].input_count--;
    assert_fails(kvk_writer_append(writer, &bad[0]), KVK_WRONG_LAYOUT, "\"chat\"", "inputs");
    assert_ok(kvk_writer_append(writer, &good));
    assert_ok(kvk_writer_close(writer));
    assert_equal(position_of("chat"), 2);
}
END_TEST

START_TEST(wrong_options_and_handles_are_refused)
{
    kvk_writer *writer = NULL;
    kvk_writer_options options = kvk_writer_options_init();
    options.delay_ms = -1;
    assert_fails(kvk_writer_open(store, &options, &writer), KVK_INVALID, "delay");
    options.delay_ms = 0;
    options.memory = 64 * KIB - 1;
    assert_fails(kvk_writer_open(store, &options, &writer), KVK_INVALID, "64 KiB");

    kvk_open_options inspecting = kvk_open_options_init();
    inspecting.access = KVK_INSPECT;
    kvk_store *reader = NULL;
    assert_ok(kvk_open(kvk_store_path(store), &inspecting, &reader));
    assert_equal(kvk_store_path(reader)[0], '/');
    assert_fails(kvk_writer_open(reader, NULL, &writer), KVK_READ_ONLY, "");
    assert_ok(kvk_writer_close(writer));
    kvk_close(reader);
}
END_TEST

START_TEST(writer_outlives_its_handle)
{
    kvk_writer *writer = open_writer(MIB, LONGEST_DELAY_MS);
    queue_each(writer, "chat", &plain_layout, 0, 5);
    close_store();
    queue_each(writer, "chat", &plain_layout, 5, 10);
    assert_fails(kvk_compact(STORE_PATH, NULL, NULL), KVK_BUSY, "");
    assert_ok(kvk_writer_close(writer));
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    reopen_store();
    assert_equal(position_of("chat"), 10);
    assert_intact("chat");
}
END_TEST

static void note_drop(void *names, const char *session, uint64_t bytes)
{
    assert_that(bytes > 0, "a drop freed nothing");
    ((char *)names)[strlen(names)] = session[0];
}

START_TEST(budget_drops_others_and_reports_each_once)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, 16 * KIB);
    char dropped[8] = "";
    kvk_writer_options options = kvk_writer_options_init();
    options.delay_ms = LONGEST_DELAY_MS;
    options.drops = (kvk_drops){note_drop, dropped};
    kvk_writer *writer = NULL;
    assert_ok(kvk_writer_open(store, &options, &writer));
    assert_ok(kvk_set_budget(store, 400 * KIB));
    grow("a", layout, 10);
    grow("b", layout, 10);
    queue_each(writer, "c", layout, 0, 10);
    assert_ok(kvk_writer_flush(writer));
    ck_assert_str_eq(dropped, "a");

    /* Together these do not fit, so they are taken one by one. */
    queue_each(writer, "d", layout, 0, 20);
    queue_each(writer, "e", layout, 0, 30);
    assert_stopped(writer, KVK_NO_SPACE, "budget");
    ck_assert_str_eq(dropped, "abcd");
    assert_equal(position_of("e"), 24);
    assert_intact("e");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("writer");
    TCase *tests = add_store_case(suite, "writer");
    tcase_add_loop_test(tests, queued_updates_equal_direct_ones, 0, 4);
    tcase_add_test(tests, caller_may_overwrite_everything_at_once);
    tcase_add_loop_test(tests, update_past_the_queue_or_a_transaction_keeps_its_place, 0, 2);
    tcase_add_test(tests, updates_about_as_large_as_the_queue_get_through);
    tcase_add_loop_test(tests, failure_keeps_exactly_what_came_before_and_lasts, 0, 5);
    tcase_add_test(tests, failure_of_an_update_past_the_queue_stops_the_writer_too);
    tcase_add_test(tests, update_that_is_wrong_in_itself_is_refused_and_stops_nothing);
    tcase_add_test(tests, wrong_options_and_handles_are_refused);
    tcase_add_test(tests, writer_outlives_its_handle);
    tcase_add_test(tests, budget_drops_others_and_reports_each_once);
    return suite;
}
