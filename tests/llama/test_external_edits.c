/* What a context's owner does to it through llama.cpp gives right logits or an error. */
#include "llama/chat.h"

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static kvk_status try_decode(const engine *running, const chat *talk)
{
    return kvk_llama_decode(running->adapter, talk->sequence, prompt_of(talk));
}

static chat chat_decoded(const engine *running, int64_t tokens)
{
    chat talk = chat_of("chat", 0);
    decode(running, &talk, tokens);
    return talk;
}

static chat copy_to_next(const engine *running, chat talk, llama_pos end)
{
    llama_memory_seq_cp(running->memory, talk.sequence, talk.sequence + 1, -1, end);
    talk.sequence++;
    talk.session = "copy";
    return talk;
}

static void assert_goes_on(const engine *running, chat *talk, int64_t tokens)
{
    logits actual = decode(running, talk, tokens);
    engine *plain = engine_load(engine_plan((setup){.architecture = running->architecture}));
    assert_close_logits(actual, recompute(plain, talk));
}

START_TEST(rewind_of_a_sliding_model_needs_its_window)
{
    engine *running = engine_start((setup){GEMMA3, .sequences = SINGLE});
    chat talk = chat_decoded(running, 400);
    int64_t oldest = llama_memory_seq_pos_min(running->memory, 0);
    const int64_t ends[] = {oldest + WINDOW - 1, oldest / 2, oldest + WINDOW - 2, oldest + 1};
    llama_memory_seq_rm(running->memory, 0, (llama_pos)ends[_i], -1);
    chat_part(&talk, ends[_i]);
    chat_say(&talk, 1);
    if (_i >= 2) {
        assert_fails(try_decode(running, &talk), KVK_CONFLICT, "sliding", "resume");
        resume(running, &talk);
    }
    assert_goes_on(running, &talk, 0);
    assert_equal(save(running, &talk).position, talk.count);
}
END_TEST

START_TEST(copied_prefix_of_a_hybrid_model_is_refused)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat copy = copy_to_next(running, chat_decoded(running, 40), 20);
    assert_fails(try_decode(running, &copy), KVK_CONFLICT, "recurrent", "resume");
}
END_TEST

START_TEST(whole_copy_goes_on_and_is_saved)
{
    engine *running = engine_start((setup){_i / 2, .sequences = _i % 2 ? SEPARATE : WITH_SCRATCH});
    chat copy = copy_to_next(running, chat_decoded(running, 40), -1);
    assert_goes_on(running, &copy, 3);
    save(running, &copy);
    assert_resumes(engine_start((setup){.architecture = _i / 2}), running, &copy, ROUNDING);
}
END_TEST

START_TEST(save_waits_until_a_copy_has_its_rows)
{
    engine *running = engine_start((setup){_i, .sequences = SEPARATE});
    chat copy = copy_to_next(running, chat_decoded(running, 40), -1);
    assert_refused(
        kvk_llama_save(running->adapter, 1, prompt_of(&copy), KVK_LLAMA_TURN, NULL, NULL), KVK_BUSY,
        "copy", "decode");
}
END_TEST

START_TEST(copy_of_a_shifted_sequence_is_refused)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_decoded(running, 60);
    assert_ok(kvk_llama_evict(running->adapter, 0, 4, 20, KVK_LLAMA_SHIFT));
    decode(running, &talk, 1);
    chat copy = copy_to_next(running, talk, -1);
    chat_say(&copy, 1);
    assert_fails(try_decode(running, &copy), KVK_CONFLICT, "shifted", "resume");
}
END_TEST

START_TEST(shift_leaves_a_copy_alone)
{
    setup wanted = {(architecture[]){LLAMA, GEMMA3, JAMBA}[_i], .full_window = true};
    engine *running = engine_start(wanted), *alone = engine_start(wanted);
    chat talk = chat_decoded(running, 60), same = chat_decoded(alone, 60);
    chat copy = copy_to_next(running, talk, -1);
    decode(running, &copy, 1);
    for (int64_t window = 30; window >= 20; window -= 10) {
        assert_ok(kvk_llama_evict(running->adapter, 0, 4, window, KVK_LLAMA_SHIFT));
        assert_ok(kvk_llama_evict(alone->adapter, 0, 4, window, KVK_LLAMA_SHIFT));
    }
    assert_close_logits(decode(running, &talk, 1), decode(alone, &same, 1));
    assert_goes_on(running, &copy, 1);
}
END_TEST

START_TEST(shift_with_no_room_for_cells_of_its_own_empties_the_sequence)
{
    engine *running = engine_start((setup){LLAMA, .cells = 256});
    chat copy = copy_to_next(running, chat_decoded(running, 200), -1);
    assert_fails(kvk_llama_evict(running->adapter, 0, 4, 100, KVK_LLAMA_SHIFT), KVK_NO_SPACE, "");
    assert_that(cells_are_empty(running, 0), "something was left in the sequence");
    assert_goes_on(running, &copy, 1);
}
END_TEST

