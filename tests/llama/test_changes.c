/* Settings that the adapter is not told of, made before it is opened or after. */
#include "llama/chat.h"

enum {
    TOKENS = 40
};

static setup setup_of(int change, sequences kind)
{
    setup wanted = setup_for(change);
    wanted.sequences = kind;
    return wanted;
}

static engine *start_changed(setup wanted, int change)
{
    return engine_join(engine_change(engine_load(engine_plan(wanted)), change));
}

START_TEST(undeclared_change_is_another_model)
{
    chat talk = chat_saved(start_changed(setup_for(_i), _i), "chat", TOKENS);
    engine *plain = engine_start(setup_for(_i));
    assert_misses(plain, &talk, KVK_OTHER_MODEL, "undeclared");
    decode(plain, &talk, 0);
    assert_refused(try_save(plain, &talk), KVK_WRONG_MODEL, "undeclared");
    assert_takes(start_changed(setup_for(_i), _i), &talk, TOKENS);
    int stronger_or_weaker = (_i + GROSS_CHANGES) % CAUSAL_CHANGES;
    assert_misses(start_changed(setup_for(_i), stronger_or_weaker), &talk, KVK_OTHER_MODEL,
                  "probe");
}
END_TEST

START_TEST(change_beside_a_declared_one_is_another_model)
{
    engine *engines[] = {engine_plan(setup_for(_i)), engine_plan(setup_for(_i))};
    for (size_t i = 0; i < 2; i++) {
        engines[i]->options.fields = (const kvk_field[]){{"declared", "something"}};
        engines[i]->options.field_count = 1;
        engine_join(i ? engine_load(engines[i]) : engine_change(engine_load(engines[i]), _i));
    }
    chat talk = chat_saved(engines[0], "chat", TOKENS);
    assert_misses(engines[1], &talk, KVK_OTHER_MODEL, "probe");
}
END_TEST

START_TEST(override_without_the_models_parameters_is_another_model)
{
    static const struct llama_model_kv_override overrides[][2] = {
        {{LLAMA_KV_OVERRIDE_TYPE_FLOAT, "llama.rope.freq_base", .val_f64 = 10100}},
        {{LLAMA_KV_OVERRIDE_TYPE_FLOAT, "llama.rope.scaling.factor", .val_f64 = 1.01}},
        {{LLAMA_KV_OVERRIDE_TYPE_FLOAT, "llama.attention.layer_norm_rms_epsilon", .val_f64 = 0.5}}};
    engine *overridden = engine_plan((setup){.architecture = LLAMA});
    overridden->model_params.kv_overrides = overrides[_i];
    overridden->options.model_params = NULL;
    chat talk = chat_saved(engine_join(engine_load(overridden)), "chat", TOKENS);
    assert_misses(engine_start((setup){.architecture = LLAMA}), &talk, KVK_OTHER_MODEL, "probe");
}
END_TEST

START_TEST(path_of_other_weights_is_another_model)
{
    engine *other = engine_plan((setup){.architecture = LLAMA});
    engine *plain = engine_start((setup){.architecture = LLAMA});
    snprintf(other->path, sizeof other->path, "%s", model_file("llama-other"));
    other->options.model_path = plain->path;
    chat talk = chat_saved(engine_join(engine_load(other)), "chat", TOKENS);
    assert_misses(plain, &talk, KVK_OTHER_MODEL, "probe");
}
END_TEST

/* The change is undone before the save, and is there for a prompt or for one token. */
START_TEST(what_a_later_change_computed_is_not_saved)
{
    int change = _i % CHANGES;
    setup wanted = setup_of(change, _i / CHANGES % SEQUENCE_KINDS);
    engine *running = engine_start(wanted), *alike = engine_load(engine_plan(wanted));
    chat talk = chat_saved(running, "chat", 8);
    decode(running, &talk, 1);
    engine_decode(alike, 0, talk.ids, (kvk_range){0, 9});

    logits actual =
        decode(engine_change(running, change), &talk, _i < CHANGES * SEQUENCE_KINDS ? 1 : TOKENS);
    engine_decode(engine_change(alike, change), 0, talk.ids, (kvk_range){9, talk.count});
    assert_close_logits(actual, engine_logits(alike));
    engine_change_back(running);
    decode(running, &talk, 1);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "changed", "open the adapter again");

    assert_equal(resume(running, &talk).tokens, 8);
    decode(running, &talk, 0);
    save(running, &talk);
    assert_takes(engine_start(wanted), &talk, talk.count);
}
END_TEST

