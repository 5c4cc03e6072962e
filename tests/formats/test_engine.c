/* Slots as a program saves them that runs their llama.cpp. */
#include "llama_files.h"
#include "transfer.h"

#include <stdio.h>
#include <stdlib.h>

#define FULL "general.architecture='llama\nllama.block_count=2\nllama.attention.head_count=2"
#define SLIDING                                                                                    \
    "general.architecture='gemma2\ngemma2.block_count=2\ngemma2.attention.head_count=2\n"          \
    "gemma2.attention.sliding_window=8"
#define RECURRENT "general.architecture='mamba\nmamba.block_count=2"

static const slot_plan full = {.full = 2}, sliding = {.full = 1, .sliding = 1},
                       recurrent = {.recurrent = 2};

static kvk_file *example, *file;
static kvk_prompt prompt;
static kvk_base base;
static slot_plan kind;

static void start_engine(slot_plan plan, const char *gguf)
{
    kvk_prompt described = kvk_prompt_init(NULL, NULL, 0);
    kind = plan;
    kind.finite = true;
    plan = kind;
    plan.tokens = 4;
    write_slot("example", plan);
    write_gguf("model.gguf", gguf);
    assert_ok(kvk_file_open("example", &example));
    assert_ok(kvk_file_use_gguf(example, "model.gguf"));
    assert_ok(kvk_file_describe(example, store, &described));
    assert_equal(remove("model.gguf"), 0);
}

static void stop_engine(void)
{
    kvk_file_close(file);
    kvk_file_close(example);
    file = example = NULL;
}

static slot_plan of(int32_t tokens, int32_t window_cells)
{
    slot_plan plan = kind;
    plan.tokens = tokens;
    plan.window_cells = window_cells;
    return plan;
}

static kvk_status open_written(int64_t window)
{
    kvk_file_close(file);
    assert_ok(kvk_file_open("slot", &file));
    kvk_status status = kvk_file_use_engine(file, example, window);
    if (status != KVK_OK)
        return status;
    prompt = kvk_prompt_init(NULL, NULL, 0);
    assert_ok(kvk_file_describe(file, store, &prompt));
    return KVK_OK;
}

static kvk_status open_slot(slot_plan plan, int64_t window)
{
    write_slot("slot", plan);
    return open_written(window);
}

static int64_t matched(void)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_match(snapshot, &prompt, &reuse));
    base = reuse->base;
    kvk_snapshot_end(snapshot);
    return base.position;
}

static kvk_status save(void)
{
    kvk_update also = kvk_update_init(NULL);
    also.metadata = &(kvk_field){"label", "hello"};
    also.metadata_count = 1;
    matched();
    return kvk_file_save_on(store, file, &prompt, &base, &also, NULL);
}

static size_t session_count(void)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    kvk_snapshot_end(snapshot);
    return count;
}

/* Returns how many bytes differ from those of `plan`, all of which must be zeros. */
static size_t export_beside(slot_plan plan, uint32_t masked_rows)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    options.continued = true;
    options.masked_rows = masked_rows;
    options.slot_version = plan.version;
    assert_ok(export_with(base.session, "out", &options));
    write_slot("expected", plan);
    size_t size = 0, expected_size = 0, different = 0;
    uint8_t *actual = read_file("out", &size), *expected = read_file("expected", &expected_size);
    assert_equal(size, expected_size);
    for (size_t i = 0; i < size; i++)
        if (actual[i] != expected[i]) {
            assert_equal(actual[i], 0);
            different++;
        }
    free(actual);
    free(expected);
    return different;
}

START_TEST(slots_with_any_rows_of_their_window_continue_one_session)
{
    static const int32_t tokens[] = {5, 20, 23, 40}, cells[] = {0, 12, 7, 8};
    start_engine(sliding, SLIDING);
    for (size_t i = 0; i < COUNT(tokens); i++) {
        slot_plan plan = of(tokens[i], cells[i]);
        plan.turn = 3;
        plan.streams = 4;
        plan.stream = (uint32_t)i;
        assert_ok(open_slot(plan, 8));
        assert_equal(matched(), i > 0 ? tokens[i - 1] : 0);
        assert_ok(save());
        assert_equal(export_beside(of(tokens[i], i > 0 ? 7 : 0), 0), 0);
    }
    assert_equal(session_count(), 1);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_field *fields = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(find_session(snapshot, base.session), &fields, &count));
    assert_equal(count, 1);
    ck_assert_str_eq(fields->value, "hello");
    kvk_snapshot_end(snapshot);
}
END_TEST

