/* What cannot be done is an error, after which the context still works. */
#include "llama/chat.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static kvk_status save_prompt(const engine *running, llama_seq_id sequence,
                              const kvk_llama_prompt *prompt)
{
    return kvk_llama_save(running->adapter, sequence, prompt, KVK_LLAMA_TURN, NULL, NULL);
}

/* Changes a bit of the session's last tensor wherever the file has it. */
static void damage(const char *name)
{
    uint8_t bytes[64];
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, name);
    if (session->state_count) {
        assert_ok(kvk_read_state(session, session->state_count - 2, &(kvk_range){0, 64}, bytes));
    } else {
        kvk_view view;
        uint32_t last = (uint32_t)session->layout.layer_count - 1;
        assert_ok(kvk_view_rows(session, last, 0, session->position - 1, &view));
        memcpy(bytes, view.data, sizeof bytes);
    }
    kvk_snapshot_end(snapshot);
    kvk_close(store);

    size_t size;
    uint8_t *file = read_file(DATA_PATH, &size);
    for (size_t at = 0; at + sizeof bytes <= size; at++)
        if (file[at] == bytes[0] && memcmp(file + at, bytes, sizeof bytes) == 0)
            flip_bit(DATA_PATH, (int64_t)at);
    free(file);
    store = open_store(STORE_PATH);
}

START_TEST(damage_is_a_miss_that_saving_heals)
{
    engine *running = engine_start((setup){.architecture = _i / 2});
    chat talk = chat_saved(running, "chat", 40);
    logits expected = decode(running, &talk, 1);
    kvk_llama_close(running->adapter);
    llama_memory_clear(running->memory, true);
    damage("chat");

    engine_join(running);
    decode(running, &(chat){.salt = 1}, 5);
    talk.session = _i % 2 ? "chat" : "other";
    assert_misses(running, &talk, KVK_UNSOUND, "chat");
    assert_close_logits(decode(running, &talk, 0), expected);
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = _i / 2}), running, &talk, ROUNDING);
    if (_i % 2 == 0)
        assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
}
END_TEST

/* LONG tokens of its cache are loaded in two pieces. */
static engine *start_for_pieces(architecture which, int32_t threads)
{
    engine *planned = engine_plan((setup){which, .cells = 2048});
    /* A setup cannot ask for this type, whose number is 0. */
    planned->params.type_k = planned->params.type_v = GGML_TYPE_F32;
    planned->params.n_threads_batch = threads;
    return engine_join(engine_load(planned));
}

enum {
    LONG = 1500
};

START_TEST(damage_in_a_later_piece_is_a_miss)
{
    engine *first = start_for_pieces(LLAMA, 1);
    chat talk = chat_saved(first, "chat", LONG);
    kvk_llama_close(first->adapter);
    first->adapter = NULL;
    damage("chat");
    engine *running = start_for_pieces(LLAMA, 1 + _i);
    /* Either thread may come to the damage. */
    for (int i = 0; i < 8; i++) {
        assert_misses(running, &talk, KVK_UNSOUND, "layer 1");
        assert_that(cells_are_empty(running, running->options.scratch), "a piece was left");
    }
    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
}
END_TEST

START_TEST(pieces_are_joined_once_all_of_them_fit)
{
    architecture which = _i / 2 ? QWEN2VL : LLAMA;
    engine *first = start_for_pieces(which, 1), *running = start_for_pieces(which, 1 + _i % 2);
    chat talk = chat_saved(first, "chat", LONG);
    chat other = {.sequence = 1, .salt = 1};
    decode(running, &other, 600);
    assert_fails(kvk_llama_resume(running->adapter, 0, prompt_of(&talk), NULL), KVK_NO_SPACE,
                 "1499 cells");
    assert_that(cells_are_empty(running, 0) && cells_are_empty(running, running->options.scratch),
                "a piece was left");
    llama_memory_seq_rm(running->memory, 1, -1, -1);
    assert_resumes(running, first, &talk, ROUNDING);
}
END_TEST

typedef struct resuming {
    engine *running;
    const kvk_llama_prompt *prompt;
    kvk_status status;
} resuming;

static void *resume_while_cancelled(void *context)
{
    resuming *work = context;
    pthread_cancel(pthread_self());
    work->status = kvk_llama_resume(work->running->adapter, 0, work->prompt, NULL);
    pthread_testcancel();
    return NULL;
}

