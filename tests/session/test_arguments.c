/* Arguments that are wrong in themselves. Each is named, and changes nothing. */
#include "support/fixture.h"

#define assert_invalid(call, ...) assert_refused(call, KVK_INVALID, __VA_ARGS__)

static const struct {
    size_t field;
    int64_t value;
    const char *cause;
} bad_numbers[] = {
    {offsetof(kvk_update, tokens), -1, "tokens"},
    {offsetof(kvk_update, window), 0, "window"},
    {offsetof(kvk_update, window), KVK_UNSET, "window"},
    {offsetof(kvk_update, sinks), -2, "sinks"},
    {offsetof(kvk_update, rewind_to), -2, "rewind"},
    {offsetof(kvk_update, expect_position), -2, "position"},
    {offsetof(kvk_update, expect_revision), INT64_MIN, "revision"},
    {offsetof(kvk_update, inexact_from), -2, "inexact"},
    {offsetof(kvk_update, inexact_from), 100, "inexact"},
};

START_TEST(number_out_of_range_is_refused)
{
    grow("chat", &plain_layout, 3);
    kvk_update update = next_tokens("chat", &plain_layout, 2);
    memcpy((char *)&update + bad_numbers[_i].field, &bad_numbers[_i].value, sizeof(int64_t));
    assert_invalid(kvk_append(store, &update, NULL), bad_numbers[_i].cause);
}
END_TEST

START_TEST(trim_and_rewind_check_their_numbers)
{
    grow("chat", &plain_layout, 3);
    assert_invalid(kvk_trim(store, "chat", 0, KVK_UNSET, NULL), "0");
    assert_invalid(kvk_trim(store, "chat", -1, KVK_UNSET, NULL), "-1");
    assert_invalid(kvk_trim(store, "chat", 1, -2, NULL), "sinks");
    assert_invalid(kvk_rewind(store, "chat", -1, NULL), "-1");
    assert_refused(kvk_rewind(store, "chat", INT64_MAX, NULL), KVK_NOT_HELD, "\"chat\"");
}
END_TEST

START_TEST(inputs_must_be_there_and_match_the_layout)
{
    grow("chat", &plain_layout, 3);
    batch *next = planned((batch_plan){"chat", &plain_layout, .first = 3, .tokens = 2});
    kvk_update update = next->update;
    update.input_count = 3;
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "3", "4");
    update.input_count = 4;
    update.inputs = NULL;
    assert_invalid(kvk_append(store, &update, NULL), "inputs");
    next->inputs[2].rows = -1;
    assert_invalid(kvk_append(store, &next->update, NULL), "rows", "layer 1");
    next->inputs[2].rows = 3;
    assert_invalid(kvk_append(store, &next->update, NULL), "rows", "layer 1");
    next->inputs[2] = (kvk_input){0};
    assert_invalid(kvk_append(store, &next->update, NULL), "keys", "layer 1");
}
END_TEST

START_TEST(count_without_its_array_is_refused)
{
    kvk_update update = next_tokens("chat", &plain_layout, 2);
    update.span_count = 1;
    assert_invalid(kvk_append(store, &update, NULL), "spans");
    update.span_count = 0;
    update.metadata_count = 1;
    assert_invalid(kvk_append(store, &update, NULL), "metadata");
    assert_invalid(kvk_append_many(store, NULL, 1, NULL), "update");
    assert_invalid(kvk_delete(store, NULL, 1), "sessions");
}
END_TEST

START_TEST(unknown_flag_is_refused)
{
    kvk_update update = next_tokens("chat", &plain_layout, 2);
    update.flags = 1U << 20;
    assert_invalid(kvk_append(store, &update, NULL), "flag");
}
END_TEST

START_TEST(struct_that_was_not_initialised_is_refused)
{
    assert_invalid(kvk_append(store, &(kvk_update){.session = "chat"}, NULL), "kvk_update_init");
    assert_invalid(kvk_verify(store, &(kvk_verify_options){0}), "kvk_verify_options_init");
    kvk_snapshot *snapshot = (kvk_snapshot *)store;
    assert_invalid(kvk_snapshot_begin(store, &(kvk_read_options){0}, &snapshot),
                   "kvk_read_options_init");
    ck_assert_ptr_null(snapshot);
    kvk_store *other = store;
    assert_invalid(kvk_open("other", &(kvk_open_options){0}, &other), "kvk_open_options_init");
    ck_assert_ptr_null(other);
    ck_assert(!exists("other"));
}
END_TEST

