/* Rows that the adapter did not compute: the owner's, a slot's, and those of earlier releases. */
#include "llama/chat.h"

#include <gguf.h>
#include <kvkeep_formats.h>
#include <math.h>

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const setup plain = {.architecture = LLAMA};

static chat owners_chat(const engine *running, int64_t tokens)
{
    chat talk = chat_of("chat", tokens);
    engine_decode(running, 0, talk.ids, (kvk_range){0, tokens});
    return talk;
}

/* As llama-server does. The ids look ordinary afterwards. */
static void shift(const engine *running, chat *talk, llama_pos keep)
{
    llama_pos dropped = ((llama_pos)talk->count - keep) / 2;
    assert_equal(llama_memory_seq_rm(running->memory, 0, keep, keep + dropped), true);
    llama_memory_seq_add(running->memory, 0, keep + dropped, -1, -dropped);
    talk->count -= dropped;
    memmove(talk->ids + keep, talk->ids + keep + dropped,
            (size_t)(talk->count - keep) * sizeof *talk->ids);
}

static void owner_says(const engine *running, chat *talk, int64_t tokens)
{
    chat_say(talk, tokens);
    engine_decode(running, 0, talk->ids, (kvk_range){talk->count - tokens, talk->count});
}

static const struct {
    llama_pos keep;
    int64_t more;
} shifts[] = {{0, 1}, {4, 0}, {4, 98}, {100, 1}, {100, 50}, {180, 10}, {194, 3}};

START_TEST(owners_shift_is_not_saved)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i % SEQUENCE_KINDS});
    chat talk = owners_chat(running, 200);
    shift(running, &talk, shifts[_i / SEQUENCE_KINDS].keep);
    owner_says(running, &talk, shifts[_i / SEQUENCE_KINDS].more);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "shifted");
}
END_TEST

/* The prompt stays as it was, so its ids are those that the adapter knows. */
START_TEST(owners_shift_of_what_the_adapter_computed_is_not_saved)
{
    engine *running = engine_start((setup){_i % 2 ? GEMMA3 : LLAMA, .full_window = true});
    chat talk = chat_of("chat", 0);
    decode(running, &talk, 200);
    chat shifted = talk;
    shift(running, &shifted, 4);
    if (_i < 2)
        engine_decode(running, 0, talk.ids, (kvk_range){shifted.count, talk.count});
    else
        decode(running, &talk, 0);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "shifted");
}
END_TEST

START_TEST(owners_shift_of_a_hybrid_model_is_not_reused)
{
    engine *running = engine_start((setup){.architecture = JAMBA});
    chat talk = owners_chat(running, 300);
    shift(running, &talk, 4);
    owner_says(running, &talk, 5);
    talk.session = NULL;
    save(running, &talk);
    assert_equal(resume_all(running, &talk).tokens, 0);
}
END_TEST

START_TEST(divided_positions_are_not_saved)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_of("chat", 0);
    decode(running, &talk, 40);
    llama_memory_seq_div(running->memory, 0, 0, -1, 2);
    decode(running, &talk, 0);
    assert_refused(try_save(running, &talk), KVK_UNSUPPORTED, "a cell for each");
}
END_TEST

START_TEST(other_ids_and_embeddings_are_not_saved)
{
    engine *running = engine_start((setup){.architecture = _i / 2});
    chat talk = chat_of("chat", 0);
    decode(running, &talk, 10);
    if (_i % 2 || _i / 2 == QWEN2VL) {
        owner_says(running, &talk, 5);
        talk.ids[12] = (talk.ids[12] + 1) % VOCABULARY;
    } else {
        float image[5 * WIDTH];
        for (size_t i = 0; i < COUNT(image); i++)
            image[i] = sinf((float)i);
        assert_equal(llama_decode(running->context, (llama_batch){.n_tokens = 5, .embd = image}),
                     0);
        chat_say(&talk, 5);
    }
    owner_says(running, &talk, 5);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "embeddings", "other ids");
}
END_TEST

START_TEST(checking_the_owners_rows_leaves_its_cells_and_logits)
{
    setup wanted = {_i / SEQUENCE_KINDS, .sequences = _i % SEQUENCE_KINDS};
    engine *running = engine_start(wanted);
    chat talk = owners_chat(running, 300);
    uint64_t cells = cells_digest(running, 0);
    logits expected = engine_logits(running);
    save(running, &talk);
    assert_same_logits(engine_logits(running), expected);
    assert_equal(cells_digest(running, 0), cells);
    talk.session = NULL;
    assert_resumes(engine_start(wanted), running, &talk, ROUNDING);
}
END_TEST

