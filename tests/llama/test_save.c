/* What a save puts into the store, and when. */
#include "llama/chat.h"

#include <stdio.h>
#include <stdlib.h>

/* Each layer as "number:heads x size", with "w" for a window, or "s" for state. */
static const char *const layouts[ARCHITECTURES] = {
    [LLAMA] = "0:2x64,2x64 1:2x64,2x64",
    [DEEPSEEK2] = "0:1x128 1:1x128",
    [QWEN2VL] = "0:1x64,1x64 1:1x64,1x64",
    [GEMMA3] = ("0w:2x64,2x64 1w:2x64,2x64 2w:2x64,2x64 3w:2x64,2x64 4w:2x64,2x64 5:2x64,2x64 "
                "6w:2x64,2x64"),
    [JAMBA] = "0s 1:1x64,1x64 2s 3:1x64,1x64",
    [LFM2] = "0s 1w:1x64,1x64 2s 3w:1x64,1x64",
    [MAMBA] = "0s 1s"};

static void print_layer(FILE *out, const kvk_layer *layer)
{
    fprintf(out, "%u%s%s", layer->number, layer->sliding ? "w" : "", layer->state_count ? "s" : "");
    for (size_t i = 0; i < layer->tensor_count; i++) {
        const kvk_tensor *tensor = &layer->tensors[i];
        ck_assert_str_eq(tensor->name, i ? "values" : "keys");
        assert_equal(tensor->dtype, KVK_F16);
        fprintf(out, "%c%ux%u", i ? ',' : ':', tensor->heads, tensor->head_size);
    }
}

START_TEST(session_has_the_models_layers_and_heads)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 20);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_ok(
        kvk_check(session, kvk_llama_model(running->adapter), kvk_llama_layout(running->adapter)));
    char text[256];
    FILE *out = fmemopen(text, sizeof text, "w");
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        fputs(i ? " " : "", out);
        print_layer(out, &session->layout.layers[i]);
    }
    fclose(out);
    ck_assert_str_eq(text, layouts[_i]);

    int32_t ids[20];
    assert_ok(kvk_read_ids(session, NULL, ids));
    assert_bytes(ids, talk.ids, sizeof ids);
    assert_equal(session->inexact_from, KVK_UNSET);
    kvk_snapshot_end(snapshot);
}
END_TEST

/* In the first layer a value depends on its token alone, and a key on its position too. */
START_TEST(stored_rows_belong_to_their_tokens)
{
    engine *running = engine_start((setup){LLAMA, .no_flash = _i});
    chat talk = chat_of("chat", 8);
    talk.ids[6] = talk.ids[1];
    decode(running, &talk, 0);
    save(running, &talk);

    uint16_t keys[8][128], values[8][128];
    kvk_output outputs[] = {{.data = keys}, {.data = values}};
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(kvk_read_layer(find_session(snapshot, "chat"), 0, NULL, outputs, 2));
    kvk_snapshot_end(snapshot);
    assert_bytes(values[6], values[1], sizeof values[1]);
    ck_assert_mem_ne(values[5], values[1], sizeof values[1]);
    ck_assert_mem_ne(keys[6], keys[1], sizeof keys[1]);
}
END_TEST

static uint64_t shared_bytes(const char *name)
{
    uint64_t bytes;
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_ok(kvk_shared_bytes(find_session(snapshot, name), &bytes));
    kvk_snapshot_end(snapshot);
    return bytes;
}

/* The fork keeps the old blocks alive, so storing them anew would double the live bytes. */
START_TEST(save_stores_only_what_is_new)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_saved(running, "chat", 300);
    int64_t row = token_bytes(kvk_llama_layout(running->adapter));
    assert_ok(kvk_fork(store, "chat", "witness", KVK_UNSET, NULL, NULL));
    int64_t epoch = describe(store, "chat").epoch;
    int64_t before = (int64_t)usage_of(store).live_bytes;

    for (int i = 0; i < 20; i++) {
        if (i == 10)
            assert_equal(resume_all(running, &talk).tokens, talk.count);
        decode(running, &talk, 1);
        assert_equal(save_as(running, &talk, KVK_LLAMA_TOKEN).position, talk.count);
    }
    int64_t gained = (int64_t)usage_of(store).live_bytes - before;
    ck_assert_int_ge(gained, 20 * row);
    ck_assert_int_lt(gained, 40 * row);
    ck_assert_int_ge((int64_t)shared_bytes("chat"), 280 * row);
    assert_equal(describe(store, "chat").epoch, epoch);
}
END_TEST

