/* Each limit can be reached, and one more is refused by a message that states it. */
#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define assert_over(call, ...) assert_refused(call, KVK_LIMIT, __VA_ARGS__)

/* Valid until the next call. */
static const char *text_of(size_t length)
{
    static char text[KVK_MAX_METADATA + 1];
    memset(text, 'x', length);
    text[length] = '\0';
    return text;
}

static const char *numbered(size_t number)
{
    static char names[KVK_MAX_METADATA_KEYS + 1][8];
    snprintf(names[number], sizeof names[number], "n%05u", (unsigned)(number % 100000));
    return names[number];
}

static const kvk_field *numbered_fields(size_t count)
{
    static kvk_field fields[KVK_MAX_METADATA_KEYS + 1];
    for (size_t i = 0; i < count; i++)
        fields[i] = (kvk_field){numbered(i), "value"};
    return fields;
}

static kvk_status create(const kvk_layout *layout, const kvk_model *model)
{
    kvk_update update = kvk_update_init("chat");
    update.flags = KVK_REPLACE;
    update.layout = layout;
    update.model = model;
    return kvk_append(store, &update, NULL);
}

static kvk_status set_metadata(const kvk_field *fields, size_t count)
{
    kvk_update update = next_tokens("chat", &plain_layout, 0);
    update.metadata = fields;
    update.metadata_count = count;
    return kvk_append(store, &update, NULL);
}

static void assert_usable(const kvk_layout *layout)
{
    grow("chat", layout, 2);
    grow("chat", layout, 1);
    reopen_store();
    assert_intact("chat");
}

START_TEST(limit_on_session_name)
{
    grow(text_of(KVK_MAX_NAME), &plain_layout, 1);
    assert_intact(text_of(KVK_MAX_NAME));
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    apply(&update);
    update.session = text_of(KVK_MAX_NAME + 1);
    assert_over(kvk_append(store, &update, NULL), "name", "255");
    assert_over(kvk_rename(store, "chat", update.session), "name", "255");
}
END_TEST

START_TEST(limit_on_model_name_and_fields)
{
    assert_ok(create(&plain_layout, &(kvk_model){.name = text_of(KVK_MAX_NAME)}));
    assert_over(create(&plain_layout, &(kvk_model){.name = text_of(KVK_MAX_NAME + 1)}), "255");
    kvk_field field = {text_of(KVK_MAX_NAME), "value"};
    kvk_model model = {"m", &field, 1, NULL, 0};
    assert_ok(create(&plain_layout, &model));
    field.key = text_of(KVK_MAX_NAME + 1);
    assert_over(create(&plain_layout, &model), "255");
    field = (kvk_field){"key", text_of(KVK_MAX_MODEL_VALUE)};
    assert_ok(create(&plain_layout, &model));
    field.value = text_of(KVK_MAX_MODEL_VALUE + 1);
    assert_over(create(&plain_layout, &model), "4096");

    const kvk_field *fields = numbered_fields(KVK_MAX_MODEL_FIELDS + 1);
    assert_ok(create(&plain_layout, &(kvk_model){"m", fields, 256, fields, 256}));
    assert_over(create(&plain_layout, &(kvk_model){"m", fields, 257, fields, 0}), "256");
    assert_over(create(&plain_layout, &(kvk_model){"m", fields, 0, fields, 257}), "256");
}
END_TEST

START_TEST(limit_on_tensor_name)
{
    kvk_tensor tensor = {text_of(KVK_MAX_TENSOR_NAME + 1), KVK_U8, 1, 1};
    kvk_layout layout = {&(kvk_layer){.tensors = &tensor, .tensor_count = 1}, 1, 0};
    assert_over(create(&layout, NULL), "name", "63");
    tensor.name = text_of(KVK_MAX_TENSOR_NAME);
    assert_usable(&layout);
}
END_TEST

START_TEST(limit_on_tensors_in_a_layout)
{
    static const kvk_tensor five[] = {{"a", KVK_U8, 1, 1},
                                      {"b", KVK_U8, 1, 1},
                                      {"c", KVK_U8, 1, 1},
                                      {"d", KVK_U8, 1, 1},
                                      {"e", KVK_U8, 1, 1}};
    static kvk_layer many[KVK_MAX_LAYERS];
    for (uint32_t i = 0; i < COUNT(many); i++)
        many[i] = (kvk_layer){.number = i, .tensors = five, .tensor_count = i == 0 ? 5 : 4};
    assert_over(create(&(kvk_layout){many, COUNT(many), 0}, NULL), "tensors", "16384");
    many[0].tensor_count = 4;
    assert_usable(&(kvk_layout){many, COUNT(many), 0});
}
END_TEST

