/* A cache goes only into a context that would have computed the same. */
#include "llama/chat.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    TOKENS = 12
};

static const setup plain = {.architecture = LLAMA};
static const setup quantised = {LLAMA, .keys = GGML_TYPE_Q8_0, .values = GGML_TYPE_Q8_0};

static engine *plan_on(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    engine *planned = engine_plan(plain);
    memcpy(planned->path, copy, sizeof copy);
    return planned;
}

static void copy_model(const char *name, const char *to)
{
    size_t size;
    void *bytes = read_file(model_file(name), &size);
    write_file(to, bytes, size);
    free(bytes);
}

static void assert_foreign(const engine *running)
{
    chat talk = chat_of("chat", TOKENS);
    kvk_llama_reuse reused = resume_all(running, &talk);
    assert_equal(reused.tokens, 0);
    assert_equal(reused.reason, KVK_OTHER_MODEL);
    assert_that(cells_are_empty(running, 0), "something was loaded");
}

static void assert_familiar(const engine *running)
{
    chat talk = chat_of("chat", TOKENS);
    assert_equal(resume_all(running, &talk).tokens, TOKENS);
}

START_TEST(other_weights_of_the_same_shape_differ)
{
    chat_saved(engine_start(plain), "chat", TOKENS);
    const char *name = _i ? "llama-one-weight" : "llama-other";
    assert_foreign(engine_join(engine_load(plan_on(model_file(name)))));
}
END_TEST

START_TEST(renamed_copy_is_the_same_model)
{
    chat_saved(engine_start(plain), "chat", TOKENS);
    copy_model("llama", "a copy.bin");
    assert_familiar(engine_join(engine_load(plan_on("a copy.bin"))));
}
END_TEST

START_TEST(file_overwritten_in_place_is_read_again)
{
    copy_model("llama", "model.gguf");
    chat_saved(engine_join(engine_load(plan_on("model.gguf"))), "chat", TOKENS);
    copy_model("llama-one-weight", "model.gguf");
    assert_foreign(engine_join(engine_load(plan_on("model.gguf"))));
}
END_TEST

/* Neither tmpfs nor a page that is already dirty gives the file new times. */
START_TEST(large_file_changed_through_a_map_is_read_again)
{
    const size_t padded = 65 << 20;
    size_t size;
    char *changed = read_file(model_file("llama-one-weight"), &size);
    char *original = read_file(model_file("llama"), &size);
    const int files[] = {memfd_create("model", 0), open("model.gguf", O_RDWR | O_CREAT, 0600)};
    char *maps[2];
    for (size_t i = 0; i < 2; i++) {
        assert_equal(ftruncate(files[i], (off_t)padded), 0);
        maps[i] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, files[i], 0);
        ck_assert_ptr_ne(maps[i], MAP_FAILED);
        memcpy(maps[i], original, size);
    }
    sleep(3); /* a younger file's digest is never remembered */
    for (size_t i = 0; i < 2; i++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", files[i]);
        chat_saved(engine_join(engine_load(plan_on(path))), "chat", TOKENS);
        memcpy(maps[i], changed, size);
        assert_foreign(engine_join(engine_load(plan_on(path))));
        assert_equal(munmap(maps[i], size) + close(files[i]), 0);
    }
    free(changed);
    free(original);
}
END_TEST

START_TEST(each_rope_setting_differs)
{
    engine *engines[] = {engine_plan(plain), engine_plan(plain)};
    for (int i = 0; i < 2; i++) {
        engines[i]->params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_YARN;
        engines[i]->params.rope_freq_scale = 0.5F;
    }
    struct llama_context_params *changed = &engines[1]->params;
    float *numbers[] = {&changed->rope_freq_base,  &changed->rope_freq_scale,
                        &changed->yarn_ext_factor, &changed->yarn_attn_factor,
                        &changed->yarn_beta_fast,  &changed->yarn_beta_slow};
    if (_i < 6)
        *numbers[_i] = 3;
    else if (_i == 6)
        changed->yarn_orig_ctx = 128;
    else
        changed->rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_LINEAR;
    chat_saved(engine_join(engine_load(engines[0])), "chat", TOKENS);
    assert_foreign(engine_join(engine_load(engines[1])));
}
END_TEST

