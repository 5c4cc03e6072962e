/* What is restored is what was computed, however the contexts are set up. */
#include "llama/chat.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SAVED = 90,
    LATER = 4
};

/* Saves in pieces of several sizes, and notes how the chat would have gone on. */
static void live_and_die(setup wanted)
{
    reopen_store();
    engine *running = engine_start(wanted);
    chat talk = chat_saved(running, "chat", 70);
    while (talk.count < SAVED) {
        decode(running, &talk, talk.count < 80 ? 1 : 5);
        save(running, &talk);
    }
    logits later[LATER];
    for (size_t i = 0; i < LATER; i++)
        later[i] = decode(running, &talk, 1);
    write_file("later", later, sizeof later);
    _exit(0);
}

START_TEST(new_process_gets_identical_logits)
{
    setup wanted = {_i % ARCHITECTURES, .sequences = _i / ARCHITECTURES};
    pid_t child = fork();
    if (child == 0)
        live_and_die(wanted);
    int status;
    assert_equal(waitpid(child, &status, 0), child);
    assert_equal(status, 0);

    engine *running = engine_start(wanted);
    chat talk = chat_of("chat", SAVED);
    kvk_llama_reuse reused = resume_all(running, &talk);
    assert_equal(reused.tokens, SAVED);
    assert_equal(reused.held, SAVED);
    ck_assert_str_eq(reused.session, "chat");
    size_t size;
    logits *later = read_file("later", &size);
    for (size_t i = 0; i < LATER; i++)
        assert_same_logits(decode(running, &talk, 1), later[i]);
    free(later);
}
END_TEST

/* Otherwise the tolerance of the other tests would hide a wrong cache. */
START_TEST(logits_depend_on_an_earlier_token)
{
    engine *running = engine_load(engine_plan((setup){.architecture = _i}));
    chat talk = chat_of(NULL, 30);
    logits original = recompute(running, &talk);
    talk.ids[24] = talk.ids[0];
    ck_assert_float_gt(logits_distance(recompute(running, &talk), original), 2 * ROUNDING);
}
END_TEST

START_TEST(decoding_gives_what_llama_cpp_alone_gives)
{
    engine *running = engine_start((setup){.architecture = _i});
    assert_that(cells_are_empty(running, 0), "opening left something in the sequence");
    chat talk = chat_of("chat", 0);
    logits actual = decode(running, &talk, 150);
    assert_close_logits(actual, recompute(running, &talk));
}
END_TEST

static const enum ggml_type quantised[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};

START_TEST(quantised_caches_come_back_identical)
{
    enum ggml_type type = quantised[_i / ATTENDING];
    setup wanted = {_i % ATTENDING, .keys = type, .values = type};
    engine *original = engine_start(wanted);
    chat talk = chat_saved(original, "chat", 12);
    decode(original, &talk, 3);
    save(original, &talk);
    assert_resumes(engine_start(wanted), original, &talk, 0);
}
END_TEST

START_TEST(flash_attention_may_differ_between_save_and_restore)
{
    setup wanted = {_i % ATTENDING, .no_flash = _i / ATTENDING};
    engine *first = engine_start(wanted);
    chat talk = chat_saved(first, "chat", 37);
    wanted.no_flash = !wanted.no_flash;
    engine *second = engine_start(wanted);
    assert_resumes(second, first, &talk, ROUNDING);

    decode(second, &talk, 5);
    save(second, &talk);
    assert_resumes(first, second, &talk, ROUNDING);
}
END_TEST

START_TEST(transposed_values_come_back_identical)
{
    setup wanted = {_i % ATTENDING, .no_flash = true};
    if (_i >= ATTENDING && wanted.architecture != DEEPSEEK2)
        wanted.keys = GGML_TYPE_Q8_0;
    engine *original = engine_start(wanted);
    chat talk = chat_saved(original, "chat", 11);
    decode(original, &talk, 3);
    save(original, &talk);
    assert_resumes(engine_start(wanted), original, &talk, 0);
}
END_TEST