START_TEST(limit_on_layers)
{
    static kvk_layer many[KVK_MAX_LAYERS + 1];
    for (uint32_t i = 0; i < COUNT(many); i++) {
        many[i] = plain_layout.layers[0];
        many[i].number = i;
    }
    assert_over(create(&(kvk_layout){many, KVK_MAX_LAYERS + 1, 0}, NULL), "layers", "4096");
    assert_usable(&(kvk_layout){many, KVK_MAX_LAYERS, 0});
}
END_TEST

START_TEST(limit_on_tensors_in_a_layer)
{
    kvk_tensor tensors[KVK_MAX_TENSORS + 1];
    kvk_state_tensor states[KVK_MAX_TENSORS + 1];
    for (uint32_t i = 0; i < COUNT(tensors); i++) {
        tensors[i] = (kvk_tensor){numbered(i), KVK_U8, 1, i + 1};
        states[i] = (kvk_state_tensor){numbered(100 + i), KVK_U8, 1, {i + 1}};
    }
    kvk_layer layer = {.tensors = tensors, .tensor_count = 17, .states = states, .state_count = 16};
    kvk_layout layout = {&layer, 1, 0};
    assert_over(create(&layout, NULL), "tensors", "16");
    layer.tensor_count = 16;
    layer.state_count = 17;
    assert_over(create(&layout, NULL), "tensors", "16");
    layer.state_count = 16;
    apply(&planned((batch_plan){"chat", &layout, .tokens = 1, .state_position = 1})->update);
    assert_usable(&layout);
}
END_TEST

START_TEST(limit_on_row_bytes)
{
    shape built = {0};
    shape_add_bytes(&built, KVK_MAX_ROW_BYTES - 1);
    shape_add_tensor(&built, KVK_U8, 1, 2);
    assert_over(create(&built.layout, NULL), "layer 0", "8388608");
    built.tensors[0][1] = (kvk_tensor){"values", KVK_F64, 1U << 31, 1U << 30};
    assert_over(create(&built.layout, NULL), "layer 0", "8388608");
    built.tensors[0][1] = (kvk_tensor){"values", KVK_U8, 1, 1};
    assert_usable(&built.layout);
}
END_TEST

START_TEST(limit_on_different_windows)
{
    shape built = {.layout.coords = 1};
    shape_add_bytes(&built, 3);
    for (int64_t window = 1; window <= KVK_MAX_WINDOWS + 1; window++) {
        shape_add_bytes(&built, 3);
        shape_slide(&built, window, 0);
    }
    assert_over(create(&built.layout, NULL), "windows", "30");
    shape_slide(&built, 1, 0);
    grow("chat", &built.layout, 40);
    assert_usable(&built.layout);
}
END_TEST

START_TEST(limit_on_coordinates)
{
    kvk_layout layout = plain_layout;
    layout.coords = KVK_MAX_COORDS + 1;
    assert_over(create(&layout, NULL), "coordinates", "8");
    layout.coords = KVK_MAX_COORDS;
    assert_usable(&layout);
}
END_TEST

START_TEST(limit_on_state_rank_and_bytes)
{
    kvk_state_tensor state = {"state", KVK_U8, KVK_MAX_RANK + 1, {1, 2, 3, 1, 2, 3}};
    kvk_layout layout = {&(kvk_layer){.states = &state, .state_count = 1}, 1, 0};
    assert_over(create(&layout, NULL), "layer 0", "6");
    state.rank = KVK_MAX_RANK;
    assert_ok(create(&layout, NULL));
    state = (kvk_state_tensor){"state", KVK_U8, 1, {KVK_MAX_STATE_BYTES}};
    assert_ok(create(&layout, NULL));
    state.shape[0]++;
    assert_over(create(&layout, NULL), "state", "1099511627776");
    state = (kvk_state_tensor){"state", KVK_F32, 2, {UINT64_C(1) << 32, (UINT64_C(1) << 32) + 1}};
    assert_over(create(&layout, NULL), "state", "1099511627776");
}
END_TEST

START_TEST(limit_on_metadata_keys)
{
    const kvk_field *fields = numbered_fields(KVK_MAX_METADATA_KEYS + 1);
    assert_over(set_metadata(fields, KVK_MAX_METADATA_KEYS + 1), "keys", "16384");
    assert_ok(set_metadata(fields, KVK_MAX_METADATA_KEYS));
    assert_over(set_metadata(&fields[KVK_MAX_METADATA_KEYS], 1), "keys", "16384");
    assert_ok(set_metadata((kvk_field[]){{"another", ""}, {fields[7].key, NULL}}, 2));
}
END_TEST