START_TEST(what_the_owner_computed_under_a_later_change_is_not_saved)
{
    int change = _i % CHANGES;
    engine *running = engine_change(engine_start(setup_of(change, _i / CHANGES)), change);
    chat talk = chat_of("chat", TOKENS);
    engine_decode(running, 0, talk.ids, (kvk_range){0, TOKENS});
    if (change < GROSS_CHANGES)
        engine_change_back(running);
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "sequence 0");
}
END_TEST

START_TEST(later_change_gets_no_cache_from_before_it)
{
    int change = _i % CHANGES;
    chat talk = chat_saved(engine_start(setup_for(change)), "chat", TOKENS);
    engine *running = engine_start(setup_for(change));
    bool has_decoded = _i >= CHANGES;
    if (has_decoded)
        decode(running, &(chat){.salt = 1}, 3);
    engine_change(running, change);
    if (has_decoded)
        resume_all(running, &talk);
    else
        assert_misses(running, &talk, KVK_OTHER_MODEL, "open the adapter again");
    logits actual = decode(running, &talk, 1);
    assert_same_logits(actual, recompute(running, &talk));
}
END_TEST

START_TEST(change_that_another_sequence_showed_gets_no_cache_from_before_it)
{
    engine *running = engine_start(setup_for(LORA));
    chat talk = chat_saved(running, "chat", TOKENS), other = {.sequence = 1, .salt = 1};
    resume_all(running, &talk);
    decode(engine_change(running, LORA), &other, 3);
    logits actual = decode(running, &talk, 1);
    assert_close_logits(actual, recompute(running, &talk));
}
END_TEST

START_TEST(change_to_a_recurrent_model_is_noticed)
{
    engine *running = engine_start((setup){JAMBA, .sequences = _i});
    engine *alike = engine_load(engine_plan((setup){JAMBA, .sequences = _i}));
    chat talk = chat_saved(running, "chat", 8);
    engine_decode(alike, 0, talk.ids, (kvk_range){0, 8});
    logits actual = decode(engine_change(running, FAINT_CONTROL_VECTOR), &talk, 1);
    engine_decode(engine_change(alike, FAINT_CONTROL_VECTOR), 0, talk.ids, (kvk_range){8, 9});
    assert_same_logits(actual, engine_logits(alike));
    assert_equal(cells_digest(running, 0), cells_digest(alike, 0));
    assert_refused(try_save(running, &talk), KVK_CONFLICT, "changed");
}
END_TEST

START_TEST(steady_context_computes_nothing_for_checks)
{
    engine *running = engine_start((setup){_i % ARCHITECTURES, .sequences = _i % SEQUENCE_KINDS});
    chat talk = chat_saved(running, "chat", 20);
    int64_t before = engine_work(running);
    for (int i = 0; i < 5; i++) {
        assert_equal(resume_all(running, &talk).tokens, talk.count);
        decode(running, &talk, 20);
        decode(running, &talk, 1);
        save(running, &talk);
    }
    assert_equal(engine_work(running) - before, 5 * 21);
}
END_TEST

START_TEST(first_resume_computes_nothing_if_all_is_declared)
{
    chat talk = chat_saved(engine_start(setup_for(LORA)), "chat", TOKENS);
    engine *running = engine_plan(setup_for(LORA));
    running->options.all_declared = true;
    assert_equal(resume_all(engine_join(engine_load(running)), &talk).tokens, TOKENS);
    assert_equal(engine_work(running), 5);
    logits actual = decode(engine_change(running, LORA), &talk, 1);
    assert_same_logits(actual, recompute(running, &talk));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("changes");
    TCase *tests = add_engine_case(suite, "changes");
    tcase_add_loop_test(tests, undeclared_change_is_another_model, 0, CAUSAL_CHANGES);
    tcase_add_loop_test(tests, change_beside_a_declared_one_is_another_model, 0, GROSS_CHANGES);
    tcase_add_loop_test(tests, override_without_the_models_parameters_is_another_model, 0, 3);
    tcase_add_test(tests, path_of_other_weights_is_another_model);
    tcase_add_loop_test(tests, what_a_later_change_computed_is_not_saved, 0,
                        2 * CHANGES * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, what_the_owner_computed_under_a_later_change_is_not_saved, 0,
                        CHANGES * SEQUENCE_KINDS);
    tcase_add_loop_test(tests, later_change_gets_no_cache_from_before_it, 0, 2 * CHANGES);
    tcase_add_test(tests, change_that_another_sequence_showed_gets_no_cache_from_before_it);
    tcase_add_loop_test(tests, change_to_a_recurrent_model_is_noticed, 0, SEQUENCE_KINDS);
    tcase_add_loop_test(tests, steady_context_computes_nothing_for_checks, 0, 2 * ARCHITECTURES);
    tcase_add_test(tests, first_resume_computes_nothing_if_all_is_declared);
    return suite;
}