START_TEST(logits_of_another_token_are_not_passed_off)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_decoded(running, 20);
    assert_ok(try_decode(running, &talk));
    chat later = _i ? talk : (chat){.sequence = 1, .salt = 1};
    decode(running, &later, 20);
    llama_memory_seq_rm(running->memory, 0, 20, -1);
    assert_fails(try_decode(running, &talk), KVK_CONFLICT, "logits");
}
END_TEST

START_TEST(reset_counters_are_no_change)
{
    engine *running = engine_start((setup){_i / 2, .sequences = _i % 2 ? SINGLE : WITH_SCRATCH});
    chat other = {.sequence = 1, .salt = 1};
    if (_i % 2 == 0)
        decode(running, &other, 5);
    chat talk = chat_saved(running, "chat", 20);
    for (int turn = 0; turn < 3; turn++) {
        llama_perf_context_reset(running->context);
        assert_equal(resume_all(running, &talk).tokens, talk.count);
        decode(running, &talk, 10);
        assert_equal(llama_perf_context(running->context).n_p_eval, 10);
        decode(running, &talk, 1);
        llama_perf_context_reset(running->context);
        save(running, &talk);
        assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    }
}
END_TEST

/* The owner decodes other tokens in the same places: one or several, before the reset or after. */
START_TEST(reset_counters_hide_no_decode)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_decoded(running, 20), other = talk;
    int64_t begin = _i % 2 ? 10 : 19;
    other.ids[begin] = (other.ids[begin] + 1) % VOCABULARY;
    if (_i < 4)
        llama_perf_context_reset(running->context);
    if (_i / 2 == 1)
        assert_ok(try_decode(running, &talk));
    llama_memory_seq_rm(running->memory, 0, (llama_pos)begin, -1);
    engine_decode(running, 0, other.ids, (kvk_range){begin, 20});
    if (_i == 4)
        llama_perf_context_reset(running->context);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "other ids");
}
END_TEST

static bool is_raised(void *flag)
{
    return *(bool *)flag;
}

START_TEST(save_after_an_interrupt_keeps_the_owners_tokens)
{
    setup wanted = {_i / 2, .sequences = _i % 2 ? SINGLE : WITH_SCRATCH};
    engine *running = engine_start(wanted);
    bool interrupted = false;
    llama_set_abort_callback(running->context, is_raised, &interrupted);
    chat talk = chat_of("chat", 20);
    engine_decode(running, 0, talk.ids, (kvk_range){0, 20});
    interrupted = true;
    save(running, &talk);
    assert_takes(engine_start(wanted), &talk, 20);
}
END_TEST

/* The owner's batch has no outputs, or all. */
START_TEST(save_leaves_the_last_of_the_owners_logits)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_of("chat", 8);
    int8_t outputs[8];
    memset(outputs, _i, sizeof outputs);
    llama_batch tokens = {.n_tokens = 8, .token = talk.ids, .logits = outputs};
    assert_equal(llama_decode(running->context, tokens), 0);
    logits expected = _i ? engine_logits(running) : (logits){0};
    save(running, &talk);
    if (_i)
        assert_same_logits(engine_logits(running), expected);
    assert_takes(running, &talk, 8);
}
END_TEST

START_TEST(declared_context_resumes_beside_the_owners_batch)
{
    engine *running = engine_plan((setup){.architecture = LLAMA});
    running->options.all_declared = true;
    chat talk = chat_saved(engine_join(engine_load(running)), "chat", 20);
    engine_decode(running, 1, talk.ids, (kvk_range){0, 5});
    logits expected = engine_logits(running);
    assert_equal(resume_all(running, &talk).tokens, 20);
    assert_close_logits(*(const logits *)llama_get_logits_ith(running->context, 4), expected);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("external_edits");
    TCase *tests = add_engine_case(suite, "external_edits");
    tcase_add_loop_test(tests, rewind_of_a_sliding_model_needs_its_window, 0, 4);
    tcase_add_loop_test(tests, copied_prefix_of_a_hybrid_model_is_refused, JAMBA, ATTENDING);
    tcase_add_loop_test(tests, whole_copy_goes_on_and_is_saved, 0, 2 * ARCHITECTURES);
    tcase_add_loop_test(tests, save_waits_until_a_copy_has_its_rows, 0, ATTENDING);
    tcase_add_loop_test(tests, copy_of_a_shifted_sequence_is_refused, 0, SINGLE);
    tcase_add_loop_test(tests, shift_leaves_a_copy_alone, 0, 3);
    tcase_add_test(tests, shift_with_no_room_for_cells_of_its_own_empties_the_sequence);
    tcase_add_loop_test(tests, logits_of_another_token_are_not_passed_off, 0, 2);
    tcase_add_loop_test(tests, reset_counters_are_no_change, 0, 2 * ARCHITECTURES);
    tcase_add_loop_test(tests, reset_counters_hide_no_decode, 0, 5);
    tcase_add_loop_test(tests, save_after_an_interrupt_keeps_the_owners_tokens, 0,
                        2 * ARCHITECTURES);
    tcase_add_loop_test(tests, save_leaves_the_last_of_the_owners_logits, 0, 2);
    tcase_add_test(tests, declared_context_resumes_beside_the_owners_batch);
    return suite;
}