START_TEST(cancelled_thread_finishes_its_pieces_first)
{
    engine *first = start_for_pieces(LLAMA, 1), *running = start_for_pieces(LLAMA, 2);
    chat talk = chat_saved(first, "chat", LONG);
    /* Only a thread that has to wait for the other would be ended there. */
    for (int i = 0; i < 16; i++) {
        resuming work = {running, prompt_of(&talk), KVK_CANCELLED};
        pthread_t thread;
        void *result = NULL;
        assert_equal(pthread_create(&thread, NULL, resume_while_cancelled, &work), 0);
        pthread_join(thread, &result);
        assert_equal(work.status, KVK_OK);
        assert_that(result == PTHREAD_CANCELED, "the cancellation was lost");
    }
    assert_resumes(running, first, &talk, ROUNDING);
}
END_TEST

START_TEST(prefix_too_long_for_the_context_is_not_loaded)
{
    chat talk = chat_saved(engine_start((setup){.architecture = _i}), "chat", 270);
    engine *small = engine_start((setup){_i, .cells = 256});
    assert_equal(resume_all(small, &talk).tokens, 0);
    assert_that(cells_are_empty(small, 0), "something was loaded");
    decode(small, &talk, 1);
    save(small, &talk);
    assert_resumes(engine_start((setup){_i, .cells = 256}), small, &talk, ROUNDING);
}
END_TEST

START_TEST(cache_filled_by_another_sequence_has_no_space)
{
    engine *running = engine_start((setup){_i, .cells = 256});
    chat talk = chat_saved(running, "chat", 100);
    logits expected = decode(running, &talk, 1);
    llama_memory_clear(running->memory, true);
    chat other = {.sequence = 1, .salt = 1};
    decode(running, &other, 200);
    uint64_t cells = cells_digest(running, 1);

    assert_fails(kvk_llama_resume(running->adapter, 0, prompt_of(&talk), NULL), KVK_NO_SPACE, "");
    assert_that(cells_are_empty(running, 0), "something was left in the sequence");
    assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_NO_SPACE, "");
    assert_equal(cells_digest(running, 1), cells);

    llama_memory_seq_rm(running->memory, 1, -1, -1);
    assert_close_logits(decode(running, &talk, 0), expected);
}
END_TEST

static bool count_down(void *left)
{
    return --*(int64_t *)left < 0;
}

START_TEST(cancelled_decode_goes_on_later)
{
    engine *running = engine_start((setup){.architecture = _i});
    int64_t left = INT64_MAX;
    llama_set_abort_callback(running->context, count_down, &left);
    chat talk = chat_of("chat", 100);
    logits expected = recompute(running, &talk);
    int64_t steps = INT64_MAX - left;

    for (int64_t tenths = 1; tenths < 10; tenths += 4) {
        left = INT64_MAX;
        resume(running, &talk);
        left = steps * tenths / 10;
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_CANCELLED, "");
        left = INT64_MAX;
        assert_close_logits(decode(running, &talk, 0), expected);
    }
}
END_TEST

START_TEST(bad_sequence_ids_are_refused)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_saved(running, "chat", 10);
    const kvk_llama_prompt *prompt = prompt_of(&talk);
    llama_seq_id count = (llama_seq_id)running->params.n_seq_max;
    llama_seq_id bad[] = {-1, INT32_MIN, count, 256, INT32_MAX, _i == WITH_SCRATCH ? 3 : -2};
    for (size_t i = 0; i < COUNT(bad); i++) {
        assert_fails(kvk_llama_resume(running->adapter, bad[i], prompt, NULL), KVK_INVALID,
                     "sequence");
        assert_fails(kvk_llama_decode(running->adapter, bad[i], prompt), KVK_INVALID, "sequence");
        assert_fails(save_prompt(running, bad[i], prompt), KVK_INVALID, "sequence");
        assert_fails(kvk_llama_evict(running->adapter, bad[i], 1, 1, KVK_LLAMA_EVICT), KVK_INVALID,
                     "sequence");
    }
    assert_equal(engine_position(running, 0), 10);
}
END_TEST

START_TEST(bad_prompts_are_refused)
{
    engine *running = engine_start((setup){.architecture = _i ? MAMBA : LLAMA});
    chat talk = chat_of("chat", 10);
    kvk_llama_prompt bad[6];
    for (size_t i = 0; i < COUNT(bad); i++)
        bad[i] = *prompt_of(&talk);
    bad[0].size = 0;
    bad[1].count = -1;
    bad[2].ids = NULL;
    bad[3].sinks = -2;
    bad[4].checkpoints = NULL;
    bad[4].checkpoint_count = bad[5].checkpoint_count = 2;
    bad[5].checkpoints = (int64_t[]){7, 3};
    for (size_t i = 0; i <= COUNT(bad); i++) {
        set_context("prompt %zu", i);
        const kvk_llama_prompt *prompt = i < COUNT(bad) ? &bad[i] : NULL;
        assert_fails(kvk_llama_resume(running->adapter, 0, prompt, NULL), KVK_INVALID, "");
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt), KVK_INVALID, "");
        assert_refused(save_prompt(running, 0, prompt), KVK_INVALID, "");
    }
    for (int i = 0; i < 2; i++) {
        talk.ids[5] = i ? VOCABULARY : -1;
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_INVALID, "token");
    }
}
END_TEST

