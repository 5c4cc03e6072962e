/* Contexts that fill up, and evict, shift or refuse. */
#include "llama/any_model.h"
#include "llama/chat.h"

#include <stdio.h>

enum {
    CELLS = 256 /* llama.cpp's smallest cache */
};

static const kvk_llama_room ways[] = {KVK_LLAMA_AUTO, KVK_LLAMA_EVICT, KVK_LLAMA_SHIFT};

/* The two engines take turns, so each goes on from what the other saved. */
static void fill_repeatedly(setup wanted)
{
    engine *engines[] = {engine_start(wanted), engine_start(wanted)};
    chat talk = chat_saved(engines[0], "chat", 240);
    for (int round = 0; round < 2; round++) {
        engine *running = engines[round % 2];
        for (int i = 0; i < 10; i++) {
            decode(running, &talk, 12);
            save_as(running, &talk, i < 9 ? KVK_LLAMA_TOKEN : KVK_LLAMA_TURN);
        }
        kvk_session session = describe(store, "chat");
        assert_equal(session.position, talk.count);
        if (wanted.architecture < ATTENDING) {
            ck_assert_int_le(session.seq_len, CELLS);
            assert_equal(session.history.kept.at[0].begin, 0);
            assert_equal(session.history.kept.at[0].end, 4);
            ck_assert_int_ne(session.inexact_from, KVK_UNSET);
        }
        assert_equal(engine_position(running, 0) < talk.count, wanted.when_full == KVK_LLAMA_SHIFT);
        assert_resumes(engines[1 - round % 2], running, &talk, ROUNDING);
    }
}

START_TEST(full_context_evicts_again_and_again)
{
    fill_repeatedly(
        (setup){_i, _i % 2 ? WITH_SCRATCH : SINGLE, CELLS, .when_full = ways[_i / 2 % 2]});
}
END_TEST

static const setup shifting[] = {
    {LLAMA, .sequences = WITH_SCRATCH},
    {LLAMA, SEPARATE, .no_flash = true},
    {LLAMA, .keys = GGML_TYPE_Q8_0, .values = GGML_TYPE_Q8_0},
    {DEEPSEEK2, .sequences = WITH_SCRATCH},
    {GEMMA3, .full_window = true},
    {JAMBA, .sequences = WITH_SCRATCH},
};

START_TEST(full_context_shifts_again_and_again)
{
    setup wanted = shifting[_i];
    wanted.cells = CELLS;
    wanted.when_full = KVK_LLAMA_SHIFT;
    fill_repeatedly(wanted);
}
END_TEST

START_TEST(prompt_longer_than_the_context_is_read)
{
    setup wanted = {_i, .cells = CELLS};
    engine *running = engine_start(wanted);
    chat talk = chat_of("chat", 20);
    chat_mark(&talk);
    chat_say(&talk, 400);
    chat_mark(&talk);
    decode(running, &talk, 3);
    save(running, &talk);
    assert_resumes(engine_start(wanted), running, &talk, ROUNDING);
}
END_TEST

START_TEST(regenerating_after_making_room_reuses_all_before_the_answer)
{
    setup wanted = {_i, SINGLE, .full_window = true};
    engine *running = engine_start(wanted);
    chat talk = chat_saved(running, "chat", 60);
    bool shift = _i == LLAMA || _i == GEMMA3 || _i == JAMBA;
    assert_ok(kvk_llama_evict(running->adapter, 0, 4, 20, ways[1 + shift]));
    chat_say(&talk, 10);
    chat_mark(&talk);
    logits expected = decode(running, &talk, 1);
    decode(running, &talk, 30);
    save(running, &talk);

    chat_part(&talk, 71);
    assert_equal(resume(running, &talk).tokens, 70);
    assert_close_logits(decode(running, &talk, 0), expected);
    assert_equal(save(running, &talk).position, 71);
}
END_TEST

START_TEST(auto_shifts_before_positions_pass_the_trained_length)
{
    static const struct llama_model_kv_override overrides[2] = {
        {LLAMA_KV_OVERRIDE_TYPE_INT, "llama.context_length", {.val_i64 = 400}}};
    engine *running = engine_plan((setup){LLAMA, .cells = CELLS});
    running->model_params.kv_overrides = overrides;
    engine_join(engine_load(running));
    chat talk = chat_of("chat", 0);
    while (talk.count < 900) {
        decode(running, &talk, 10);
        ck_assert_int_le(engine_position(running, 0), 400);
    }
    assert_equal(save(running, &talk).position, 900);
}
END_TEST