START_TEST(limit_on_metadata_bytes)
{
    assert_over(set_metadata(&(kvk_field){text_of(KVK_MAX_NAME + 1), ""}, 1), "key", "255");
    assert_over(set_metadata(&(kvk_field){"k", text_of(KVK_MAX_METADATA)}, 1), "metadata",
                "8388608");
    assert_ok(set_metadata(&(kvk_field){"k", text_of(KVK_MAX_METADATA - 1)}, 1));
    assert_over(set_metadata(&(kvk_field){"l", ""}, 1), "metadata", "8388608");
    assert_ok(set_metadata((kvk_field[]){{"l", ""}, {"k", "short"}}, 2));
}
END_TEST

START_TEST(limit_on_spans_held)
{
    kvk_span *spans = allocate((KVK_MAX_SPANS + 1) * sizeof *spans);
    for (int64_t i = 0; i <= KVK_MAX_SPANS; i++)
        spans[i].positions = (kvk_range){i, i + 1};
    shape built = {0};
    kvk_update update = next_tokens("chat", shape_add_bytes(&built, 1), KVK_MAX_SPANS + 1);
    update.spans = spans;
    update.span_count = KVK_MAX_SPANS + 1;
    assert_over(kvk_append(store, &update, NULL), "spans", "65536");
    update.tokens = KVK_MAX_SPANS;
    update.span_count = KVK_MAX_SPANS;
    apply(&update);
    update = next_tokens("chat", &built.layout, 1);
    update.spans = &spans[KVK_MAX_SPANS];
    update.span_count = 1;
    assert_over(kvk_append(store, &update, NULL), "spans", "65536");
    update.window = KVK_MAX_SPANS;
    apply(&update);
    free(spans);
}
END_TEST

START_TEST(limit_on_ranges_in_a_history)
{
    kvk_history history = {.kept.count = KVK_MAX_RANGES, .digest_end = KVK_UNSET};
    for (int64_t i = 0; i < KVK_MAX_RANGES; i++)
        history.kept.at[i] = (kvk_range){100 * i, 100 * i + 50};
    kvk_update update = next_tokens("chat", &sliding_layout, 750);
    update.history = &history;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "history", "fewer than 8");
    history.kept.at[--history.kept.count - 1].end = 750;
    apply(&update);

    update = next_tokens("chat", &sliding_layout, 10);
    update.history = &(kvk_history){{2, {{0, 751}, {752, 760}}}, .digest_end = KVK_UNSET};
    assert_over(kvk_append(store, &update, NULL), "runs of positions", "7");
    assert_usable(&sliding_layout);
}
END_TEST

START_TEST(limit_on_position)
{
    batch_plan plan = {"chat", &plain_layout, 0, KVK_MAX_POSITION - 1, .rows = 2, .no_ids = true};
    kvk_update update = planned(plan)->update;
    update.window = 2;
    apply(&update);
    plan = (batch_plan){"chat", &plain_layout, KVK_MAX_POSITION - 1, 2, .no_ids = true};
    update = planned(plan)->update;
    assert_over(kvk_append(store, &update, NULL), "position", "281474976710656");
    update.tokens = INT64_MAX;
    assert_over(kvk_append(store, &update, NULL), "281474976710656");
    update.tokens = 1;
    assert_change(apply(&update), 3, 0, KVK_MAX_POSITION);
    assert_intact("chat");
}
END_TEST

START_TEST(limit_on_a_vector)
{
    size_t length = KVK_MAX_ROW_BYTES / 2 / sizeof(double);
    double *zeros = allocate((length + 1) * sizeof *zeros);
    assert_over(kvk_append_vector(store, "chat", zeros, length + 1, zeros, length + 1, 1, NULL),
                "8388608");
    assert_ok(kvk_append_vector(store, "chat", zeros, length, zeros, length, 1, NULL));
    free(zeros);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("limits");
    TCase *tests = add_store_case(suite, "limits");
    tcase_add_test(tests, limit_on_session_name);
    tcase_add_test(tests, limit_on_model_name_and_fields);
    tcase_add_test(tests, limit_on_tensor_name);
    tcase_add_test(tests, limit_on_layers);
    tcase_add_test(tests, limit_on_tensors_in_a_layout);
    tcase_add_test(tests, limit_on_tensors_in_a_layer);
    tcase_add_test(tests, limit_on_row_bytes);
    tcase_add_test(tests, limit_on_different_windows);
    tcase_add_test(tests, limit_on_coordinates);
    tcase_add_test(tests, limit_on_state_rank_and_bytes);
    tcase_add_test(tests, limit_on_metadata_keys);
    tcase_add_test(tests, limit_on_metadata_bytes);
    tcase_add_test(tests, limit_on_spans_held);
    tcase_add_test(tests, limit_on_ranges_in_a_history);
    tcase_add_test(tests, limit_on_position);
    tcase_add_test(tests, limit_on_a_vector);
    return suite;
}
