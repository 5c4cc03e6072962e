/* Reading as another dtype, and kvk_convert(). */
#include "support/fixture.h"

#include <stdlib.h>

enum {
    HEADS = 2,
    HEAD_SIZE = 1056, /* more than is converted at a time */
    ROW = HEADS * HEAD_SIZE
};

static const kvk_model model = {.name = "tiny"};

/* Exact in every float, and in q8_0, since each group has 127. */
static double number_at(int64_t position, size_t index)
{
    return index % 32 == 0 ? 127 : (double)(((size_t)position * 7 + index) % 251) - 125;
}

/* Layer 1 slides, and layer 0 has state. */
static void add_tokens(kvk_dtype dtype, int64_t first, int64_t tokens, uint32_t flags)
{
    shape built = {0};
    shape_add_layer(&built, 0);
    shape_add_tensor(&built, dtype, HEADS, HEAD_SIZE);
    shape_add_state(&built, KVK_F32, 1, 1);
    shape_add_layer(&built, 1);
    shape_add_tensor(&built, dtype, HEADS, HEAD_SIZE);
    shape_slide(&built, 6, 2);
    size_t count = (size_t)tokens * ROW;
    double *numbers = allocate(count * sizeof *numbers);
    void *rows = allocate(kvk_dtype_bytes(dtype, count));
    int32_t *ids = allocate((size_t)tokens * sizeof *ids);
    for (size_t i = 0; i < count; i++)
        numbers[i] = number_at(first + (int64_t)(i / ROW), i % ROW);
    for (int64_t i = 0; i < tokens; i++)
        ids[i] = (int32_t)(first + i);
    assert_ok(kvk_encode(dtype, numbers, count, rows));
    kvk_update update = kvk_update_init("chat");
    update.flags = flags;
    update.model = &model;
    update.layout = &built.layout;
    update.tokens = tokens;
    update.ids = ids;
    update.inputs = (kvk_input[]){{.data = rows}, {.data = rows}};
    update.input_count = 2;
    update.state = (const void *[]){&(float){(float)(first + tokens)}};
    update.state_count = 1;
    update.spans = &(kvk_span){{first, first + 1}, {9}};
    update.span_count = 1;
    update.metadata = &(kvk_field){"title", "hello"};
    update.metadata_count = 1;
    apply(&update);
    free(numbers);
    free(rows);
    free(ids);
}

/* Element e of head h in row t is number t * token + h * head + e * element of `data`. */
static void assert_rows(const kvk_ranges *held, const uint8_t *data, kvk_dtype dtype,
                        const ptrdiff_t strides[3])
{
    ptrdiff_t size = (ptrdiff_t)kvk_dtype_bytes(dtype, 1), row = 0;
    for (const kvk_range *run = held->at; run < held->at + held->count; run++)
        for (int64_t position = run->begin; position < run->end; position++, row++)
            for (ptrdiff_t i = 0; i < ROW; i++) {
                ptrdiff_t at =
                    row * strides[0] + i / HEAD_SIZE * strides[1] + i % HEAD_SIZE * strides[2];
                double number = 0;
                assert_ok(kvk_decode(dtype, data + at * size, 1, &number));
                assert_that(number == number_at(position, (size_t)i), "%g at %td", number, at);
            }
}

static void assert_reads(const kvk_session *session, uint32_t layer, kvk_dtype dtype, int form)
{
    kvk_ranges held;
    assert_ok(kvk_held(session, layer, &held));
    ptrdiff_t rows = kvk_ranges_size(&held), size = (ptrdiff_t)kvk_dtype_bytes(dtype, 1);
    const ptrdiff_t forms[][3] = {
        {ROW, HEAD_SIZE, 1}, {HEAD_SIZE, rows * HEAD_SIZE, 1}, {1, rows * HEAD_SIZE, rows}};
    const ptrdiff_t *in = forms[form], unit = form == 0 ? 0 : size;
    uint8_t *room = allocate((size_t)(1 + rows * ROW * size));
    kvk_output output = {room + 1, in[0] * unit, in[1] * unit, in[2] * unit, rows, dtype};
    assert_ok(kvk_read_layer(session, layer, NULL, &output, 1));
    assert_rows(&held, room + 1, dtype, in);
    free(room);
}

static const kvk_dtype stored[] = {KVK_F64, KVK_F32, KVK_F16, KVK_BF16, KVK_I8, KVK_I64, KVK_Q8_0};

START_TEST(rows_come_as_any_float_with_any_strides)
{
    add_tokens(stored[_i], 0, 20, 0);
    add_tokens(stored[_i], 20, 1, 0);
    kvk_snapshot *snapshot = begin_snapshot(store);
    for (kvk_dtype dtype = KVK_F64; dtype <= KVK_BF16; dtype++)
        for (int form = 0; form < 3; form++)
            assert_reads(find_session(snapshot, "chat"), (dtype + (uint32_t)form) % 2, dtype, form);
    kvk_snapshot_end(snapshot);
}
END_TEST

static bool count_arrival(void *context, uint32_t layer)
{
    (void)layer;
    return ++*(int *)context > 0;
}

