/* The caches of real models, and every dtype. */
#include "support/fixture.h"

static void smollm2_135m(shape *built)
{
    shape_add_attention(built, 30, KVK_BF16, 3, 64);
}

static void llama_3_8b(shape *built)
{
    shape_add_attention(built, 32, KVK_F16, 8, 128);
}

static void gemma_3_27b(shape *built)
{
    for (int layer = 0; layer < 62; layer++) {
        shape_add_attention(built, 1, KVK_BF16, 16, 128);
        if (layer % 6 != 5)
            shape_slide(built, 1024, 0);
    }
}

static void gpt_oss_20b(shape *built)
{
    for (int layer = 0; layer < 24; layer++) {
        shape_add_attention(built, 1, KVK_BF16, 8, 64);
        if (layer % 2 == 0)
            shape_slide(built, 128, 0);
    }
}

static void deepseek_v3(shape *built)
{
    for (uint32_t layer = 0; layer < 61; layer++) {
        shape_add_layer(built, layer);
        shape_add_tensor(built, KVK_BF16, 1, 512);
        shape_add_tensor(built, KVK_BF16, 1, 64);
    }
}

static void deepseek_v3_without_values(shape *built)
{
    for (uint32_t layer = 0; layer < 61; layer++) {
        shape_add_layer(built, layer);
        shape_add_tensor(built, KVK_F16, 1, 576);
    }
}

static void deepseek_v3_with_an_indexer(shape *built)
{
    for (uint32_t layer = 0; layer < 61; layer++) {
        shape_add_layer(built, layer);
        shape_add_tensor(built, KVK_BF16, 1, 512);
        shape_add_tensor(built, KVK_BF16, 1, 64);
        shape_add_tensor(built, KVK_F8_E4M3, 1, 128);
    }
}

static void qwen3_next_80b(shape *built)
{
    for (uint32_t layer = 0; layer < 48; layer++) {
        if (layer % 4 == 3) {
            shape_add_attention(built, 1, KVK_BF16, 2, 256);
        } else {
            shape_add_layer(built, layer);
            shape_add_state(built, KVK_BF16, 8192, 4);
            shape_add_state(built, KVK_F32, 4096, 128);
        }
    }
}

static const struct {
    void (*build)(shape *);
    int64_t token_bytes, prompt;
    const char *first_layer;
} models[] = {
    {smollm2_135m, 23040, 100, "0-102"},
    {llama_3_8b, 128 * KIB, 20, "0-22"},
    {gemma_3_27b, 496 * KIB, 6, "0-8"},
    {gpt_oss_20b, 48 * KIB, 127, "2-129"},
    {deepseek_v3, 70272, 30, "0-32"},
    {deepseek_v3_without_values, 70272, 30, "0-32"},
    {deepseek_v3_with_an_indexer, 78080, 30, "0-32"},
    {qwen3_next_80b, 24 * KIB, 30, NULL},
};

START_TEST(real_models_prefill_decode_and_resume)
{
    shape built = {0};
    models[_i].build(&built);
    const kvk_layout *layout = &built.layout;
    int64_t prompt = models[_i].prompt;
    assert_equal(token_bytes(layout), models[_i].token_bytes);
    apply(&planned((batch_plan){"chat", layout, .tokens = prompt, .form = HEAD_MAJOR,
                                .state_position = count_states(layout) ? prompt : 0})
               ->update);
    for (int64_t i = 1; i <= 3; i++)
        assert_change(grow("chat", layout, 1), prompt + i, 0, prompt + i);
    reopen_store();
    if (models[_i].first_layer)
        assert_holds(store, "chat", 0, models[_i].first_layer);
    assert_intact("chat");
}
END_TEST