START_TEST(bad_arguments_are_refused)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_saved(running, "chat", 10);
    const kvk_llama_prompt *prompt = prompt_of(&talk);
    kvk_llama *adapter = running->adapter;
    assert_fails(kvk_llama_resume(NULL, 0, prompt, NULL), KVK_INVALID, "");
    assert_fails(kvk_llama_decode(NULL, 0, prompt), KVK_INVALID, "");
    assert_fails(kvk_llama_save(NULL, 0, prompt, KVK_LLAMA_TURN, NULL, NULL), KVK_INVALID, "");
    assert_fails(kvk_llama_evict(NULL, 0, 1, 1, KVK_LLAMA_EVICT), KVK_INVALID, "");
    assert_fails(kvk_llama_save(adapter, 0, prompt, 3, NULL, NULL), KVK_INVALID, "");
    assert_fails(kvk_llama_evict(adapter, 0, -1, 1, KVK_LLAMA_EVICT), KVK_INVALID, "");
    assert_fails(kvk_llama_evict(adapter, 0, 1, 0, KVK_LLAMA_EVICT), KVK_INVALID, "");
    assert_fails(kvk_llama_evict(adapter, 0, 1, 1, 4), KVK_INVALID, "");
    assert_ok(kvk_llama_evict(adapter, 0, INT64_MAX, INT64_MAX, KVK_LLAMA_EVICT));
    assert_ok(kvk_llama_evict(adapter, 1, 1, 1, KVK_LLAMA_SHIFT));
    kvk_llama_close(NULL);
    assert_resumes(engine_start((setup){.architecture = LLAMA}), running, &talk, 0);
}
END_TEST

START_TEST(prompt_that_is_not_the_sequences_is_refused)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 20);
    decode(running, &talk, 5);
    for (int64_t parting = 10; parting < 25; parting += 12) {
        chat other = talk;
        chat_part(&other, parting);
        chat_say(&other, 25 - parting);
        assert_refused(save_prompt(running, 0, prompt_of(&other)), KVK_CONFLICT, "resume");
        chat_say(&other, 1);
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&other)), KVK_CONFLICT,
                     "resume");
    }
    chat longer = talk;
    chat_say(&longer, 1);
    assert_refused(save_prompt(running, 0, prompt_of(&longer)), KVK_INVALID, "26", "25");
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = _i}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(prompts_of_no_token_and_of_one_work)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_of("chat", 0);
    assert_equal(resume(running, &talk).tokens, 0);
    assert_equal(resume_all(running, &talk).tokens, 0);
    decode(running, &talk, 1);
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = _i}), running, &talk, 0);
}
END_TEST

static kvk_status try_open(kvk_store *handle, struct llama_context *context,
                           const kvk_llama_options *options)
{
    kvk_llama *adapter = (kvk_llama *)&adapter;
    kvk_status status = kvk_llama_open(handle, context, options, &adapter);
    assert_that(!adapter, "the adapter is not NULL");
    return status;
}

START_TEST(bad_options_are_refused)
{
    engine *loaded = engine_load(engine_plan((setup){.architecture = LLAMA}));
    assert_fails(try_open(NULL, loaded->context, &loaded->options), KVK_INVALID, "");
    assert_fails(try_open(store, NULL, &loaded->options), KVK_INVALID, "");
    assert_fails(try_open(store, loaded->context, NULL), KVK_INVALID, "");

    write_file("text.gguf", "no model", 8);
    kvk_llama_options bad[11];
    for (size_t i = 0; i < COUNT(bad); i++)
        bad[i] = loaded->options;
    bad[0].size = 0;
    bad[1].model_path = NULL;
    bad[2].model_path = "text.gguf";
    bad[3].model_path = model_file("gemma3");
    bad[4].context_params = NULL;
    bad[5].scratch = 4;
    bad[6].state_interval = -1;
    bad[7].when_full = 4;
    bad[8].lora_count = 1;
    bad[9].field_count = 1;
    bad[10].loras = &(kvk_llama_lora){NULL, 1};
    bad[10].lora_count = 1;
    for (size_t i = 0; i < COUNT(bad); i++) {
        set_context("options %zu", i);
        assert_fails(try_open(store, loaded->context, &bad[i]), KVK_INVALID, "");
    }
    kvk_llama_options missing = loaded->options;
    missing.model_path = "missing.gguf";
    assert_fails(try_open(store, loaded->context, &missing), KVK_NOT_FOUND, "missing.gguf");
    chat_saved(engine_join(loaded), "chat", 5);
}
END_TEST

