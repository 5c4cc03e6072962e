#include "transfer.h"

#include <stdlib.h>

static void grow_with_checkpoints(const char *name, int64_t position)
{
    grow_rich(name, 10);
    kvk_update update = planned((batch_plan){.session = name,
                                             .layout = &rich_layout,
                                             .first = 10,
                                             .tokens = 10,
                                             .state_position = 20})
                            ->update;
    update.flags = KVK_CHECKPOINT;
    apply(&update);
    grow_rich(name, position);
}

static const kvk_layout *ring_layout(void)
{
    static shape built;
    if (built.layout.layer_count == 0) {
        shape_add_attention(&built, 2, KVK_F16, 2, 2);
        shape_slide(&built, 6, 0);
    }
    return &built.layout;
}

/* The ring is turned, so that its newest row is not its last. */
static void grow_ring(const char *name, int64_t position)
{
    static const kvk_field turns = {"mlx.turns", "0 1"};
    kvk_update update = next_tokens(name, ring_layout(), position);
    update.metadata = &turns;
    update.metadata_count = 1;
    apply(&update);
}

static const struct {
    kvk_format format;
    kvk_mlx_layout layout;
    void (*make)(const char *name, int64_t position);
} kinds[] = {
    {KVK_FORMAT_SAFETENSORS, KVK_MLX_AS_SAVED, grow_with_checkpoints},
    {KVK_FORMAT_MLX, KVK_MLX_0_31, grow_ring},
    {KVK_FORMAT_MLX, KVK_MLX_0_32, grow_ring},
};

static void export_grown(size_t kind, const char *name, int64_t position)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = kinds[kind].format;
    options.mlx_layout = kinds[kind].layout;
    kinds[kind].make(name, position);
    assert_ok(export_with(name, name, &options));
}

static int64_t data_offset_of(const char *path)
{
    size_t size = 0;
    uint64_t *start = read_file(path, &size);
    int64_t offset = 8 + (int64_t)*start;
    free(start);
    return offset;
}

/* A sample keeps these tests quick under a sanitizer; 1 tries every place. */
static int64_t stride(void)
{
    return setting("KVKEEP_TEST_STRIDE", 37);
}

START_TEST(flipped_bit_of_a_header_is_refused_or_changes_nothing)
{
    export_grown((size_t)_i, "file", 30);
    assert_ok(import_as("sound", "file"));
    size_t size = 0, accepted = 0;
    uint8_t *bytes = read_file("file", &size);
    int64_t bits = 8 * data_offset_of("file");
    int64_t sums = strstr((char *)bytes + 8, "kvkeep-xxh3") - (char *)bytes;
    for (int64_t i = 0; i < bits; i++) {
        bool near_their_key = llabs(i / 8 - sums) < 20;
        if (i % stride() != 0 && !near_their_key)
            continue;
        set_context("bit %d of byte %lld", (int)(i % 8), (long long)i / 8);
        overwrite_byte("file", i / 8, bytes[i / 8] ^ (uint8_t)(1U << i % 8));
        if (import_over("copy", "file") == KVK_OK) {
            assert_described_alike("copy", "sound");
            accepted++;
        }
        overwrite_byte("file", i / 8, bytes[i / 8]);
    }
    free(bytes);
    assert_that(accepted <= 8 * strlen("kvkeep_checksums"), "%zu changes were accepted", accepted);
}
END_TEST

/* The session is new, is extended, already has all of the file, or is to be replaced. */
START_TEST(changed_byte_of_a_tensor_is_refused_by_name)
{
    static const char *const sessions[] = {"new", "part", "whole", "part"};
    export_grown((size_t)_i, "shorter", 20);
    export_grown((size_t)_i, "file", 30);
    assert_ok(import_as("whole", "file"));
    assert_ok(import_as("part", "shorter"));
    remember_store();
    for (int64_t i = 4 * data_offset_of("file"); i < 4 * file_size("file"); i += stride()) {
        set_context("byte %lld, case %d", (long long)i / 4, (int)(i % 4));
        flip_bit("file", i / 4);
        assert_fails((i % 4 == 3 ? import_over : import_as)(sessions[i % 4], "file"), KVK_INVALID,
                     "tensor \"", "checksum", "on purpose");
        flip_bit("file", i / 4);
    }
    assert_store_unchanged();
    assert_ok(import_as("part", "file"));
}
END_TEST