/* A row has 128 bytes each of K and V, a few of which are zeros anyway. */
static void assert_rows(size_t bytes, size_t rows)
{
    assert_equal((bytes + 128) / 256, rows);
}

START_TEST(masked_rows_are_zeros_before_the_window)
{
    start_engine(sliding, SLIDING);
    assert_ok(open_slot(of(20, 8), 8));
    assert_ok(save());
    assert_rows(export_beside(of(20, 9), 2), 2);
    assert_rows(export_beside(of(20, 20), 50), 13);
    kvk_export_options options = kvk_export_options_init();
    options.masked_rows = 1;
    assert_fails(export_with(base.session, "out", &options), KVK_INVALID, "continued");
}
END_TEST

START_TEST(only_a_chunk_is_filled_up_to_the_window)
{
    slot_plan later = sliding;
    later.version = 4;
    start_engine(later, SLIDING);
    assert_ok(open_slot(of(19, 3), 8));
    assert_ok(save());
    assert_rows(export_beside(of(19, 7), 0), 4);
    assert_ok(open_slot(of(20, 3), 8));
    assert_equal(prompt.layout->layers[0].window, 3);
    assert_ok(open_slot(of(20, 12), 8));
    assert_equal(prompt.layout->layers[0].window, 12);
}
END_TEST

START_TEST(slot_within_its_window_has_that_again_as_a_checkpoint)
{
    slot_plan later = sliding;
    later.version = 4;
    start_engine(later, SLIDING);
    assert_ok(open_slot(of(5, 0), 8));
    assert_ok(save());
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    options.slot_version = 4;
    options.continued = true;
    assert_ok(export_with(base.session, "out", &options));
    size_t size = 0, plain = 0, head = 44, tail = 16;
    uint8_t *exported = read_file("out", &size), *slot = read_file("slot", &plain);
    size_t window = size - plain - head - tail;
    assert_equal(window, (plain - 12 - 5 * sizeof(int32_t)) / 2);
    assert_bytes(exported, slot, plain);
    assert_bytes(exported + plain + head, slot + plain - window, window);
    assert_ok(import_as("again", "out"));
    free(exported);
    free(slot);
}
END_TEST

START_TEST(full_window_is_kept_whole_or_refused)
{
    start_engine(sliding, SLIDING);
    assert_ok(open_slot(of(20, 0), KVK_NO_WINDOW));
    assert_ok(save());
    assert_equal(export_beside(of(20, 0), 0), 0);
    assert_fails(open_slot(of(20, 19), KVK_NO_WINDOW), KVK_NOT_HELD, "19 of 20");
}
END_TEST

START_TEST(front_before_an_image_is_saved_if_the_file_has_all_of_it)
{
    const slot_plan plans[] = {full, sliding, sliding, recurrent};
    start_engine(plans[_i], _i == 0 ? FULL : _i < 3 ? SLIDING : RECURRENT);
    slot_plan plan = of(30, _i == 1 ? 17 : 16);
    plan.image = 20;
    plan.swapped = 10;
    assert_ok(open_slot(plan, 8));
    const kvk_slot *slot = NULL;
    assert_ok(kvk_file_slot(file, &slot));
    assert_equal(slot->in_order, _i < 3 ? 9 : 20);
    assert_equal(prompt.count = slot->text, 20);
    if (_i < 2) {
        assert_ok(save());
        assert_equal(export_beside(of(20, 7), 0), 0);
    } else {
        assert_fails(save(), KVK_NOT_HELD, "position 20");
    }
    assert_equal(matched(), _i < 2 ? 20 : 0);
}
END_TEST