START_TEST(owners_batch_of_several_sequences_is_checked_only_if_it_allows)
{
    engine *running = engine_plan(plain);
    running->options.may_decode = _i;
    engine_join(engine_load(running));
    chat other = {.sequence = 1, .salt = 1};
    decode(running, &other, 5);
    chat talk = owners_chat(running, 20);
    int64_t before = engine_work(running);
    save(running, &talk);
    assert_equal(engine_work(running) > before, _i);
    assert_equal(describe(store, "chat").inexact_from, _i ? KVK_UNSET : 0);
    if (!_i)
        assert_misses(running, &talk, KVK_OTHER_MODEL, "may_decode");
    assert_takes(engine_start(plain), &talk, 20);
}
END_TEST

START_TEST(rows_that_could_not_be_checked_are_checked_when_they_are_resumed)
{
    engine *running = engine_change(engine_start(plain), LORA);
    chat other = {.sequence = 1, .salt = 1};
    decode(running, &other, 5);
    chat talk = owners_chat(running, 20);
    save(running, &talk);
    assert_misses(engine_start(plain), &talk, KVK_OTHER_MODEL, "LoRA");
}
END_TEST

START_TEST(copy_that_waits_does_not_overwrite_a_resumed_sequence)
{
    engine *running = engine_start((setup){LLAMA, .sequences = SEPARATE});
    chat talk = chat_saved(running, "chat", 20), other = {.salt = 1};
    resume(running, &other);
    decode(running, &other, 30);
    llama_memory_seq_cp(running->memory, 0, 1, -1, -1);
    talk.sequence = 1;
    assert_takes(running, &talk, 20);
}
END_TEST

/* The window cache has 256 cells, so the other sequence takes all that the next token cannot see.
 */
START_TEST(window_whose_oldest_cell_was_taken_is_saved)
{
    engine *running = engine_start((setup){.architecture = GEMMA3});
    chat talk = chat_of("chat", 0), other = {.sequence = 1, .salt = 1};
    decode(running, &talk, 40);
    if (_i)
        decode(running, &other, 400);
    assert_equal(llama_memory_seq_pos_min(running->memory, 0) > 40 - WINDOW, _i);
    save(running, &talk);
    assert_equal(describe(store, "chat").inexact_from, _i ? 40 - WINDOW : KVK_UNSET);

    engine *next = engine_start((setup){GEMMA3, .sequences = SINGLE});
    assert_equal(resume_all(next, &talk).tokens, 40);
    assert_equal(llama_memory_seq_pos_min(next->memory, 0), 40 - WINDOW + _i);
    assert_takes(next, &talk, 40);

    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    assert_ok(kvk_export(find_session(snapshot, "chat"), "slot", &options));
    kvk_snapshot_end(snapshot);
    size_t count = 0;
    assert_that(
        llama_state_seq_load_file(next->context, "slot", 0, talk.ids, COUNT(talk.ids), &count),
        "llama.cpp refuses the slot");
    assert_equal(llama_memory_seq_pos_min(next->memory, 0), 40 - WINDOW + _i);
}
END_TEST

static void import_slot(const engine *from, const chat *talk)
{
    assert_that(llama_state_seq_save_file(from->context, "slot", 0, talk->ids, (size_t)talk->count),
                "llama.cpp cannot write the slot");
    kvk_file *file = NULL;
    assert_ok(kvk_file_open("slot", &file));
    assert_ok(kvk_file_use_gguf(file, from->path));
    assert_ok(kvk_import(store, "chat", file, NULL, NULL));
    kvk_file_close(file);
}

static void assert_replaced(const engine *running, chat *talk, const char *words)
{
    assert_misses(running, talk, KVK_OTHER_MODEL, words);
    int64_t before = engine_work(running);
    assert_misses(running, talk, KVK_OTHER_MODEL, words);
    assert_that(engine_work(running) - before <= 4, "it was checked again");
    decode(running, talk, 0);
    save(running, talk);
    assert_takes(running, talk, talk->count);
}