/* Only the newest rows are stored, and the session has dropped those before them. */
START_TEST(tensor_is_checked_though_only_some_of_it_is_needed)
{
    static shape built;
    shape_add_attention(&built, 1, KVK_F32, 3, 256);
    grow("chat", &built.layout, 1000);
    assert_ok(export_to("chat", "file"));
    grow_under("copy", &built.layout, 900, 10, KVK_UNSET);
    flip_bit("file", file_size("file") - 1000);
    assert_refused(import_as("copy", "file"), KVK_INVALID, "\"layers.0.values\"", "checksum");
    flip_bit("file", file_size("file") - 1000);
    assert_ok(import_as("copy", "file"));
    assert_holds(store, "copy", 0, "890-999");
    assert_intact("copy");
}
END_TEST

/* The ring's last row is neither new nor held by the session, so nothing asks for it. */
START_TEST(ring_is_checked_though_its_last_row_is_not_needed)
{
    export_grown(1, "shorter", 29);
    export_grown(1, "file", 30);
    assert_ok(import_as("copy", "shorter"));
    kvk_update trim = kvk_update_init("copy");
    trim.window = 1;
    apply(&trim);
    int64_t newest_row = file_size("file") - 8;
    flip_bit("file", newest_row);
    assert_refused(import_as("copy", "file"), KVK_INVALID, "tensor \"1.1\"", "checksum");
}
END_TEST

START_TEST(file_that_changes_while_it_is_open_is_checked_again)
{
    kvk_file *file = NULL;
    grow("chat", &plain_layout, 10);
    assert_ok(export_to("chat", "file"));
    assert_ok(kvk_file_open("file", &file));
    assert_ok(kvk_import(store, "first", file, NULL, NULL));
    flip_bit("file", file_size("file") - 1);
    assert_refused(kvk_import(store, "second", file, NULL, NULL), KVK_INVALID, "layers.1.values");
    kvk_file_close(file);
}
END_TEST

static kvk_status save_with_no_name(const char *path, kvk_change *change)
{
    kvk_file *file = NULL;
    kvk_prompt prompt = kvk_prompt_init(NULL, NULL, 0);
    assert_ok(kvk_file_open(path, &file));
    assert_ok(kvk_file_describe(file, store, &prompt));
    kvk_status status = kvk_file_save(store, file, &prompt, NULL, change);
    kvk_file_close(file);
    return status;
}

START_TEST(file_is_checked_though_only_a_prefix_fits_the_budget)
{
    static const uint8_t mark[] = "a row to change";
    static uint8_t rows[1000][4 * KIB];
    static shape wide;
    memcpy(rows[3], mark, sizeof mark);
    kvk_update update = next_tokens("long", shape_add_bytes(&wide, sizeof *rows), COUNT(rows));
    update.model = &(kvk_model){.name = "model"};
    update.inputs = &(kvk_input){.data = rows};
    apply(&update);
    assert_ok(export_to("long", "file"));
    assert_ok(kvk_delete(store, (const char *[]){"long"}, 1));
    assert_ok(kvk_set_budget(store, MIB));
    size_t size = 0;
    char *bytes = read_file("file", &size);
    int64_t offset = (char *)memmem(bytes, size, mark, sizeof mark) - bytes;
    free(bytes);

    kvk_change change;
    flip_bit("file", offset);
    assert_refused(save_with_no_name("file", &change), KVK_INVALID, "checksum");
    flip_bit("file", offset);
    for (int turn = 0; turn < 2; turn++) {
        assert_ok(save_with_no_name("file", &change));
        ck_assert_int_gt(change.position, 100);
        assert_equal(change.position + change.unsaved_count, COUNT(rows));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checksums");
    TCase *tests = add_store_case(suite, "checksums");
    tcase_add_loop_test(tests, flipped_bit_of_a_header_is_refused_or_changes_nothing, 0,
                        COUNT(kinds));
    tcase_add_loop_test(tests, changed_byte_of_a_tensor_is_refused_by_name, 0, COUNT(kinds));
    tcase_add_test(tests, tensor_is_checked_though_only_some_of_it_is_needed);
    tcase_add_test(tests, ring_is_checked_though_its_last_row_is_not_needed);
    tcase_add_test(tests, file_that_changes_while_it_is_open_is_checked_again);
    tcase_add_test(tests, file_is_checked_though_only_a_prefix_fits_the_budget);
    return suite;
}