/* Stored sessions have these texts, so they must not change. */
START_TEST(settings_keep_their_spelling)
{
    static const struct llama_model_kv_override overrides[5] = {
        {LLAMA_KV_OVERRIDE_TYPE_INT, "i", .val_i64 = -3},
        {LLAMA_KV_OVERRIDE_TYPE_FLOAT, "f", .val_f64 = 0.1},
        {LLAMA_KV_OVERRIDE_TYPE_BOOL, "b", .val_bool = true},
        {LLAMA_KV_OVERRIDE_TYPE_STR, "s", .val_str = "text"}};
    engine *planned = plan_on(model_file("long-rope"));
    planned->model_params.kv_overrides = overrides;
    planned->params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_YARN;
    planned->params.rope_freq_base = 5000;
    planned->params.rope_freq_scale = 0.1F;
    planned->params.yarn_ext_factor = 1;
    planned->params.yarn_attn_factor = 2;
    planned->params.yarn_beta_fast = 3;
    planned->params.yarn_beta_slow = 4;
    planned->params.yarn_orig_ctx = 128;
    const kvk_model *model = kvk_llama_model(engine_join(engine_load(planned))->adapter);
    char text[512] = "";
    for (size_t i = 3; i < model->field_count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s=%s;", model->fields[i].key,
                 model->fields[i].value);
    ck_assert_str_eq(text, "rope_scaling_type=2;rope_freq_base=5000;rope_freq_scale=0.1000000015;"
                           "yarn_ext_factor=1;yarn_attn_factor=2;yarn_beta_fast=3;yarn_beta_slow=4;"
                           "yarn_orig_ctx=128;rope_factors=for 512 tokens;override.i=-3;"
                           "override.f=0.10000000000000001;override.b=true;override.s=text;");
    assert_equal(kvk_llama_model(engine_start(plain)->adapter)->field_count, 3);
}
END_TEST

static engine *start_long_rope(uint32_t cells)
{
    engine *planned = plan_on(model_file("long-rope"));
    planned->params.n_ctx = cells;
    return engine_join(engine_load(planned));
}

START_TEST(long_rope_differs_on_the_two_sides_of_its_original_length)
{
    engine *original = start_long_rope(512), *small = start_long_rope(256);
    chat talk = chat_saved(original, "chat", TOKENS);
    assert_foreign(small);
    assert_resumes(start_long_rope(1024), original, &talk, 0);
    logits with_long = engine_logits(original);
    assert_that(logits_distance(recompute(small, &talk), with_long) > ROUNDING, "they are alike");
}
END_TEST

START_TEST(cache_types_differ)
{
    chat_saved(engine_start(quantised), "chat", TOKENS);
    assert_foreign(engine_start(plain));
    assert_foreign(engine_start((setup){LLAMA, .keys = GGML_TYPE_Q8_0}));
    assert_foreign(engine_start((setup){LLAMA, .keys = GGML_TYPE_Q4_0, .values = GGML_TYPE_Q8_0}));
}
END_TEST

/* An engine of the new types would have rotated the rows, and one of the old cannot read them. */
START_TEST(converted_session_is_loaded_only_when_converted_back)
{
    chat_saved(engine_start(plain), "chat", TOKENS);
    for (int back = 0; back < 2; back++) {
        kvk_snapshot *snapshot = begin_snapshot(store);
        kvk_convert_options options = kvk_convert_options_init(back ? KVK_F16 : KVK_Q8_0);
        assert_ok(kvk_convert(find_session(snapshot, "chat"), store, "new", &options, NULL));
        kvk_snapshot_end(snapshot);
        assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
        assert_ok(kvk_rename(store, "new", "chat"));
        assert_foreign(engine_start(quantised));
        (back ? assert_familiar : assert_foreign)(engine_start(plain));
    }
}
END_TEST

START_TEST(rotation_matters_only_to_quantised_caches)
{
    setup wanted = _i ? quantised : plain;
    unsetenv("LLAMA_ATTN_ROT_DISABLE");
    chat_saved(engine_start(wanted), "chat", TOKENS);
    setenv("LLAMA_ATTN_ROT_DISABLE", "0", 1);
    assert_familiar(engine_start(wanted));
    setenv("LLAMA_ATTN_ROT_DISABLE", "1", 1);
    (_i ? assert_foreign : assert_familiar)(engine_start(wanted));
    unsetenv("LLAMA_ATTN_ROT_DISABLE");
}
END_TEST