/* Build 9222 names a kind of RoPE for StarCoder, so a shift would turn keys that have none. */
START_TEST(learned_positions_stay_within_their_table)
{
    engine *running = engine_plan((setup){LLAMA, .when_full = ways[_i / 2]});
    snprintf(running->path, sizeof running->path, "%s", model_file(_i % 2 ? "starcoder" : "gpt2"));
    engine_join(engine_load(running));
    chat talk = chat_saved(running, "chat", 100);
    chat_say(&talk, 150);
    if (llama_model_rope_type(running->model) != LLAMA_ROPE_TYPE_NONE) {
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_LIMIT,
                     "100 positions");
        assert_fails(kvk_llama_evict(running->adapter, 0, 4, 50, KVK_LLAMA_SHIFT), KVK_UNSUPPORTED,
                     "cannot shift");
    } else if (ways[_i / 2] == KVK_LLAMA_EVICT) {
        assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_LIMIT, "shift");
    } else {
        decode(running, &talk, 0);
        save(running, &talk);
        assert_equal(resume_all(running, &talk).tokens, 250);
        decode(running, &talk, 60);
    }
}
END_TEST

START_TEST(full_context_may_refuse)
{
    setup wanted = {_i, .cells = CELLS, .when_full = KVK_LLAMA_REFUSE};
    engine *running = engine_start(wanted);
    chat talk = chat_of("chat", 0);
    decode(running, &talk, CELLS);
    chat_say(&talk, 1);
    assert_fails(kvk_llama_decode(running->adapter, 0, prompt_of(&talk)), KVK_LIMIT, "256");
    chat_part(&talk, CELLS);
    save(running, &talk);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);

    engine *larger = engine_start((setup){.architecture = _i});
    assert_equal(resume_all(larger, &talk).tokens, CELLS);
    assert_equal(cells_digest(larger, 0), cells_digest(running, 0));
}
END_TEST

START_TEST(evicting_does_what_llama_cpp_alone_does)
{
    bool shift = _i;
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_saved(running, "chat", 100);
    assert_ok(kvk_llama_evict(running->adapter, 0, 6, 20, ways[1 + shift]));

    engine *plain = engine_load(engine_plan((setup){.architecture = LLAMA}));
    recompute(plain, &talk);
    llama_memory_seq_rm(plain->memory, 0, 6, 80);
    int32_t gap = shift ? 74 : 0;
    llama_memory_seq_add(plain->memory, 0, 80, -1, -gap);

    logits actual = decode(running, &talk, 1);
    engine_decode(plain, 0, talk.ids + gap, (kvk_range){100 - gap, 101 - gap});
    assert_close_logits(actual, engine_logits(plain));
    save(running, &talk);
    assert_holds(store, "chat", 0, "0-5 80-100");
    assert_resumes(engine_start((setup){.architecture = LLAMA}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(save_waits_until_a_shift_has_turned_the_keys)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_saved(running, "chat", 60);
    assert_ok(kvk_llama_evict(running->adapter, 0, 4, 20, KVK_LLAMA_SHIFT));
    assert_refused(try_save(running, &talk), KVK_BUSY, "decode");
    decode(running, &talk, 1);
    save(running, &talk);
    assert_resumes(engine_start((setup){.architecture = LLAMA}), running, &talk, ROUNDING);
}
END_TEST

START_TEST(resuming_drops_a_shift_that_was_not_decoded)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    engine *other = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_saved(other, "chat", 60);
    resume_all(running, &talk);
    assert_ok(kvk_llama_evict(running->adapter, 0, 4, 20, KVK_LLAMA_SHIFT));
    assert_resumes(running, other, &talk, 0);
    assert_equal(save(running, &talk).seq_len, 61);
}
END_TEST

START_TEST(context_that_cannot_shift_says_so)
{
    engine *running = engine_start((setup){.architecture = _i ? GEMMA3 : QWEN2VL});
    chat talk = chat_saved(running, "chat", 60);
    uint64_t cells = cells_digest(running, 0);
    assert_fails(kvk_llama_evict(running->adapter, 0, 4, 20, KVK_LLAMA_SHIFT), KVK_UNSUPPORTED,
                 "shift");
    assert_equal(cells_digest(running, 0), cells);
    decode(running, &talk, 1);
    assert_equal(save(running, &talk).seq_len, 61);
}
END_TEST

/* Each way of losing the base, or of never having had one, must keep the session to itself. */
START_TEST(inexact_cache_serves_no_other_chat)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_of("chat", 0);
    decode(running, &talk, 60);
    if (_i / 2)
        save(running, &talk);
    assert_ok(kvk_llama_evict(running->adapter, 0, 4, 20, ways[1 + _i % 2]));
    decode(running, &talk, 10);
    save(running, &talk);
    if (_i / 2 == 2) {
        resume_all(running, &talk);
        assert_ok(kvk_delete(store, &talk.session, 1));
        decode(running, &talk, 1);
        save(running, &talk);
    }
    ck_assert_int_ne(describe(store, "chat").inexact_from, KVK_UNSET);

    engine *other = engine_start((setup){.architecture = LLAMA});
    assert_resumes(other, running, &talk, ROUNDING);
    talk.session = "another";
    ck_assert_int_le(resume(other, &talk).tokens, 60);
    logits actual = decode(other, &talk, 0);
    assert_close_logits(actual, recompute(other, &talk));
}
END_TEST