START_TEST(any_sequence_of_any_context_can_resume)
{
    engine *original = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(original, "chat", 40);
    uint64_t cells = cells_digest(original, 0);
    logits expected = decode(original, &talk, 1);
    for (sequences kind = UNIFIED; kind < SEQUENCE_KINDS; kind++) {
        engine *other = engine_start((setup){_i, kind, .full_window = true});
        talk.sequence = kind == SINGLE ? 0 : 2;
        assert_equal(resume(other, &talk).tokens, 40);
        assert_equal(cells_digest(other, talk.sequence), cells);
        assert_close_logits(decode(other, &talk, 0), expected);
    }
}
END_TEST

START_TEST(interleaved_sequences_stay_apart)
{
    setup wanted = {_i % ARCHITECTURES, .sequences = _i / ARCHITECTURES};
    engine *original = engine_start(wanted);
    chat talks[] = {{"a", .sequence = 0, .salt = 0},
                    {"b", .sequence = 1, .salt = 1},
                    {"c", .sequence = 2, .salt = 2}};
    for (int64_t turn = 0; turn < 12; turn++) {
        decode(original, &talks[turn % 3], 1 + turn);
        save(original, &talks[turn % 3]);
    }
    engine *restored = engine_start(wanted);
    for (int i = 0; i < 4; i++)
        assert_equal(resume_all(restored, &talks[2 - i % 3]).tokens, talks[2 - i % 3].count);
    for (llama_seq_id i = 0; i < 3; i++) {
        assert_equal(cells_digest(restored, i), cells_digest(original, i));
        logits expected = decode(original, &talks[i], 1);
        assert_close_logits(decode(restored, &talks[i], 0), expected);
    }
    if (original->options.scratch >= 0)
        assert_that(cells_are_empty(original, 3), "the scratch sequence is in use");
}
END_TEST

/* The window cache has 256 cells, so it wraps twice. */
START_TEST(wrapped_window_comes_back)
{
    setup wanted = {_i % 2 ? GEMMA3 : LFM2, _i / 2 % 2 ? SINGLE : WITH_SCRATCH, .cells = 768,
                    .no_flash = _i / 4};
    engine *original = engine_start(wanted);
    engine *restored = engine_start(wanted);
    chat talk = chat_saved(original, "chat", 250);
    for (int i = 0; i < 4; i++) {
        decode(original, &talk, 3);
        save(original, &talk);
    }
    assert_resumes(restored, original, &talk, ROUNDING);
    decode(original, &talk, 257);
    save(original, &talk);
    assert_holds(store, "chat", 1, "504-519");
    assert_resumes(restored, original, &talk, ROUNDING);
}
END_TEST

START_TEST(large_window_cache_restores_into_a_small_one)
{
    engine *large = engine_start((setup){GEMMA3, .full_window = true});
    chat talk = chat_saved(large, "chat", 300);
    assert_resumes(engine_start((setup){.architecture = GEMMA3}), large, &talk, ROUNDING);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("restore");
    TCase *tests = add_engine_case(suite, "restore");
    tcase_add_loop_test(tests, new_process_gets_identical_logits, 0,
                        ARCHITECTURES * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, logits_depend_on_an_earlier_token, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, decoding_gives_what_llama_cpp_alone_gives, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, quantised_caches_come_back_identical, 0, 2 * ATTENDING);
    tcase_add_loop_test(tests, flash_attention_may_differ_between_save_and_restore, 0,
                        2 * ATTENDING);
    tcase_add_loop_test(tests, transposed_values_come_back_identical, 0, 2 * ATTENDING);
    tcase_add_loop_test(tests, any_sequence_of_any_context_can_resume, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, interleaved_sequences_stay_apart, 0, ARCHITECTURES * SINGLE);
    tcase_add_loop_test(tests, wrapped_window_comes_back, 0, 8);
    tcase_add_test(tests, large_window_cache_restores_into_a_small_one);
    return suite;
}