static engine *start_overridden(double base)
{
    static struct llama_model_kv_override overrides[2] = {
        {.tag = LLAMA_KV_OVERRIDE_TYPE_FLOAT, .key = "llama.rope.freq_base"}};
    overrides[0].val_f64 = base;
    engine *planned = engine_plan(plain);
    planned->model_params.kv_overrides = overrides;
    return engine_join(engine_load(planned));
}

START_TEST(overridden_metadata_differs)
{
    chat_saved(start_overridden(1000000), "chat", TOKENS);
    assert_familiar(start_overridden(1000000));
    assert_foreign(start_overridden(1000001));
    assert_foreign(engine_start(plain));
}
END_TEST

static engine *start_adapted(const char *path, float scale)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    engine *loaded = engine_load(engine_plan(plain));
    struct llama_adapter_lora *lora = llama_adapter_lora_init(loaded->model, copy);
    ck_assert_ptr_nonnull(lora);
    assert_equal(llama_set_adapters_lora(loaded->context, &lora, 1, &scale), 0);
    loaded->options.loras = &(kvk_llama_lora){copy, scale};
    loaded->options.lora_count = 1;
    return engine_join(loaded);
}

START_TEST(lora_adapters_and_their_scales_differ)
{
    engine *original = start_adapted(model_file("lora"), 1);
    chat talk = chat_saved(original, "chat", TOKENS);
    assert_foreign(engine_start(plain));
    assert_foreign(start_adapted(model_file("lora"), 0.5F));
    assert_foreign(start_adapted(model_file("lora-other"), 1));
    copy_model("lora", "renamed.gguf");
    assert_resumes(start_adapted("renamed.gguf", 1), original, &talk, 0);
}
END_TEST

static engine *start_steered(const char *vector)
{
    engine *loaded = engine_load(engine_plan(plain));
    loaded->options.fields = &(kvk_field){"control_vector", vector};
    loaded->options.field_count = 1;
    return engine_join(loaded);
}

START_TEST(the_users_fields_differ)
{
    chat_saved(start_steered("happy"), "chat", TOKENS);
    assert_familiar(start_steered("happy"));
    assert_foreign(start_steered("sad"));
    assert_foreign(engine_start(plain));
}
END_TEST

START_TEST(another_model_replaces_a_session_only_when_told)
{
    chat talk = chat_saved(engine_start(plain), "chat", TOKENS);
    engine *other = engine_join(engine_load(plan_on(model_file("llama-other"))));
    resume(other, &talk);
    decode(other, &talk, 0);
    kvk_llama_prompt *prompt = prompt_of(&talk);
    assert_refused(kvk_llama_save(other->adapter, 0, prompt, KVK_LLAMA_TURN, NULL, NULL),
                   KVK_WRONG_MODEL, "chat");
    prompt->replace = true;
    assert_ok(kvk_llama_save(other->adapter, 0, prompt, KVK_LLAMA_TURN, NULL, NULL));
    assert_familiar(other);
    assert_foreign(engine_start(plain));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("fingerprint");
    TCase *tests = add_engine_case(suite, "fingerprint");
    tcase_add_loop_test(tests, other_weights_of_the_same_shape_differ, 0, 2);
    tcase_add_test(tests, renamed_copy_is_the_same_model);
    tcase_add_test(tests, file_overwritten_in_place_is_read_again);
    tcase_add_test(tests, large_file_changed_through_a_map_is_read_again);
    tcase_add_loop_test(tests, each_rope_setting_differs, 0, 8);
    tcase_add_test(tests, settings_keep_their_spelling);
    tcase_add_test(tests, long_rope_differs_on_the_two_sides_of_its_original_length);
    tcase_add_test(tests, cache_types_differ);
    tcase_add_test(tests, converted_session_is_loaded_only_when_converted_back);
    tcase_add_loop_test(tests, rotation_matters_only_to_quantised_caches, 0, 2);
    tcase_add_test(tests, overridden_metadata_differs);
    tcase_add_test(tests, lora_adapters_and_their_scales_differ);
    tcase_add_test(tests, the_users_fields_differ);
    tcase_add_test(tests, another_model_replaces_a_session_only_when_told);
    return suite;
}