START_TEST(threads_convert_in_layer_order)
{
    const kvk_ranges held[] = {{1, {{0, 600}}}, {2, {{0, 2}, {594, 600}}}};
    add_tokens(KVK_F64, 0, 600, 0);
    kvk_read_options options = kvk_read_options_init();
    options.threads = 2;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    kvk_output outputs[] = {{.data = allocate((size_t)600 * ROW * 2), .dtype = KVK_BF16},
                            {.data = allocate((size_t)8 * ROW * 4), .dtype = KVK_F32}};
    int arrived = 0;
    assert_ok(kvk_read_in_order(find_session(snapshot, "chat"), NULL, outputs, 2,
                                &(kvk_arrivals){count_arrival, &arrived}));
    assert_equal(arrived, 2);
    for (size_t i = 0; i < 2; i++) {
        assert_rows(&held[i], outputs[i].data, outputs[i].dtype, (ptrdiff_t[]){ROW, HEAD_SIZE, 1});
        free(outputs[i].data);
    }
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(opaque_rows_and_other_targets_are_refused)
{
    shape built = {0};
    grow("chat", shape_add_attention(&built, 1, KVK_OPAQUE(20), 1, 18), 1);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    float room[18];
    kvk_output outputs[] = {{.data = room, .dtype = KVK_F32}, {0}};
    assert_fails(kvk_read(session, NULL, outputs, 2), KVK_UNSUPPORTED, "keys", "ggml_20");
    outputs[0].dtype = KVK_I8;
    assert_fails(kvk_read(session, NULL, outputs, 2), KVK_INVALID, "bf16");
    kvk_convert_options options = kvk_convert_options_init(KVK_F16);
    assert_fails(kvk_convert(session, store, "new", &options, NULL), KVK_UNSUPPORTED, "opaque");
    options.dtype = KVK_I8;
    assert_fails(kvk_convert(session, store, "new", &options, NULL), KVK_INVALID, "q8_0");
    assert_fails(kvk_convert(session, store, "new", NULL, NULL), KVK_INVALID, "options");
    kvk_snapshot_end(snapshot);
}
END_TEST

static void assert_whole(const kvk_session *session)
{
    const kvk_span *spans = NULL;
    const kvk_field *metadata = NULL;
    size_t count = 0;
    int32_t id = 0;
    float state = 0;
    assert_reads(session, 0, KVK_F32, 0);
    assert_reads(session, 1, KVK_F32, 0);
    assert_ok(kvk_read_state(session, 0, NULL, &state));
    assert_equal(state, session->position);
    assert_ok(kvk_read_ids(session, &(kvk_range){7, 8}, &id));
    assert_equal(id, 7);
    assert_ok(kvk_read_spans(session, &spans, &count));
    assert_equal(spans[0].digest[0], 9);
    assert_ok(kvk_read_metadata(session, &metadata, &count));
    ck_assert_str_eq(metadata[0].value, "hello");
}

START_TEST(conversion_keeps_the_rest_and_is_offered_to_no_other_prompt)
{
    const int32_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    add_tokens(KVK_F64, 0, 10, KVK_CHECKPOINT | KVK_PIN);
    add_tokens(KVK_F64, 10, 140, 0);
    kvk_store *other = open_store("other");
    kvk_snapshot *snapshot = begin_snapshot(store), *after = NULL;
    const kvk_conversion *made = NULL;
    kvk_convert_options options = kvk_convert_options_init(KVK_Q8_0);
    assert_ok(kvk_convert(find_session(snapshot, "chat"), other, "small", &options, &made));
    const kvk_session *small = find_session(after = begin_snapshot(other), "small"), *early = NULL;
    assert_equal(made->bytes_after, small->bytes);
    assert_equal(made->error_count, 2);
    assert_that(made->errors[1].layer == 1 && made->errors[1].max_error == 0, "it has an error");
    assert_equal(small->layout.layers[1].tensors[0].dtype, KVK_Q8_0);
    assert_that(small->inexact_from == 0 && !small->pinned, "it is exact or pinned");
    assert_whole(small);
    assert_fails(kvk_convert(small, NULL, "x", &options, NULL), KVK_INVALID,
                 "nothing would change");
    assert_fails(kvk_convert(find_session(snapshot, "chat"), NULL, "x", &options, NULL),
                 KVK_INVALID, "NULL");
    assert_fails(kvk_convert(find_session(snapshot, "chat"), other, "small", &options, NULL),
                 KVK_CONFLICT, "small");
    assert_ok(kvk_find_at(small, 10, &early));
    assert_whole(early);

    kvk_prompt prompt = kvk_prompt_init(&model, ids, COUNT(ids));
    prompt.spans = &(kvk_span){{0, 1}, {9}};
    prompt.span_count = 1;
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_match(snapshot, &prompt, &reuse));
    assert_equal(reuse->tokens, 10);
    assert_ok(kvk_match(after, &prompt, &reuse));
    assert_equal(reuse->tokens, 0);
    kvk_snapshot_end(snapshot);
    kvk_snapshot_end(after);
    assert_sound(other);
    kvk_close(other);
}
END_TEST

static bool stop_at(void *context, uint64_t done, uint64_t total)
{
    return (double)done < *(double *)context * (double)total;
}

START_TEST(cancelled_conversion_leaves_nothing)
{
    add_tokens(KVK_F64, 0, 600, 0);
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_convert_options options = kvk_convert_options_init(KVK_F32);
    options.progress = (kvk_progress){stop_at, &(double){_i ? 0.51 : 0.1}};
    assert_fails(kvk_convert(find_session(snapshot, "chat"), store, "new", &options, NULL),
                 KVK_CANCELLED, "cancel");
    kvk_snapshot_end(snapshot);
    assert_that(!has_session(store, "new"), "it was made");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("convert");
    TCase *tests = add_store_case(suite, "convert");
    tcase_add_loop_test(tests, rows_come_as_any_float_with_any_strides, 0, COUNT(stored));
    tcase_add_test(tests, threads_convert_in_layer_order);
    tcase_add_test(tests, opaque_rows_and_other_targets_are_refused);
    tcase_add_test(tests, conversion_keeps_the_rest_and_is_offered_to_no_other_prompt);
    tcase_add_loop_test(tests, cancelled_conversion_leaves_nothing, 0, 2);
    return suite;
}