START_TEST(sound_slot_is_checked_once_and_reused)
{
    static const enum ggml_type types[] = {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q5_1};
    setup wanted = {_i % ARCHITECTURES, .keys = types[_i / ARCHITECTURES]};
    /* Latent attention takes its V from its K. A quantised V needs flash attention. */
    bool latent = wanted.architecture == DEEPSEEK2;
    wanted.values = latent ? wanted.keys : GGML_TYPE_F16;
    engine *running = engine_start(wanted);
    wanted.no_flash = !latent;
    engine *server = engine_load(engine_plan(wanted));
    chat talk = owners_chat(server, wanted.architecture < REWINDABLE ? 400 : 100);
    import_slot(server, &talk);
    int64_t before = engine_work(running);
    kvk_llama_reuse reused = resume_all(running, &talk);
    assert_that(reused.tokens == talk.count, "%s", reused.why);
    assert_equal(cells_digest(running, 0), cells_digest(server, 0));
    assert_that(wanted.architecture >= REWINDABLE || engine_work(running) - before <= 40,
                "more than a few tokens were computed");

    decode(running, &talk, 1);
    before = engine_work(running);
    assert_equal(resume(running, &talk).tokens, talk.count - 1);
    decode(running, &talk, 0);
    save(running, &talk);
    assert_equal(engine_work(running) - before, 1);

    engine *next = engine_start(wanted);
    before = engine_work(next);
    assert_equal(resume_all(next, &talk).tokens, talk.count);
    assert_equal(engine_work(next) - before, 4);
}
END_TEST

START_TEST(slot_of_a_changed_context_is_recomputed)
{
    int change = _i < GROSS_CHANGES ? _i : NOT_CAUSAL;
    engine *server = engine_change(engine_load(engine_plan(setup_for(change))), change);
    chat talk = owners_chat(server, 200);
    import_slot(server, &talk);
    assert_replaced(engine_start(setup_for(change)), &talk, "LoRA");
}
END_TEST

START_TEST(slot_after_a_context_shift_is_recomputed)
{
    engine *server = engine_load(engine_plan(plain));
    chat talk = owners_chat(server, 200);
    shift(server, &talk, shifts[_i].keep);
    owner_says(server, &talk, shifts[_i].more + 1);
    import_slot(server, &talk);
    assert_replaced(engine_start(plain), &talk, "context shift");
}
END_TEST

START_TEST(long_slot_of_a_model_that_cannot_go_back_is_recomputed)
{
    engine *server = engine_load(engine_plan((setup){_i, .cells = 1024}));
    chat talk = owners_chat(server, 400);
    import_slot(server, &talk);
    assert_replaced(engine_start((setup){.architecture = _i}), &talk, "cannot be checked");
}
END_TEST

static void open_sample(const char *path)
{
    size_t size;
    void *bytes = read_file(path, &size);
    close_store();
    write_file(DATA_PATH, bytes, size);
    free(bytes);
    reopen_store();
}

static chat sample_chat(const char *name)
{
    return (chat){.session = name, .count = 4, .ids = {10, 20, 30, 40}};
}

START_TEST(session_from_before_probes_is_reused_or_replaced)
{
    static const char *const names[] = {"sound", "chat", "quantised"};
    open_sample(TESTS_DIR "/llama/samples/before-probes.mdb");
    chat talk = sample_chat(names[_i]);
    talk.scope = _i == 1 ? NULL : names[_i];
    engine *other = engine_plan(plain);
    snprintf(other->path, sizeof other->path, "%s", model_file("llama-other"));
    decode(engine_join(engine_load(other)), &talk, 0);
    assert_refused(try_save(other, &talk), KVK_WRONG_MODEL, "field");

    engine *running = engine_start((setup){LLAMA, .keys = _i == 2 ? GGML_TYPE_Q8_0 : 0});
    if (_i == 0)
        assert_takes(running, &talk, 4);
    else
        assert_replaced(running, &talk, _i == 1 ? "LoRA" : "rotation");
}
END_TEST

START_TEST(sessions_of_both_ends_of_the_builds_are_reused)
{
    open_sample(TESTS_DIR "/llama/samples/builds.mdb");
    chat talk = sample_chat(_i ? "1.0.0" : "9222");
    talk.scope = talk.session;
    assert_takes(engine_start(plain), &talk, 4);
}
END_TEST

/* A build that computes other numbers in the same layout, as when it transposes a state. */
START_TEST(session_of_a_build_that_computes_otherwise_is_replaced)
{
    engine *other = engine_start((setup){.architecture = MAMBA});
    engine *running = engine_plan((setup){.architecture = MAMBA});
    engine *donor = engine_start((setup){.architecture = JAMBA});
    const kvk_model *model = kvk_llama_model(other->adapter);
    for (size_t i = 0; i < model->note_count; i++) {
        kvk_field *note = (kvk_field *)&model->notes[i];
        if (strcmp(note->key, KVK_PROBE_NOTE) == 0)
            note->value = kvk_llama_model(donor->adapter)->notes[i].value;
        if (strcmp(note->key, "llama.build") == 0 && _i)
            note->value = "an earlier one";
    }
    chat talk = chat_saved(other, "chat", 20);
    engine_join(engine_load(running));
    if (_i) {
        assert_replaced(running, &talk, "probe");
    } else {
        decode(running, &talk, 0);
        assert_refused(try_save(running, &talk), KVK_WRONG_MODEL, "probe");
    }
}
END_TEST