START_TEST(null_is_refused_by_calls_on_a_store)
{
    kvk_update update = next_tokens("chat", &plain_layout, 2);
    kvk_snapshot *snapshot = NULL;
    kvk_store *other = NULL;
    const double one = 1;
    assert_invalid(kvk_open(NULL, NULL, &other), "path");
    assert_invalid(kvk_open("other", NULL, NULL), "store");
    assert_invalid(kvk_sync(NULL), "store");
    assert_invalid(kvk_append(NULL, &update, NULL), "store");
    assert_invalid(kvk_append(store, NULL, NULL), "update");
    assert_invalid(kvk_append_vector(NULL, "chat", &one, 1, &one, 1, 1, NULL), "store");
    assert_invalid(kvk_trim(NULL, "chat", 1, KVK_UNSET, NULL), "store");
    assert_invalid(kvk_rewind(NULL, "chat", 0, NULL), "store");
    assert_invalid(kvk_rename(NULL, "a", "b"), "store");
    assert_invalid(kvk_delete(NULL, &update.session, 1), "store");
    assert_invalid(kvk_verify(NULL, NULL), "store");
    assert_invalid(kvk_snapshot_begin(NULL, NULL, &snapshot), "store");
    assert_invalid(kvk_snapshot_begin(store, NULL, NULL), "snapshot");
    kvk_close(NULL);
    kvk_snapshot_end(NULL);
}
END_TEST

START_TEST(null_is_refused_by_reads)
{
    kvk_layout layout = hybrid_layout;
    layout.coords = 1;
    apply(&planned((batch_plan){"chat", &layout, .tokens = 2, .state_position = 2})->update);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    const kvk_session *found = NULL;
    const kvk_usage *usage = NULL;
    size_t count = 0;
    kvk_ranges held;
    kvk_view view;
    assert_invalid(kvk_find(NULL, "chat", &found), "snapshot");
    assert_invalid(kvk_find(snapshot, "chat", NULL), "session");
    assert_invalid(kvk_store_usage(NULL, &usage), "snapshot");
    assert_invalid(kvk_store_usage(snapshot, NULL), "usage");
    assert_invalid(kvk_list(snapshot, NULL, &count), "names");
    assert_invalid(kvk_check(NULL, NULL, NULL), "session");
    assert_invalid(kvk_held(NULL, 0, &held), "session");
    assert_invalid(kvk_held(session, 0, NULL), "held");
    assert_invalid(kvk_read(NULL, NULL, NULL, 0), "session");
    assert_invalid(kvk_read_layer(NULL, 0, NULL, NULL, 0), "session");
    assert_invalid(kvk_view_rows(NULL, 0, 0, 0, &view), "session");
    assert_invalid(kvk_view_rows(session, 0, 0, 0, NULL), "view");
    assert_invalid(kvk_read_ids(session, NULL, NULL), "NULL");
    assert_invalid(kvk_read_coords(session, NULL, NULL), "NULL");
    assert_invalid(kvk_read_state(session, 0, NULL, NULL), "NULL");
    assert_invalid(kvk_read_spans(session, NULL, &count), "spans");
    assert_invalid(kvk_read_metadata(session, NULL, &count), "fields");
    kvk_snapshot_end(snapshot);
}
END_TEST

static kvk_status create_with(kvk_layer layer)
{
    kvk_update update = kvk_update_init("chat");
    layer.number = 5;
    kvk_layer layers[] = {plain_layout.layers[0], layer};
    update.layout = &(kvk_layout){layers, 2, 0};
    return kvk_append(store, &update, NULL);
}

static const struct {
    kvk_tensor tensor;
    const char *cause;
} bad_tensors[] = {
    {{NULL, KVK_F16, 1, 1}, "name"},   {{"", KVK_F16, 1, 1}, "name"},
    {{"a.b", KVK_F16, 1, 1}, "name"},  {{"é", KVK_F16, 1, 1}, "name"},
    {{"keys", KVK_F16, 1, 1}, "keys"}, {{"v", 0, 1, 1}, "dtype"},
    {{"v", 17, 1, 1}, "dtype"},        {{"v", 512, 1, 1}, "dtype"},
    {{"v", KVK_F16, 0, 1}, "head"},    {{"v", KVK_F16, 1, 0}, "head"},
    {{"v", KVK_Q4_0, 1, 48}, "32"},
};

START_TEST(malformed_tensor_is_refused)
{
    kvk_tensor tensors[] = {{"keys", KVK_F16, 1, 1}, bad_tensors[_i].tensor};
    assert_invalid(create_with((kvk_layer){.tensors = tensors, .tensor_count = 2}), "layer 5",
                   bad_tensors[_i].cause);
}
END_TEST