START_TEST(front_is_saved_before_an_image_whose_cells_share_a_position)
{
    start_engine((slot_plan){.full = 2, .three_coords = true, .transposed = true, .version = 4},
                 FULL);
    slot_plan plan = of(30, 0);
    plan.image = 20;
    plan.image_cells = 3;
    plan.turn = 5;
    assert_ok(open_slot(plan, KVK_UNSET));
    const kvk_slot *slot = NULL;
    assert_ok(kvk_file_slot(file, &slot));
    ck_assert(slot->has_media && slot->text == 20 && prompt.count == 20);
    assert_ok(save());
    plan = of(20, 0);
    plan.transposed = false;
    assert_equal(export_beside(plan, 0), 0);
    assert_fails(import_as("chat", "slot"), KVK_UNSUPPORTED, "a gap or a repeat, found at 20");
    kvk_file_close(file);
    assert_ok(kvk_file_open("slot", &file));
    assert_fails(kvk_file_check_model(file, NULL), KVK_UNSUPPORTED, "a gap or a repeat");
}
END_TEST

START_TEST(numbers_that_are_not_finite_are_not_stored)
{
    start_engine(_i == 0 ? full : recurrent, _i == 0 ? FULL : RECURRENT);
    write_slot("slot", of(30, 0));
    overwrite_byte("slot", file_size("slot") - 2, 0xff);
    overwrite_byte("slot", file_size("slot") - 1, 0x7f);
    assert_ok(open_written(KVK_UNSET));
    assert_fails(save(), KVK_INVALID, "layer 1", "NaN");
    assert_equal(session_count(), 0);
}
END_TEST

START_TEST(slot_of_another_engine_is_refused)
{
    start_engine(full, FULL);
    slot_plan plan = of(10, 0);
    plan.quantised = _i == 0;
    plan.version = _i == 1 ? 4 : 2;
    plan.full += _i == 2;
    assert_equal(open_slot(plan, KVK_UNSET), KVK_WRONG_MODEL);
}
END_TEST

START_TEST(slot_shows_its_engine_and_a_probe_its_numbers)
{
    slot_plan plan = {8, .sliding = 1, .recurrent = 1, .streams = 3, .version = 4, .finite = true};
    kvk_probe probes[3];
    for (int i = 0; i < 3; i++) {
        const kvk_slot *slot = NULL;
        plan.transposed = i == 1;
        plan.salt = i == 2;
        write_slot("slot", plan);
        kvk_file_close(file);
        assert_ok(kvk_file_open("slot", &file));
        assert_ok(kvk_file_slot(file, &slot));
        ck_assert(slot->slides && slot->recurs && slot->version == 4 && slot->streams == 3);
        assert_equal(slot->flash_attention, i == 1 ? KVK_FLASH_OFF : KVK_FLASH_ON);
        assert_ok(kvk_file_probe(file, &probes[i]));
    }
    ck_assert_str_eq(probes[0].text, probes[1].text);
    ck_assert(kvk_probe_distance(probes[0].text, probes[2].text) > 0.5);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("engine");
    TCase *tests = add_store_case(suite, "engine");
    tcase_add_checked_fixture(tests, NULL, stop_engine);
    tcase_add_test(tests, slots_with_any_rows_of_their_window_continue_one_session);
    tcase_add_test(tests, masked_rows_are_zeros_before_the_window);
    tcase_add_test(tests, only_a_chunk_is_filled_up_to_the_window);
    tcase_add_test(tests, slot_within_its_window_has_that_again_as_a_checkpoint);
    tcase_add_test(tests, full_window_is_kept_whole_or_refused);
    tcase_add_loop_test(tests, front_before_an_image_is_saved_if_the_file_has_all_of_it, 0, 4);
    tcase_add_test(tests, front_is_saved_before_an_image_whose_cells_share_a_position);
    tcase_add_loop_test(tests, numbers_that_are_not_finite_are_not_stored, 0, 2);
    tcase_add_loop_test(tests, slot_of_another_engine_is_refused, 0, 3);
    tcase_add_test(tests, slot_shows_its_engine_and_a_probe_its_numbers);
    return suite;
}