START_TEST(layout_comes_back_under_its_true_numbers)
{
    shape built = {.layout.coords = 3};
    shape_add_layer(&built, 3);
    shape_add_tensor(&built, KVK_Q8_0, 2, 64);
    shape_add_tensor(&built, KVK_F32, 1, 5);
    shape_slide(&built, 9, 2);
    shape_add_layer(&built, 4000000000);
    shape_add_tensor(&built, KVK_OPAQUE(20), 1, 18);
    shape_add_state(&built, KVK_I16, 7, 11);
    grow("chat", &built.layout, 12);
    reopen_store();

    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    assert_equal(session->layout.coords, 3);
    assert_equal(session->layout.layer_count, 2);
    assert_equal(session->tensor_count, 3);
    assert_equal(session->state_count, 1);
    for (size_t l = 0; l < 2; l++) {
        const kvk_layer *got = &session->layout.layers[l];
        const kvk_layer *given = &built.layers[l];
        assert_equal(got->number, given->number);
        assert_equal(got->sliding, given->sliding);
        assert_equal(got->window, given->window);
        assert_equal(got->sinks, given->sinks);
        assert_equal(got->tensor_count, given->tensor_count);
        assert_equal(got->state_count, given->state_count);
        for (size_t t = 0; t < given->tensor_count; t++) {
            ck_assert_str_eq(got->tensors[t].name, given->tensors[t].name);
            assert_equal(got->tensors[t].dtype, given->tensors[t].dtype);
            assert_equal(got->tensors[t].heads, given->tensors[t].heads);
            assert_equal(got->tensors[t].head_size, given->tensors[t].head_size);
        }
    }
    const kvk_state_tensor *state = session->layout.layers[1].states;
    ck_assert_str_eq(state->name, "conv");
    ck_assert(state->dtype == KVK_I16 && state->rank == 2);
    ck_assert(state->shape[0] == 7 && state->shape[1] == 11);
    kvk_snapshot_end(snapshot);
    assert_intact("chat");
}
END_TEST

START_TEST(every_dtype_comes_back_byte_for_byte)
{
    kvk_dtype dtype = _i < KVK_Q4_0 ? (kvk_dtype)_i + 1 : KVK_OPAQUE(255 * (_i - KVK_Q4_0));
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 2, dtype, 3, 32);
    for (int form = 0; form < ARRANGEMENTS; form++)
        apply(
            &planned((batch_plan){"chat", layout, 9 * (int64_t)form, 9, .form = (arrangement)form})
                 ->update);
    reopen_store();
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    for (int form = 0; form < ARRANGEMENTS; form++)
        assert_ok(compare_read(session, NULL, NULL, NULL, (arrangement)form));
    assert_ok(compare_views(session, &session->layout.layers[1], NULL));
    kvk_snapshot_end(snapshot);
}
END_TEST

static const uint64_t f64_nans[] = {0x7ff0000000000001, 0xfff8000000000000, 0x7ff4deadbeef0123,
                                    UINT64_MAX};
static const uint32_t f32_nans[] = {0x7f800001, 0xffc00000, 0x7fa12345, UINT32_MAX};
static const uint16_t f16_nans[] = {0x7c01, 0xfe00, 0x7d55, 0xffff};
static const uint16_t bf16_nans[] = {0x7f81, 0xffc0, 0x7fa5, 0xffff};
static const uint8_t e4m3_nans[] = {0x7f, 0xff, 0xff, 0x7f};
static const uint8_t e5m2_nans[] = {0x7d, 0xfe, 0x7f, 0xfd};
static const struct {
    kvk_dtype dtype;
    const void *elements;
} nans[] = {
    {KVK_F64, f64_nans},   {KVK_F32, f32_nans},      {KVK_F16, f16_nans},
    {KVK_BF16, bf16_nans}, {KVK_F8_E4M3, e4m3_nans}, {KVK_F8_E5M2, e5m2_nans},
};