START_TEST(saving_nothing_new_changes_nothing)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 20);
    uint64_t before = usage_of(store).live_bytes;
    assert_equal(save(running, &talk).position, 20);
    assert_equal(usage_of(store).live_bytes, before);
    assert_resumes(engine_start((setup){.architecture = _i}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(recurrent_state_is_saved_by_interval_and_at_a_pause)
{
    engine *running = engine_plan((setup){.architecture = _i});
    running->options.state_interval = 8;
    engine_join(engine_load(running));
    engine *restored = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 16);
    uint64_t cells = cells_digest(running, 0);
    while (talk.count < 37) {
        decode(running, &talk, 1);
        save_as(running, &talk, KVK_LLAMA_TOKEN);
        if (talk.count % 8 == 0)
            cells = cells_digest(running, 0);
        assert_equal(resume_all(restored, &talk).tokens, talk.count / 8 * 8);
        assert_equal(cells_digest(restored, 0), cells);
    }
    save(running, &talk);
    assert_resumes(restored, running, &talk, ROUNDING);
}
END_TEST

START_TEST(metadata_and_pins_join_every_save)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 10);
    decode(running, &talk, 1);
    kvk_update also = kvk_update_init(NULL);
    also.metadata = &(kvk_field){"said", "hello"};
    also.metadata_count = 1;
    also.flags = KVK_PIN;
    assert_ok(kvk_llama_save(running->adapter, 0, prompt_of(&talk), KVK_LLAMA_TOKEN, &also, NULL));

    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    const kvk_field *fields;
    size_t count, found = 0;
    assert_ok(kvk_read_metadata(session, &fields, &count));
    for (size_t i = 0; i < count; i++)
        found += strcmp(fields[i].key, "said") == 0 && strcmp(fields[i].value, "hello") == 0;
    assert_equal(found, 1);
    assert_equal(session->pinned, true);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(refused_save_can_be_made_later)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 10);
    decode(running, &talk, 30);
    kvk_update also = kvk_update_init(NULL);
    also.expect_position = 9;
    assert_refused(
        kvk_llama_save(running->adapter, 0, prompt_of(&talk), KVK_LLAMA_TURN, &also, NULL),
        KVK_CONFLICT, "chat");
    decode(running, &talk, 2);
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = _i}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(deleted_session_is_stored_again)
{
    setup wanted = {_i % ARCHITECTURES, .sequences = _i < ARCHITECTURES ? WITH_SCRATCH : SINGLE};
    engine *running = engine_start(wanted);
    chat talk = chat_saved(running, "chat", 40);
    assert_ok(kvk_delete(store, &talk.session, 1));
    decode(running, &talk, 2);
    assert_equal(save(running, &talk).position, 42);
    assert_resumes(engine_start(wanted), running, &talk, ROUNDING);
}
END_TEST

START_TEST(tokens_decoded_by_the_user_are_saved)
{
    engine *running = engine_start((setup){.architecture = _i});
    engine *restored = engine_start((setup){.architecture = _i});
    chat talk = chat_of("chat", 30);
    engine_decode(running, 0, talk.ids, (kvk_range){0, 30});
    save(running, &talk);
    assert_resumes(restored, running, &talk, ROUNDING);

    chat_say(&talk, 4);
    engine_decode(restored, 0, talk.ids, (kvk_range){31, 35});
    logits actual = decode(restored, &talk, 2);
    save(restored, &talk);
    assert_close_logits(actual, decode(running, &talk, 0));
    assert_resumes(running, restored, &talk, ROUNDING);
}
END_TEST

/* As speculative decoding does. */
START_TEST(unsaved_tokens_may_be_taken_back)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 30);
    decode(running, &talk, 5);
    assert_equal(llama_memory_seq_rm(running->memory, 0, 32, -1), true);
    chat_part(&talk, 32);
    logits actual = decode(running, &talk, 4);
    save(running, &talk);
    engine *restored = engine_start((setup){.architecture = _i});
    assert_close_logits(actual, recompute(restored, &talk));
    assert_resumes(restored, running, &talk, ROUNDING);
}
END_TEST

START_TEST(cleared_sequence_starts_afresh)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat_saved(running, "first", 30);
    llama_memory_clear(running->memory, true);
    chat talk = {"second", .salt = 1};
    decode(running, &talk, 35);
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = _i}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(prompt_past_the_budget_keeps_its_prefix_until_there_is_room)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    assert_ok(kvk_set_budget(store, 256 * KIB));
    chat talk = chat_of(NULL, 400);
    decode(running, &talk, 0);
    kvk_change change = save(running, &talk);
    int64_t kept = change.position;
    ck_assert(kept > 0 && kept < 256);
    assert_equal(change.unsaved_count, 400 - kept);
    assert_takes(engine_start((setup){.architecture = LLAMA}), &talk, kept);

    /* Each token would otherwise copy all the rows that are not stored. */
    assert_ok(kvk_set_budget(store, 0));
    decode(running, &talk, 1);
    change = save_as(running, &talk, KVK_LLAMA_TOKEN);
    assert_equal(change.position, kept);
    assert_equal(change.unsaved_count, 401 - kept);
    assert_equal(save(running, &talk).unsaved_count, 0);
    decode(running, &talk, 1);
    assert_equal(save_as(running, &talk, KVK_LLAMA_TOKEN).position, 402);
    assert_resumes(engine_start((setup){.architecture = LLAMA}), running, &talk, ROUNDING);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("save");
    TCase *tests = add_engine_case(suite, "save");
    tcase_add_loop_test(tests, session_has_the_models_layers_and_heads, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, stored_rows_belong_to_their_tokens, 0, 2);
    tcase_add_loop_test(tests, save_stores_only_what_is_new, 0, SEQUENCE_KINDS);
    tcase_add_loop_test(tests, saving_nothing_new_changes_nothing, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, recurrent_state_is_saved_by_interval_and_at_a_pause, STATELESS,
                        ARCHITECTURES);
    tcase_add_loop_test(tests, metadata_and_pins_join_every_save, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, refused_save_can_be_made_later, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, deleted_session_is_stored_again, 0, 2 * ARCHITECTURES);
    tcase_add_loop_test(tests, tokens_decoded_by_the_user_are_saved, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, unsaved_tokens_may_be_taken_back, 0, STATELESS);
    tcase_add_loop_test(tests, cleared_sequence_starts_afresh, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, prompt_past_the_budget_keeps_its_prefix_until_there_is_room, 0,
                        SEQUENCE_KINDS);
    return suite;
}