START_TEST(deleted_session_is_stored_again_after_eviction)
{
    setup wanted = {_i, .cells = CELLS};
    engine *running = engine_start(wanted);
    chat talk = chat_saved(running, "chat", 300);
    assert_ok(kvk_delete(store, &talk.session, 1));
    decode(running, &talk, 2);
    save(running, &talk);
    assert_resumes(engine_start(wanted), running, &talk, ROUNDING);
}
END_TEST

START_TEST(tokens_removed_by_the_user_leave_the_session)
{
    setup wanted = {LLAMA, .sequences = _i / 2};
    engine *running = engine_start(wanted);
    chat talk = chat_saved(running, "chat", 60);
    llama_memory_seq_rm(running->memory, 0, _i % 2 ? 7 : 0, 40);
    decode(running, &talk, 3);
    save(running, &talk);
    assert_holds(store, "chat", 0, _i % 2 ? "0-6 40-62" : "40-62");
    ck_assert_int_ne(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_resumes(engine_start(wanted), running, &talk, ROUNDING);
}
END_TEST

START_TEST(two_holes_are_refused)
{
    engine *running = engine_start((setup){LLAMA, .sequences = _i});
    chat talk = chat_saved(running, "chat", 60);
    llama_memory_seq_rm(running->memory, 0, 5, 10);
    llama_memory_seq_rm(running->memory, 0, 20, 30);
    decode(running, &talk, 1);
    assert_refused(try_save(running, &talk), KVK_UNSUPPORTED, "");
}
END_TEST

/* Its sliding layers see the tokens since a multiple of 8,192, and llama.cpp drops the others. */
START_TEST(chunked_attention_resumes_just_past_a_chunks_start)
{
    static llama_token ids[8192 + 6];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = (llama_token)(i * i % ANY_VOCABULARY);
    write_any_model("chunked.gguf", "llama4",
                    "expert_count=2 expert_used_count=2 expert_feed_forward_length=32 "
                    "interleave_moe_layer_step=2");
    engine *engines[2];
    kvk_llama_prompt prompt = kvk_llama_prompt_init("chat", ids, COUNT(ids) - 1);
    for (size_t i = 0; i < 2; i++) {
        engines[i] = engine_plan((setup){0});
        strcpy(engines[i]->path, "chunked.gguf");
        engine_join(engine_load(engines[i]));
    }
    engine_decode(engines[0], 0, ids, (kvk_range){8100, prompt.count});
    assert_ok(kvk_llama_save(engines[0]->adapter, 0, &prompt, KVK_LLAMA_TURN, NULL, NULL));
    prompt.count++;
    const kvk_llama_reuse *reused = NULL;
    assert_ok(kvk_llama_resume(engines[1]->adapter, 0, &prompt, &reused));
    assert_equal(reused->tokens, prompt.count - 1);
    logits last[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        assert_ok(kvk_llama_decode(engines[i]->adapter, 0, &prompt));
        memcpy(last[i].at, llama_get_logits_ith(engines[i]->context, -1),
               ANY_VOCABULARY * sizeof(float));
    }
    expect_logits(HERE, last[1], last[0], logits_distance(last[0], (logits){{0}}) / 100);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("room");
    TCase *tests = add_engine_case(suite, "room");
    tcase_add_loop_test(tests, full_context_evicts_again_and_again, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, full_context_shifts_again_and_again, 0, COUNT(shifting));
    tcase_add_loop_test(tests, prompt_longer_than_the_context_is_read, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, regenerating_after_making_room_reuses_all_before_the_answer, 0,
                        ARCHITECTURES);
    tcase_add_test(tests, auto_shifts_before_positions_pass_the_trained_length);
    tcase_add_loop_test(tests, learned_positions_stay_within_their_table, 0, 2 * COUNT(ways));
    tcase_add_loop_test(tests, full_context_may_refuse, 0, LFM2);
    tcase_add_loop_test(tests, evicting_does_what_llama_cpp_alone_does, 0, 2);
    tcase_add_loop_test(tests, save_waits_until_a_shift_has_turned_the_keys, 0, SEQUENCE_KINDS);
    tcase_add_test(tests, resuming_drops_a_shift_that_was_not_decoded);
    tcase_add_loop_test(tests, context_that_cannot_shift_says_so, 0, 2);
    tcase_add_loop_test(tests, inexact_cache_serves_no_other_chat, 0, 6);
    tcase_add_loop_test(tests, deleted_session_is_stored_again_after_eviction, 0, ATTENDING);
    tcase_add_loop_test(tests, tokens_removed_by_the_user_leave_the_session, 0, 2 * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, two_holes_are_refused, 0, SEQUENCE_KINDS);
    tcase_add_test(add_engine_case(suite, "chunks"),
                   chunked_attention_resumes_just_past_a_chunks_start);
    return suite;
}