/* Transposed, so that the elements are moved one by one, as numbers might be. */
START_TEST(signalling_nans_keep_their_payloads)
{
    shape built = {0};
    shape_add_layer(&built, 0);
    shape_add_tensor(&built, nans[_i].dtype, 1, 2);
    ptrdiff_t element = (ptrdiff_t)kvk_dtype_bytes(nans[_i].dtype, 1);
    kvk_update update = kvk_update_init("chat");
    update.layout = &built.layout;
    update.tokens = 2;
    update.inputs = &(kvk_input){nans[_i].elements, element, 0, 2 * element, 0};
    update.input_count = 1;
    apply(&update);

    uint64_t read[4];
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_output output = {read, element, 0, 2 * element, 0, 0};
    assert_ok(kvk_read(find_session(snapshot, "chat"), NULL, &output, 1));
    assert_bytes(read, nans[_i].elements, 4 * (size_t)element);
    kvk_snapshot_end(snapshot);
}
END_TEST

static void vary(int difference, shape *built)
{
    switch (difference) {
    case 0:
        built->tensors[1][1].dtype = KVK_BF16;
        break;
    case 1:
        built->tensors[1][1] = (kvk_tensor){"values", KVK_F16, 4, 2};
        break;
    case 2:
        built->tensors[1][0].head_size = 5;
        break;
    case 3:
        built->tensors[1][1].name = "index";
        break;
    case 4:
        built->layers[1].tensor_count = 1;
        break;
    case 5:
        built->layers[1].number = 7;
        break;
    case 6:
        shape_slide(built, 6, 0);
        break;
    case 7:
        shape_add_state(built, KVK_F32, 1, 1);
        break;
    case 8:
        built->layout.layer_count = 1;
        break;
    default:
        built->layout.coords = 1;
    }
}

static const char *const differences[][2] = {
    {"layer 1", "bf16"},   {"layer 1", "values"}, {"layer 1", "keys"},   {"layer 1", "index"},
    {"layer 1", "tensor"}, {"layer", "7"},        {"layer 1", "window"}, {"layer 1", "state"},
    {"layer", "2"},        {"coordinate", "1"},
};

START_TEST(another_layout_is_refused_naming_the_difference)
{
    grow("chat", &plain_layout, 3);
    shape built = {0};
    shape_add_attention(&built, 2, KVK_F16, 2, 4);
    grow("chat", &built.layout, 1);
    vary(_i, &built);
    kvk_update update = next_tokens("chat", &built.layout, 1);
    const char *const *words = differences[_i];
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "\"chat\"", words[0],
                   words[1]);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_fails(kvk_check(find_session(snapshot, "chat"), NULL, &built.layout), KVK_WRONG_LAYOUT,
                 words[0], words[1]);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(another_state_or_layer_window_is_refused)
{
    shape built = {0};
    shape_add_attention(&built, 1, KVK_F16, 2, 4);
    shape_slide(&built, 16, 2);
    shape_add_state(&built, KVK_F32, 3, 4);
    grow("chat", &built.layout, 3);
    kvk_update update = next_tokens("chat", &built.layout, 1);
    built.states[0][0] = (kvk_state_tensor){"conv", KVK_F32, 2, {4, 3}};
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "conv", "[3, 4]", "[4, 3]");
    built.states[0][0] = (kvk_state_tensor){"conv", KVK_I32, 2, {3, 4}};
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "conv", "i32");
    built.states[0][0].dtype = KVK_F32;
    shape_slide(&built, 17, 2);
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "window", "16", "17");
    shape_slide(&built, 16, 3);
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "sinks");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shapes");
    TCase *tests = add_store_case(suite, "shapes");
    tcase_add_loop_test(tests, real_models_prefill_decode_and_resume, 0, COUNT(models));
    tcase_add_test(tests, layout_comes_back_under_its_true_numbers);
    tcase_add_loop_test(tests, every_dtype_comes_back_byte_for_byte, 0, KVK_Q4_0 + 2);
    tcase_add_loop_test(tests, signalling_nans_keep_their_payloads, 0, COUNT(nans));
    tcase_add_loop_test(tests, another_layout_is_refused_naming_the_difference, 0,
                        COUNT(differences));
    tcase_add_test(tests, another_state_or_layer_window_is_refused);
    return suite;
}