/* What lies past a struct's size is not the caller's. */
START_TEST(structs_of_an_earlier_release_end_at_their_size)
{
    engine *running = engine_load(engine_plan((setup){.architecture = LLAMA}));
    running->options.size = offsetof(kvk_llama_options, state_interval);
    running->options.state_interval = -1;
    engine_join(running);
    chat talk = chat_of("chat", 10);
    kvk_llama_prompt prompt = chat_prompt(&talk);
    prompt.size = offsetof(kvk_llama_prompt, sinks);
    prompt.sinks = -1;
    kvk_update also = kvk_update_init(NULL);
    also.size = offsetof(kvk_update, expect_position);
    also.expect_position = 7;
    assert_ok(kvk_llama_resume(running->adapter, 0, &prompt, NULL));
    assert_ok(kvk_llama_decode(running->adapter, 0, &prompt));
    assert_ok(kvk_llama_save(running->adapter, 0, &prompt, KVK_LLAMA_TURN, &also, NULL));
    assert_takes(running, &talk, 10);
}
END_TEST

START_TEST(file_replaced_since_it_was_loaded_is_refused)
{
    size_t size;
    engine *loaded = engine_plan((setup){.architecture = LLAMA});
    strcpy(loaded->path, "model.gguf");
    for (int i = 0; i < 2; i++) {
        void *bytes = read_file(model_file(i ? "llama-one-weight" : "llama"), &size);
        write_file("new.gguf", bytes, size);
        free(bytes);
        assert_equal(rename("new.gguf", loaded->path), 0);
        if (i == 0)
            engine_load(loaded);
        usleep(20000); /* a tick of the clock of files */
    }
    assert_fails(try_open(store, loaded->context, &loaded->options), KVK_INVALID, "load it again");
}
END_TEST

START_TEST(context_that_is_not_causal_is_refused)
{
    engine *loaded = engine_plan((setup){.architecture = LLAMA});
    if (_i)
        loaded->params.attention_type = LLAMA_ATTENTION_TYPE_NON_CAUSAL;
    engine_change(engine_load(loaded), NOT_CAUSAL);
    assert_fails(try_open(store, loaded->context, &loaded->options), KVK_UNSUPPORTED, "causal");
}
END_TEST

START_TEST(opening_leaves_sequences_in_use_alone)
{
    engine *loaded = engine_load(engine_plan((setup){LLAMA, .sequences = _i}));
    chat talk = chat_of("chat", 10);
    recompute(loaded, &talk);
    uint64_t cells = cells_digest(loaded, 0);
    if (_i == SINGLE)
        assert_fails(try_open(store, loaded->context, &loaded->options), KVK_INVALID, "empty");
    else
        assert_equal(save(engine_join(loaded), &talk).position, 10);
    assert_equal(cells_digest(loaded, 0), cells);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("refusals");
    TCase *tests = add_engine_case(suite, "refusals");
    tcase_add_loop_test(tests, damage_is_a_miss_that_saving_heals, 0, 2 * ARCHITECTURES);
    tcase_add_loop_test(tests, prefix_too_long_for_the_context_is_not_loaded, 0, LFM2);
    tcase_add_loop_test(tests, cache_filled_by_another_sequence_has_no_space, 0, LFM2);
    tcase_add_loop_test(tests, cancelled_decode_goes_on_later, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, bad_sequence_ids_are_refused, 0, SEQUENCE_KINDS);
    tcase_add_loop_test(tests, bad_prompts_are_refused, 0, 2);
    tcase_add_test(tests, bad_arguments_are_refused);
    tcase_add_loop_test(tests, prompt_that_is_not_the_sequences_is_refused, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, prompts_of_no_token_and_of_one_work, 0, ARCHITECTURES);
    tcase_add_test(tests, bad_options_are_refused);
    tcase_add_test(tests, structs_of_an_earlier_release_end_at_their_size);
    tcase_add_test(tests, file_replaced_since_it_was_loaded_is_refused);
    tcase_add_loop_test(tests, context_that_is_not_causal_is_refused, 0, 2);
    tcase_add_loop_test(tests, opening_leaves_sequences_in_use_alone, 0, SEQUENCE_KINDS);

    TCase *pieces = add_engine_case(suite, "pieces");
    tcase_add_loop_test(pieces, damage_in_a_later_piece_is_a_miss, 0, 2);
    tcase_add_loop_test(pieces, pieces_are_joined_once_all_of_them_fit, 0, 4);
    tcase_add_test(pieces, cancelled_thread_finishes_its_pieces_first);
    return suite;
}
