/* What a context's owner does to it through llama.cpp gives right logits or an error. */
#include "llama/chat.h"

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
    return suite;
}
