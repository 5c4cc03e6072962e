/* A prompt that parts from a saved conversation reuses what came before. */
#include "llama/chat.h"

/* Where the parts of two_turns() begin. */
enum {
    FIRST_QUESTION = 30,
    FIRST_HEADER = 50,
    FIRST_ANSWER = 53,
    SECOND_QUESTION = 80,
    SECOND_HEADER = 100,
    SECOND_ANSWER = 103,
    END = 130
};

static void take_turn(const engine *running, chat *talk, int64_t header, int64_t end)
{
    chat_say(talk, header - talk->count);
    chat_mark(talk);
    decode(running, talk, 3);
    while (talk->count < end) {
        decode(running, talk, 3);
        save_as(running, talk, KVK_LLAMA_TOKEN);
    }
    save(running, talk);
}

static chat two_turns(const engine *running)
{
    chat talk = chat_of("chat", FIRST_QUESTION);
    chat_mark(&talk);
    take_turn(running, &talk, FIRST_HEADER, SECOND_QUESTION);
    take_turn(running, &talk, SECOND_HEADER, END);
    return talk;
}

/* Models that cannot go back reuse only up to `checkpoint`. What follows is saved in its turn. */
static void assert_reuses(architecture kind, chat *talk, int64_t agreeing, int64_t checkpoint)
{
    engine *running = engine_start((setup){.architecture = kind});
    assert_equal(resume(running, talk).tokens, kind < REWINDABLE ? agreeing : checkpoint);
    logits actual = decode(running, talk, 0);
    save(running, talk);

    engine *other = engine_start((setup){.architecture = kind});
    assert_close_logits(actual, recompute(other, talk));
    assert_resumes(other, running, talk, ROUNDING);
}

START_TEST(regenerating_reuses_all_before_the_answer)
{
    chat talk = two_turns(engine_start((setup){.architecture = _i}));
    chat_part(&talk, SECOND_ANSWER);
    assert_reuses(_i, &talk, SECOND_ANSWER - 1, SECOND_HEADER);
}
END_TEST

START_TEST(editing_a_turn_reuses_the_turns_before)
{
    chat talk = two_turns(engine_start((setup){.architecture = _i}));
    chat_part(&talk, SECOND_QUESTION + 5);
    chat_say(&talk, 20);
    assert_reuses(_i, &talk, SECOND_QUESTION + 5, FIRST_HEADER);
}
END_TEST

START_TEST(stripped_thinking_reuses_all_before_that_answer)
{
    chat talk = two_turns(engine_start((setup){.architecture = _i}));
    chat whole = talk;
    chat_part(&talk, SECOND_ANSWER);
    for (int64_t i = SECOND_ANSWER + 15; i < END; i++)
        talk.ids[talk.count++] = whole.ids[i];
    chat_say(&talk, 20);
    chat_mark(&talk);
    chat_say(&talk, 3);
    assert_reuses(_i, &talk, SECOND_ANSWER, SECOND_HEADER);
}
END_TEST

START_TEST(another_chat_reuses_the_system_prompt)
{
    chat talk = two_turns(engine_start((setup){.architecture = _i}));
    talk.session = "another";
    chat_part(&talk, FIRST_QUESTION + 2);
    chat_say(&talk, 10);
    assert_reuses(_i, &talk, FIRST_QUESTION + 2, FIRST_QUESTION);
    assert_equal(describe(store, "chat").position, END);
}
END_TEST

/* The whole prompt is read in one call, as when a client sends its history. */
START_TEST(checkpoints_are_taken_while_reading_a_prompt)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_of("chat", 0);
    for (int i = 0; i < 3; i++) {
        chat_say(&talk, 35);
        chat_mark(&talk);
    }
    decode(running, &talk, 20);
    chat_part(&talk, 100);
    chat_say(&talk, 5);
    assert_reuses(_i, &talk, 100, 70);
}
END_TEST

START_TEST(save_can_ask_for_a_checkpoint)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 25);
    save_as(running, &talk, KVK_LLAMA_CHECKPOINT);
    decode(running, &talk, 40);
    save(running, &talk);
    chat_part(&talk, 30);
    chat_say(&talk, 5);
    assert_reuses(_i, &talk, 30, 25);
}
END_TEST

START_TEST(fork_resumes_and_leaves_its_parent_alone)
{
    chat talk = two_turns(engine_start((setup){.architecture = _i}));
    int64_t at = _i < REWINDABLE ? FIRST_ANSWER : FIRST_HEADER;
    assert_ok(kvk_fork(store, "chat", "fork", at, NULL, NULL));
    int64_t revision = describe(store, "chat").revision;
    talk.session = "fork";
    chat_part(&talk, at);
    chat_say(&talk, 9);
    assert_reuses(_i, &talk, at, at);
    assert_equal(describe(store, "chat").revision, revision);
}
END_TEST

START_TEST(match_finds_what_the_adapter_saved)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, NULL, 40);
    chat_say(&talk, 10);
    kvk_prompt prompt = kvk_prompt_init(kvk_llama_model(running->adapter), talk.ids, talk.count);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse;
    assert_ok(kvk_match(snapshot, &prompt, &reuse));
    assert_equal(reuse->tokens, 40);
    kvk_snapshot_end(snapshot);
    assert_reuses(_i, &talk, 40, 40);
}
END_TEST

START_TEST(trimmed_session_resumes_with_what_is_left)
{
    engine *original = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(original, "chat", 100);
    assert_ok(kvk_trim(store, "chat", 30, 4, NULL));
    assert_equal(llama_memory_seq_rm(original->memory, 0, 4, 70), true);

    engine *restored = engine_start((setup){.architecture = _i});
    assert_equal(resume_all(restored, &talk).held, 34);
    assert_resumes(restored, original, &talk, ROUNDING);
    save(restored, &talk);
    assert_resumes(original, restored, &talk, ROUNDING);
}
END_TEST

START_TEST(scopes_share_nothing)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = {.scope = "one"};
    decode(running, &talk, 20);
    save(running, &talk);
    assert_equal(resume_all(running, &talk).tokens, 20);
    talk.scope = "another";
    kvk_llama_reuse reused = resume_all(running, &talk);
    assert_equal(reused.tokens, 0);
    ck_assert_str_eq(reused.session, "");
    assert_that(cells_are_empty(running, 0), "the sequence was not emptied");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("reuse");
    TCase *tests = add_engine_case(suite, "reuse");
    tcase_add_loop_test(tests, regenerating_reuses_all_before_the_answer, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, editing_a_turn_reuses_the_turns_before, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, stripped_thinking_reuses_all_before_that_answer, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, another_chat_reuses_the_system_prompt, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, checkpoints_are_taken_while_reading_a_prompt, REWINDABLE,
                        ARCHITECTURES);
    tcase_add_loop_test(tests, save_can_ask_for_a_checkpoint, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, fork_resumes_and_leaves_its_parent_alone, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, match_finds_what_the_adapter_saved, 0, ARCHITECTURES);
    tcase_add_loop_test(tests, trimmed_session_resumes_with_what_is_left, 0, ATTENDING);
    tcase_add_test(tests, scopes_share_nothing);
    return suite;
}