static const struct {
    kvk_state_tensor state;
    const char *cause;
} bad_states[] = {
    {{"a b", KVK_F32, 1, {1}}, "name"},  {{"conv", KVK_F32, 1, {1}}, "conv"},
    {{"s", 99, 1, {1}}, "dtype"},        {{"s", KVK_F32, 2, {4, 0}}, "\"s\""},
    {{"s", KVK_Q8_0, 1, {33}}, "\"s\""},
};

START_TEST(malformed_state_tensor_is_refused)
{
    kvk_state_tensor states[] = {{"conv", KVK_F32, 1, {1}}, bad_states[_i].state};
    assert_invalid(create_with((kvk_layer){.states = states, .state_count = 2}), "layer 5",
                   bad_states[_i].cause);
}
END_TEST

START_TEST(malformed_layer_is_refused)
{
    const kvk_tensor *keys = plain_layout.layers[0].tensors;
    assert_invalid(create_with((kvk_layer){0}), "layer 5", "tensor");
    assert_invalid(create_with((kvk_layer){.tensor_count = 1}), "layer 5", "tensors");
    assert_invalid(create_with((kvk_layer){.state_count = 1}), "layer 5", "state");
    assert_invalid(create_with((kvk_layer){0, keys, 1, .window = 4}), "layer 5", "sliding");
    assert_invalid(create_with((kvk_layer){0, keys, 1, .sinks = 4}), "layer 5", "sliding");
    assert_invalid(create_with((kvk_layer){0, keys, 1, .sliding = true, .window = -1}), "layer 5",
                   "window");
    assert_invalid(create_with((kvk_layer){0, keys, 1, .sliding = true, .window = 4, .sinks = -1}),
                   "layer 5", "sinks");
}
END_TEST

START_TEST(layers_must_be_there_and_ascend)
{
    kvk_layer layers[] = {plain_layout.layers[1], plain_layout.layers[0], plain_layout.layers[0]};
    const kvk_layout layouts[] = {{layers, 0, 0}, {NULL, 1, 0}, {layers, 2, 0}, {layers + 1, 2, 0}};
    for (size_t i = 0; i < COUNT(layouts); i++) {
        kvk_update update = kvk_update_init("chat");
        update.layout = &layouts[i];
        assert_invalid(kvk_append(store, &update, NULL), "layer");
    }
}
END_TEST

START_TEST(parts_of_an_update_that_need_another_are_refused_alone)
{
    grow("chat", &hybrid_layout, 2);
    kvk_update update = kvk_update_init("chat");
    update.flags = KVK_REPLACE;
    assert_invalid(kvk_append(store, &update, NULL), "layout");
    update.flags = 0;
    update.state_position = 1;
    assert_invalid(kvk_append(store, &update, NULL), "no state");
}
END_TEST

START_TEST(struct_of_a_later_release_is_refused)
{
    struct {
        kvk_update update;
        int64_t new_field;
    } later = {next_tokens("chat", &plain_layout, 1), 1};
    later.update.size = sizeof later;
    assert_refused(kvk_append(store, &later.update, NULL), KVK_UNSUPPORTED, KVK_VERSION);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("arguments");
    TCase *tests = add_store_case(suite, "arguments");
    tcase_add_loop_test(tests, number_out_of_range_is_refused, 0, COUNT(bad_numbers));
    tcase_add_test(tests, trim_and_rewind_check_their_numbers);
    tcase_add_test(tests, inputs_must_be_there_and_match_the_layout);
    tcase_add_test(tests, count_without_its_array_is_refused);
    tcase_add_test(tests, unknown_flag_is_refused);
    tcase_add_test(tests, struct_that_was_not_initialised_is_refused);
    tcase_add_test(tests, null_is_refused_by_calls_on_a_store);
    tcase_add_test(tests, null_is_refused_by_reads);
    tcase_add_loop_test(tests, malformed_tensor_is_refused, 0, COUNT(bad_tensors));
    tcase_add_loop_test(tests, malformed_state_tensor_is_refused, 0, COUNT(bad_states));
    tcase_add_test(tests, malformed_layer_is_refused);
    tcase_add_test(tests, layers_must_be_there_and_ascend);
    tcase_add_test(tests, parts_of_an_update_that_need_another_are_refused_alone);
    tcase_add_test(tests, struct_of_a_later_release_is_refused);
    return suite;
}