/* Token 77 gets an embedding that is not finite. */
static engine *start_overflowing(setup wanted)
{
    engine *planned = engine_plan(wanted);
    size_t size;
    char *bytes = read_file(planned->path, &size);
    struct gguf_context *file = gguf_init_from_file(planned->path, (struct gguf_init_params){0});
    size_t offset = gguf_get_data_offset(file) +
                    gguf_get_tensor_offset(file, gguf_find_tensor(file, "token_embd.weight"));
    gguf_free(file);
    memcpy(bytes + offset + sizeof(float) * 77 * WIDTH, &(float){INFINITY}, sizeof(float));
    strcpy(planned->path, "overflowing.gguf");
    if (!exists(planned->path))
        write_file(planned->path, bytes, size);
    free(bytes);
    return engine_join(engine_load(planned));
}

START_TEST(overflow_spoils_no_other_prompt)
{
    setup wanted = {(architecture[]){LLAMA, GEMMA3, DEEPSEEK2}[_i % 3], .no_flash = true};
    engine *running = start_overflowing(wanted);
    chat talk = {.session = _i < 6 ? "chat" : NULL, .count = 12, .ids = {5, 6, 7, 8, 9, 10, 77}};
    if (_i < 3)
        engine_decode(running, 0, talk.ids, (kvk_range){0, 12});
    else
        decode(running, &talk, 0);
    assert_equal(save(running, &talk).position, 12);
    if (talk.session)
        assert_misses(running, &talk, KVK_UNSOUND, "NaN");

    talk.ids[6] = 11;
    talk.count = 8;
    assert_equal(resume(running, &talk).tokens, 0);
    logits actual = decode(running, &talk, 0);
    save(running, &talk);
    engine *other = start_overflowing(wanted);
    assert_close_logits(actual, recompute(other, &talk));
    assert_equal(resume_all(other, &talk).tokens, 8);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("unvouched");
    TCase *tests = add_engine_case(suite, "owner");
    tcase_add_loop_test(tests, owners_shift_is_not_saved, 0, COUNT(shifts) * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, owners_shift_of_what_the_adapter_computed_is_not_saved, 0, 4);
    tcase_add_test(tests, owners_shift_of_a_hybrid_model_is_not_reused);
    tcase_add_loop_test(tests, divided_positions_are_not_saved, 0, SEQUENCE_KINDS);
    tcase_add_loop_test(tests, other_ids_and_embeddings_are_not_saved, 0, 2 * ARCHITECTURES);
    tcase_add_loop_test(tests, checking_the_owners_rows_leaves_its_cells_and_logits, 0,
                        ARCHITECTURES * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, owners_batch_of_several_sequences_is_checked_only_if_it_allows, 0,
                        2);
    tcase_add_test(tests, rows_that_could_not_be_checked_are_checked_when_they_are_resumed);
    tcase_add_loop_test(tests, window_whose_oldest_cell_was_taken_is_saved, 0, 2);
    tcase_add_test(tests, copy_that_waits_does_not_overwrite_a_resumed_sequence);
    tests = add_engine_case(suite, "stored");
    tcase_add_loop_test(tests, sound_slot_is_checked_once_and_reused, 0, 3 * ARCHITECTURES);
    tcase_add_loop_test(tests, slot_of_a_changed_context_is_recomputed, 0, GROSS_CHANGES + 1);
    tcase_add_loop_test(tests, slot_after_a_context_shift_is_recomputed, 0, COUNT(shifts));
    tcase_add_loop_test(tests, long_slot_of_a_model_that_cannot_go_back_is_recomputed, REWINDABLE,
                        ARCHITECTURES);
    tcase_add_loop_test(tests, session_from_before_probes_is_reused_or_replaced, 0, 3);
    tcase_add_loop_test(tests, sessions_of_both_ends_of_the_builds_are_reused, 0, 2);
    tcase_add_loop_test(tests, session_of_a_build_that_computes_otherwise_is_replaced, 0, 2);
    tcase_add_loop_test(tests, overflow_spoils_no_other_prompt, 0, 9);
    return suite;
}
