/* The state on its way out of llama.cpp and into it. This program's definitions of two of
 * llama.cpp's functions come before the library's, and pass the calls on. */
#include "llama/chat.h"

#include <dlfcn.h>

#define INTERPOSED __attribute__((visibility("default")))

/* In the state of one cell of the llama model. */
static const size_t fields[] = {
    0,                                      /* the prefix */
    8,                                      /* streams */
    12,                                     /* cells */
    20,                                     /* the cell's count of ids */
    28,                                     /* whether V is transposed */
    32,                                     /* layers */
    LLAMA_STATE_SEQ_VERSION >= 4 ? 48 : 40, /* bytes in a row */
};

static const size_t *changed_field;
static size_t bytes_taken, bytes_withheld;

INTERPOSED size_t llama_state_seq_get_data(struct llama_context *context, uint8_t *state,
                                           size_t size, llama_seq_id sequence)
{
    __typeof__(llama_state_seq_get_data) *real = dlsym(RTLD_NEXT, __func__);
    size_t written = real(context, state, size, sequence);
    bytes_taken += written;
    if (changed_field)
        state[*changed_field] += 3;
    return written;
}

INTERPOSED size_t llama_state_seq_set_data(struct llama_context *context, const uint8_t *state,
                                           size_t size, llama_seq_id sequence)
{
    __typeof__(llama_state_seq_set_data) *real = dlsym(RTLD_NEXT, __func__);
    return real(context, state, size - bytes_withheld, sequence);
}

START_TEST(save_takes_only_the_new_tokens_through_the_scratch_sequence)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 100);
    for (int i = 0; i < 3; i++) {
        if (i == 1)
            resume_all(running, &talk);
        if (i == 2)
            assert_ok(kvk_llama_evict(running->adapter, 0, 4, 50, KVK_LLAMA_EVICT));
        decode(running, &talk, 2);
        bytes_taken = 0;
        save(running, &talk);
        int64_t row = token_bytes(kvk_llama_layout(running->adapter));
        ck_assert_int_ge((int64_t)bytes_taken, 2 * row);
        ck_assert_int_lt((int64_t)bytes_taken, 3 * row);
    }
}
END_TEST

START_TEST(recurrent_state_is_not_taken_between_intervals)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 10);
    decode(running, &talk, 1);
    bytes_taken = 0;
    save_as(running, &talk, KVK_LLAMA_TOKEN);
    assert_equal(bytes_taken, 0);
}
END_TEST

START_TEST(unknown_layout_is_an_error_that_says_so)
{
    engine *loaded = engine_load(engine_plan((setup){.architecture = LLAMA}));
    changed_field = &fields[_i];
    assert_fails(kvk_llama_open(store, loaded->context, &loaded->options, &loaded->adapter),
                 KVK_UNSUPPORTED, "not recognised");
    changed_field = NULL;
    assert_that(cells_are_empty(loaded, 0), "something was left in the sequence");
}
END_TEST

START_TEST(unknown_layout_is_not_saved)
{
    engine *running = engine_start((setup){.architecture = LLAMA});
    chat talk = chat_saved(running, "chat", 10);
    decode(running, &talk, 1);
    changed_field = &fields[COUNT(fields) - 1];
    assert_refused(
        kvk_llama_save(running->adapter, 0, prompt_of(&talk), KVK_LLAMA_TURN, NULL, NULL),
        KVK_UNSUPPORTED, "not recognised");
    changed_field = NULL;
    assert_that(cells_are_empty(running, 3), "something was left in the scratch sequence");
}
END_TEST

/* llama.cpp itself leaves cells behind when a state ends early. */
START_TEST(state_that_llama_cpp_rejects_leaves_the_sequence_empty)
{
    engine *running = engine_start((setup){.architecture = _i});
    chat talk = chat_saved(running, "chat", 30);
    logits expected = decode(running, &talk, 1);
    bytes_withheld = 10;
    assert_fails(kvk_llama_resume(running->adapter, 0, prompt_of(&talk), NULL), KVK_NO_SPACE,
                 "llama.cpp");
    bytes_withheld = 0;
    assert_that(cells_are_empty(running, 0), "something was left in the sequence");
    assert_close_logits(decode(running, &talk, 0), expected);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("state");
    TCase *tests = add_engine_case(suite, "state");
    tcase_add_loop_test(tests, save_takes_only_the_new_tokens_through_the_scratch_sequence, 0,
                        STATELESS);
    tcase_add_loop_test(tests, recurrent_state_is_not_taken_between_intervals, STATELESS,
                        ARCHITECTURES);
    tcase_add_loop_test(tests, unknown_layout_is_an_error_that_says_so, 0, COUNT(fields));
    tcase_add_test(tests, unknown_layout_is_not_saved);
    tcase_add_loop_test(tests, state_that_llama_cpp_rejects_leaves_the_sequence_empty, 0,
                        ARCHITECTURES);
    return suite;
}
