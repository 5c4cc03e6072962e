#include "llama_files.h"
#include "transfer.h"

#include <stdlib.h>

static const slot_plan kinds[] = {
    {.full = 2},
    {.full = 2, .transposed = true},
    {.full = 2, .quantised = true},
    {.full = 3, .latent = true, .transposed = true},
    {.full = 1, .sliding = 2},
    {.full = 1, .sliding = 2, .window_cells = 12, .transposed = true},
    {.recurrent = 3},
    {.full = 1, .recurrent = 2, .streams = 4, .stream = 2},
    {.sliding = 1, .recurrent = 1, .window_cells = 9, .only_conv = true},
    {.full = 1, .three_coords = true},
    {.full = 1, .unlisted = -3},
    {.full = 2, .packed = true, .unlisted = -1},
    {.full = 1, .three_coords = true, .version = 3, .packed = true},
    {.recurrent = 2, .version = 3},
    {.full = 1, .three_coords = true, .version = 4, .transposed = true},
    {.full = 1, .sliding = 1, .window_cells = 8, .quantised = true, .rotation = 64, .version = 4},
    {.full = 2, .quantised = true, .version = 4, .packed = true},
    {.sliding = 1, .recurrent = 1, .window_cells = 9, .only_conv = true, .version = 4},
    {.full = 2, .indexed = 1, .latent = true, .version = 4},
    {.full = 2, .indexed = 1, .sliding = 1, .window_cells = 8, .transposed = true, .version = 4},
    {.full = 1, .indexed = 1, .recurrent = 2, .streams = 2, .version = 3},
    {.full = 1, .indexed = 2, .recurrent = 3, .embedded = 2, .three_coords = true, .version = 4},
};

static slot_plan with_tokens(slot_plan plan, int32_t tokens)
{
    plan.tokens = tokens;
    return plan;
}

static kvk_status import_slot(const char *name, slot_plan plan)
{
    write_slot("in", plan);
    return import_as(name, "in");
}

static kvk_status export_for(const char *name, kvk_flash_attention flash, uint32_t streams)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    options.flash_attention = flash;
    options.streams = streams;
    return export_with(name, "out", &options);
}

static kvk_status export_slot(const char *name)
{
    return export_for(name, KVK_FLASH_AS_SAVED, 0);
}

static void assert_exported(slot_plan plan)
{
    size_t size = 0, expected_size = 0;
    write_slot("expected", plan);
    void *actual = read_file("out", &size), *expected = read_file("expected", &expected_size);
    assert_equal(size, expected_size);
    assert_bytes(actual, expected, size);
    free(actual);
    free(expected);
}

static void assert_exports_as(const char *name, slot_plan plan)
{
    assert_ok(export_slot(name));
    assert_exported(plan);
}

static void set_word(const char *path, size_t offset, int32_t word)
{
    size_t size = 0;
    char *bytes = read_file(path, &size);
    memcpy(bytes + offset, &word, sizeof word);
    write_file(path, bytes, size);
    free(bytes);
}

static void convert(const char *from, const char *to, kvk_dtype dtype)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_convert_options options = kvk_convert_options_init(dtype);
    assert_ok(kvk_convert(find_session(snapshot, from), store, to, &options, NULL));
    kvk_snapshot_end(snapshot);
}

/* The server would load it, and could not tell that its rows are rotated differently. */
START_TEST(converted_session_is_no_slot_until_it_is_converted_back)
{
    assert_ok(import_slot("chat", (slot_plan){.full = 2, .tokens = 5}));
    convert("chat", "wide", KVK_F32);
    assert_fails(export_slot("wide"), KVK_UNSUPPORTED, "f16/f16", "f32/f32");
    convert("wide", "back", KVK_F16);
    assert_ok(export_slot("back"));
}
END_TEST

START_TEST(later_save_extends_and_comes_back_exactly)
{
    assert_ok(import_slot("chat", with_tokens(kinds[_i], 20)));
    assert_exports_as("chat", with_tokens(kinds[_i], 20));
    int64_t epoch = describe(store, "chat").epoch;
    assert_ok(import_slot("chat", with_tokens(kinds[_i], 27)));
    assert_equal(describe(store, "chat").epoch, epoch);
    assert_exports_as("chat", with_tokens(kinds[_i], 27));
    remember_store();
    assert_ok(import_as("chat", "in"));
    assert_store_unchanged();
}
END_TEST

START_TEST(window_is_put_in_position_order)
{
    slot_plan plan = with_tokens(kinds[_i], 20), turned = plan;
    turned.window_turn = 7;
    assert_ok(import_slot("chat", turned));
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_exports_as("chat", plan);
}
END_TEST

/* All cells but two come out in order, and those say again where it stops being exact. */
START_TEST(cells_out_of_order_may_be_a_shift_and_stay_inexact)
{
    slot_plan plan = with_tokens(kinds[_i], 20), turned = plan;
    bool attends = plan.full + plan.sliding > 0;
    turned.turn = 7;
    assert_ok(import_slot("chat", turned));
    assert_equal(describe(store, "chat").inexact_from, attends ? 0 : KVK_UNSET);
    plan.swapped = 1;
    /* Without its model, an indexer beside full layers alone is taken for a window. */
    if (plan.indexed == 0 || plan.sliding + plan.recurrent > 0)
        assert_exports_as("chat", plan);
    assert_ok(export_slot("chat"));
    assert_ok(import_as("again", "out"));
    assert_equal(describe(store, "again").inexact_from, attends ? 0 : KVK_UNSET);
}
END_TEST

START_TEST(only_new_cells_out_of_order_make_a_session_inexact)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1}));
    assert_ok(import_slot("chat", (slot_plan){25, .full = 1, .swapped = 8}));
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_ok(import_slot("chat", (slot_plan){30, .full = 1, .swapped = 28}));
    assert_equal(describe(store, "chat").inexact_from, 27);
    assert_exports_as("chat", (slot_plan){30, .full = 1, .swapped = 28});
}
END_TEST

START_TEST(session_that_is_stored_anew_stays_inexact)
{
    slot_plan plan = {20, .full = 1, .sliding = 1, .window_cells = 12, .swapped = 8};
    assert_ok(import_slot("chat", plan));
    int64_t epoch = describe(store, "chat").epoch;
    assert_ok(import_slot("chat", (slot_plan){25, .full = 1, .sliding = 1, .window_cells = 16}));
    assert_that(describe(store, "chat").epoch != epoch, "it was only extended");
    assert_equal(describe(store, "chat").inexact_from, 7);
}
END_TEST

static bool has_probe(const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_model *model = &find_session(snapshot, name)->model;
    bool found = false;
    for (size_t i = 0; i < model->note_count; i++)
        found |= strcmp(model->notes[i].key, KVK_PROBE_NOTE) == 0;
    kvk_snapshot_end(snapshot);
    return found;
}

/* As the adapter would have saved the first 20 tokens. */
static void save_with_probe(const char *name)
{
    static uint8_t rows[20][128];
    int32_t ids[20], coords[20];
    for (int32_t at = 0; at < 20; at++) {
        ids[at] = 1000 + (coords[at] = at);
        for (uint32_t byte = 0; byte < sizeof *rows; byte++)
            rows[at][byte] = slot_byte(0, 0, 0, at, byte);
    }
    assert_ok(import_slot("pattern", (slot_plan){20, .full = 1, .latent = true}));
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *pattern = find_session(snapshot, "pattern");
    kvk_probe probe;
    assert_ok(kvk_probe_make(&(kvk_sample){KVK_F32, (float[]){1, 2}, 2}, 1, 0.1, &probe));
    kvk_field notes[8] = {{KVK_PROBE_NOTE, probe.text}};
    kvk_model model = pattern->model;
    memcpy(notes + 1, model.notes, model.note_count++ * sizeof *notes);
    model.notes = notes;
    kvk_update update = kvk_update_init(name);
    update.model = &model;
    update.layout = &pattern->layout;
    update.tokens = 20;
    update.inputs = &(kvk_input){.data = rows};
    update.input_count = 1;
    update.ids = ids;
    update.coords = coords;
    apply(&update);
    kvk_snapshot_end(snapshot);
}

START_TEST(new_rows_of_a_file_take_the_probe_from_a_session)
{
    save_with_probe("chat");
    kvk_import_options options = kvk_import_options_init();
    options.replace = _i == 1;
    for (int32_t tokens = 20; tokens <= 21; tokens++) {
        kvk_file *file = NULL;
        write_slot("in", (slot_plan){tokens, .full = 1, .latent = true});
        assert_ok(kvk_file_open("in", &file));
        assert_ok(kvk_import(store, "chat", file, &options, NULL));
        kvk_file_close(file);
        assert_equal(has_probe("chat"), tokens == 20);
    }
    assert_exports_as("chat", (slot_plan){21, .full = 1, .latent = true});
}
END_TEST

START_TEST(file_that_lacks_rows_does_not_continue_a_session_with_a_probe)
{
    save_with_probe("chat");
    assert_ok(import_slot("pattern", (slot_plan){25, .full = 1, .latent = true}));
    assert_ok(kvk_trim(store, "pattern", 10, 0, NULL));
    assert_ok(export_to("pattern", "file"));
    assert_refused(import_as("chat", "file"), KVK_CONFLICT, "nothing shows", "--replace");
}
END_TEST

START_TEST(image_is_inexact_and_not_exported)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .packed = true, .image = 6}));
    assert_equal(describe(store, "chat").inexact_from, 6);
    assert_fails(export_slot("chat"), KVK_UNSUPPORTED, "image", "at 6");
    assert_ok(kvk_fork(store, "chat", "text", 6, NULL, NULL));
    assert_exports_as("text", (slot_plan){6, .full = 1, .packed = true});
}
END_TEST

START_TEST(what_the_server_appends_is_left_out)
{
    slot_plan plan = with_tokens(kinds[_i], 20), longer = plan;
    longer.appended = true;
    assert_ok(import_slot("chat", longer));
    assert_exports_as("chat", plan);
    size_t size = 0;
    void *whole = read_file("in", &size);
    write_file("in", whole, size - 1);
    free(whole);
    assert_refused(import_as("cut", "in"), KVK_UNSUPPORTED, "it ends too soon");
}
END_TEST

static kvk_status export_version(const char *name, uint32_t version)
{
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    options.slot_version = version;
    return export_with(name, "out", &options);
}

START_TEST(export_has_the_version_asked_for)
{
    slot_plan plan = {20, .full = 1, .sliding = 1, .recurrent = 1, .three_coords = true};
    plan.version = (uint32_t)_i;
    plan.packed = true;
    assert_ok(import_slot("chat", plan));
    for (plan.version = 2; plan.version <= 4; plan.version++) {
        plan.packed = plan.version > 2;
        assert_ok(export_version("chat", plan.version));
        assert_exported(plan);
    }
    assert_fails(export_version("chat", 1), KVK_UNSUPPORTED, "versions 2 to 4");
    assert_fails(export_version("chat", 5), KVK_UNSUPPORTED, "versions 2 to 4");
}
END_TEST

START_TEST(export_has_the_version_of_the_latest_import)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .version = 4, .packed = true}));
    assert_ok(import_slot("chat", (slot_plan){25, .full = 1}));
    assert_exports_as("chat", (slot_plan){25, .full = 1});
}
END_TEST

START_TEST(rows_are_never_given_another_rotation)
{
    slot_plan unstated = {20, .full = 1, .quantised = true}, plain = unstated;
    plain.version = 4;
    slot_plan rotated = plain;
    rotated.rotation = 64;
    assert_ok(import_slot("unstated", unstated));
    assert_ok(import_slot("plain", plain));
    assert_ok(import_slot("rotated", rotated));
    assert_refused(import_slot("plain", rotated), KVK_WRONG_MODEL, "\"rotation\"");
    assert_refused(import_slot("rotated", unstated), KVK_WRONG_MODEL, "\"rotation\"");
    assert_fails(export_version("unstated", 4), KVK_UNSUPPORTED, "did not tell", "as version 2");
    assert_fails(export_version("plain", 3), KVK_UNSUPPORTED, "cannot state", "as version 4");
    assert_fails(export_version("rotated", 2), KVK_UNSUPPORTED, "cannot state", "64/0");
    assert_ok(export_version("unstated", 3));
}
END_TEST

static kvk_status import_with_gguf(const char *keys, slot_plan plan)
{
    kvk_file *file = NULL;
    write_gguf("model", keys);
    write_slot("in", plan);
    assert_ok(kvk_file_open("in", &file));
    kvk_status status = kvk_file_use_gguf(file, "model");
    if (status == KVK_OK)
        status = kvk_import(store, "chat", file, NULL, NULL);
    kvk_file_close(file);
    return status;
}

START_TEST(model_tells_an_indexer_from_a_window)
{
    const char *keys = "general.architecture='a\na.block_count=2\na.attention.head_count=2\n"
                       "a.attention.indexer.key_length=64";
    slot_plan window = {20, .full = 2, .sliding = 1, .window_cells = 8, .version = 4};
    slot_plan plan = {20, .full = 2, .indexed = 1, .transposed = true, .version = 4};
    assert_fails(import_with_gguf(keys, window), KVK_WRONG_MODEL, "layers are not those");
    assert_ok(import_with_gguf(keys, plan));
    assert_exports_as("chat", plan);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_layer *indexer = &find_session(snapshot, "chat")->layout.layers[2];
    assert_equal(indexer->number, 2);
    assert_equal(strcmp(indexer->tensors[0].name, "index_keys"), 0);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(short_window_is_listed_so_that_the_first_server_looks_at_it)
{
    const char *keys = "general.architecture='gemma2\ngemma2.block_count=2\n"
                       "gemma2.attention.head_count=2\ngemma2.attention.sliding_window=8";
    slot_plan plan = {20, .full = 1, .sliding = 1, .window_cells = _i};
    assert_ok(import_with_gguf(keys, plan));
    plan.unsaid = _i < 8;
    assert_exports_as("chat", plan);
    assert_ok(export_version("chat", 4));
    assert_exported((slot_plan){20, .full = 1, .sliding = 1, .window_cells = _i, .version = 4});

    plan = (slot_plan){22, .full = 1, .sliding = 1, .window_cells = 8, .window_turn = 3};
    assert_ok(import_with_gguf(keys, plan));
    plan.window_turn = 0;
    assert_exports_as("chat", plan);
}
END_TEST

START_TEST(safetensors_keep_what_a_slot_needs)
{
    assert_ok(import_slot("chat", with_tokens(kinds[_i], 20)));
    assert_ok(export_to("chat", "file"));
    assert_ok(import_as("copy", "file"));
    assert_exports_as("copy", with_tokens(kinds[_i], 20));
}
END_TEST

START_TEST(transposed_values_are_stored_as_rows)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 2, .transposed = true, .turn = 3}));
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    uint8_t row[128];
    kvk_output outputs[2] = {[1] = {.data = row}};
    assert_ok(kvk_snapshot_begin(store, NULL, &snapshot));
    assert_ok(kvk_find(snapshot, "chat", &session));
    assert_ok(kvk_read_layer(session, 1, &(kvk_range){5, 6}, outputs, 2));
    assert_equal(session->layout.layers[1].tensors[1].dtype, KVK_F16);
    for (uint32_t byte = 0; byte < sizeof row; byte++)
        assert_equal(row[byte], slot_byte(0, 0, 3, 5, byte));
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(file_larger_than_the_buffers_comes_back)
{
    slot_plan plan = {1300, .full = 1, .sliding = 1, .width = 1024, .transposed = _i == 1};
    assert_ok(import_slot("chat", plan));
    plan.tokens = 1400;
    plan.window_cells = 700;
    assert_ok(import_slot("chat", plan));
    assert_exports_as("chat", plan);
}
END_TEST

/* Each is the cells of the window at 20 tokens, then the tokens and cells of a later save. */
static const struct {
    int32_t cells, later_tokens, later_cells, turn;
    bool extends;
} windows[] = {{20, 30, 12, 0, true}, {20, 60, 12, 0, false}, {12, 60, 12, 0, true},
               {12, 25, 8, 0, true},  {12, 60, 8, 0, false},  {12, 25, 16, 0, false},
               {12, 25, 16, 5, true}};

START_TEST(window_of_another_size_needs_no_replace)
{
    slot_plan plan = {20, .full = 1, .sliding = 1, .window_cells = windows[_i].cells};
    assert_ok(import_slot("chat", plan));
    kvk_update update = kvk_update_init("chat");
    update.flags = KVK_PIN;
    update.metadata = &(kvk_field){"title", "mine"};
    update.metadata_count = 1;
    apply(&update);
    int64_t epoch = describe(store, "chat").epoch;

    plan.tokens = windows[_i].later_tokens;
    plan.window_cells = windows[_i].later_cells;
    plan.window_turn = windows[_i].turn;
    plan.salt = 1;
    assert_refused(import_slot("chat", plan), KVK_CONFLICT, "differ", "--replace");
    plan.salt = 0;
    assert_ok(import_slot("chat", plan));
    assert_equal(describe(store, "chat").epoch == epoch, windows[_i].extends);
    assert_equal(describe(store, "chat").pinned, true);
    remember_store();
    apply(&update); /* the title is still there */
    assert_store_unchanged();
    plan.window_cells = plan.window_turn ? windows[_i].cells : plan.window_cells;
    plan.window_turn = 0;
    assert_exports_as("chat", plan);
}
END_TEST

START_TEST(export_is_laid_out_for_the_server)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .sliding = 1, .recurrent = 1}));
    assert_ok(export_for("chat", KVK_FLASH_OFF, 3));
    assert_exported(
        (slot_plan){20, .full = 1, .sliding = 1, .recurrent = 1, .transposed = true, .streams = 3});
    assert_ok(import_as("chat", "out"));
    assert_ok(export_for("chat", KVK_FLASH_ON, 1));
    assert_exported((slot_plan){20, .full = 1, .sliding = 1, .recurrent = 1});
}
END_TEST

START_TEST(tokens_without_cells_stay_with_their_position)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .unlisted = -2}));
    assert_ok(kvk_fork(store, "chat", "fork", 15, NULL, NULL));
    assert_exports_as("fork", (slot_plan){15, .full = 1});
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1}));
    assert_exports_as("chat", (slot_plan){20, .full = 1});
}
END_TEST

START_TEST(prompt_cache_becomes_a_slot_of_its_cached_tokens)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .recurrent = 1, .unlisted = -2,
                                              .version = (uint32_t)_i, .architecture = "jamba"}));
    assert_exports_as("chat", (slot_plan){20, .full = 1, .recurrent = 1, .version = (uint32_t)_i});
}
END_TEST

START_TEST(file_without_a_token_list_has_no_ids)
{
    assert_ok(import_slot("chat", (slot_plan){20, .full = 1, .unlisted = 20}));
    assert_equal(describe(store, "chat").has_ids, false);
    assert_exports_as("chat", (slot_plan){20, .full = 1, .unlisted = 20});
}
END_TEST

START_TEST(what_a_server_would_misread_is_not_exported)
{
    grow_rich("foreign", 20);
    assert_fails(export_slot("foreign"), KVK_UNSUPPORTED, "did not come from llama.cpp");

    assert_ok(import_slot("trimmed", (slot_plan){20, .full = 1}));
    assert_ok(kvk_trim(store, "trimmed", 8, 4, NULL));
    assert_fails(export_slot("trimmed"), KVK_UNSUPPORTED, "hole at 4");
    assert_ok(kvk_rewind(store, "trimmed", 0, NULL));
    assert_fails(export_slot("trimmed"), KVK_NOT_HELD, "no tokens");

    assert_ok(import_slot("stale", (slot_plan){20, .recurrent = 1}));
    kvk_update update = kvk_update_init("stale");
    update.tokens = 1;
    update.ids = update.coords = &(int32_t){20};
    apply(&update);
    assert_fails(export_slot("stale"), KVK_UNSUPPORTED, "older than its tokens", "fork it at 20");

    assert_ok(import_slot("quantised", (slot_plan){20, .full = 1, .quantised = true}));
    assert_fails(export_for("quantised", KVK_FLASH_OFF, 0), KVK_UNSUPPORTED, "flash attention");
    assert_fails(export_for("quantised", KVK_FLASH_ON, KVK_MAX_STREAMS + 1), KVK_LIMIT, "streams");
    assert_equal(exists("out"), false);
}
END_TEST

START_TEST(shifted_session_is_exported_at_the_engines_positions)
{
    assert_ok(import_slot("chat", (slot_plan){4, .full = 1, .latent = true}));
    static const uint8_t rows[6][128];
    kvk_update update = kvk_update_init("chat");
    update.tokens = 6;
    update.inputs = &(kvk_input){.data = rows};
    update.input_count = 1;
    update.ids = (int32_t[]){1, 2, 3, 4, 5, 6};
    update.coords = (int32_t[]){0, 0, 0, 0, 4, 5};
    update.sinks = 4;
    update.window = 2;
    apply(&update);
    assert_ok(export_slot("chat"));
    size_t size = 0;
    int32_t *words = read_file("out", &size);
    const int32_t expected[] = {6, 1000, 1001, 1002, 1003, 5, 6};
    assert_bytes(words + 2, expected, sizeof expected);
    free(words);
    assert_ok(import_as("again", "out"));
    assert_equal(imported.position, 6);
    assert_equal(describe(store, "again").inexact_from, 4);
}
END_TEST

/* Offsets in a slot of 4 tokens, whose cells begin at 36. */
static const struct {
    size_t offset;
    int32_t word;
    kvk_status status;
    const char *cause;
} damages[] = {{4, 5, KVK_UNSUPPORTED, "version 5"},
               {4, 4, KVK_UNSUPPORTED, "not recognised"},
               {12, -1, KVK_UNSUPPORTED, "list of tokens has version 1001"},
               {28, 0x34565344, KVK_UNSUPPORTED, "compressed cache"},
               {4, 1, KVK_UNSUPPORTED, "upgrade llama.cpp"},
               {8, -1, KVK_INVALID, "ends in its tokens"},
               {28, 0, KVK_UNSUPPORTED, "not recognised"},
               {36, 1, KVK_UNSUPPORTED, "a gap or a repeat"},
               {36, 4, KVK_UNSUPPORTED, "a gap or a repeat"},
               {92, 8, KVK_UNSUPPORTED, "does not fit its type"}};

START_TEST(damage_is_named)
{
    write_slot("in", (slot_plan){4, .full = 1});
    set_word("in", damages[_i].offset, damages[_i].word);
    assert_refused(import_as("chat", "in"), damages[_i].status, damages[_i].cause);
}
END_TEST

START_TEST(packed_list_of_another_length_is_refused)
{
    write_slot("in", (slot_plan){4, .full = 1, .packed = true});
    set_word("in", 20, (int32_t[]){3, 5, -1}[_i]);
    assert_refused(import_as("chat", "in"), KVK_INVALID, "another length");
}
END_TEST

START_TEST(indexer_without_its_coordinates_is_refused)
{
    slot_plan plan = {4,           .full = 1, .indexed = 1, .recurrent = 1, .three_coords = true,
                      .version = 4};
    assert_refused(import_slot("chat", plan), KVK_UNSUPPORTED, "loses the coordinates");
}
END_TEST

START_TEST(empty_state_of_another_type_is_refused)
{
    write_slot("in", (slot_plan){4, .recurrent = 1, .only_conv = true});
    set_word("in", (size_t)file_size("in") - 12, 9);
    assert_refused(import_as("chat", "in"), KVK_UNSUPPORTED, "an empty state");
}
END_TEST

START_TEST(too_few_tokens_are_refused)
{
    slot_plan plan = with_tokens(kinds[_i], 20);
    plan.unlisted = 1;
    assert_refused(import_slot("chat", plan), KVK_INVALID, "lists 19 tokens");
}
END_TEST

/* Cut between its keys and its values, it is a sound file of another kind of model. */
START_TEST(truncation_is_named)
{
    size_t size = 0, opened = 0;
    write_slot("in", (slot_plan){3, .full = 2, .width = 4, .architecture = _i ? "llama" : NULL});
    void *whole = read_file("in", &size);
    for (size_t cut = 0; cut < size; cut++) {
        kvk_file *file = NULL;
        write_file("in", whole, cut);
        if (kvk_file_open("in", &file) == KVK_OK)
            opened++;
        else
            assert_that(strstr(kvk_error(), "truncated"), "at %zu: %s", cut, kvk_error());
        kvk_file_close(file);
    }
    assert_equal(opened, 1);
    free(whole);
}
END_TEST

START_TEST(cut_file_is_said_to_end_too_soon)
{
    size_t size = 0;
    write_slot("in", (slot_plan){100, .full = 2, .three_coords = _i});
    void *whole = read_file("in", &size);
    for (size_t cut = 500; cut < size; cut += 701) {
        write_file("in", whole, cut);
        assert_refused(import_as("chat", "in"), KVK_UNSUPPORTED, "it ends too soon");
    }
    free(whole);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("slots");
    TCase *tests = add_store_case(suite, "slots");
    tcase_add_test(tests, converted_session_is_no_slot_until_it_is_converted_back);
    tcase_add_loop_test(tests, later_save_extends_and_comes_back_exactly, 0, COUNT(kinds));
    tcase_add_loop_test(tests, window_is_put_in_position_order, 0, COUNT(kinds));
    tcase_add_loop_test(tests, cells_out_of_order_may_be_a_shift_and_stay_inexact, 0, COUNT(kinds));
    tcase_add_test(tests, only_new_cells_out_of_order_make_a_session_inexact);
    tcase_add_test(tests, session_that_is_stored_anew_stays_inexact);
    tcase_add_loop_test(tests, new_rows_of_a_file_take_the_probe_from_a_session, 0, 2);
    tcase_add_test(tests, file_that_lacks_rows_does_not_continue_a_session_with_a_probe);
    tcase_add_test(tests, image_is_inexact_and_not_exported);
    tcase_add_loop_test(tests, what_the_server_appends_is_left_out, 0, COUNT(kinds));
    tcase_add_loop_test(tests, export_has_the_version_asked_for, 2, 5);
    tcase_add_test(tests, export_has_the_version_of_the_latest_import);
    tcase_add_test(tests, rows_are_never_given_another_rotation);
    tcase_add_test(tests, model_tells_an_indexer_from_a_window);
    tcase_add_loop_test(tests, short_window_is_listed_so_that_the_first_server_looks_at_it, 7, 9);
    tcase_add_loop_test(tests, packed_list_of_another_length_is_refused, 0, 3);
    tcase_add_loop_test(tests, safetensors_keep_what_a_slot_needs, 0, COUNT(kinds));
    tcase_add_test(tests, transposed_values_are_stored_as_rows);
    tcase_add_loop_test(tests, file_larger_than_the_buffers_comes_back, 0, 2);
    tcase_add_loop_test(tests, window_of_another_size_needs_no_replace, 0, COUNT(windows));
    tcase_add_test(tests, export_is_laid_out_for_the_server);
    tcase_add_test(tests, tokens_without_cells_stay_with_their_position);
    tcase_add_loop_test(tests, prompt_cache_becomes_a_slot_of_its_cached_tokens, 2, 5);
    tcase_add_test(tests, file_without_a_token_list_has_no_ids);
    tcase_add_test(tests, what_a_server_would_misread_is_not_exported);
    tcase_add_test(tests, shifted_session_is_exported_at_the_engines_positions);
    tcase_add_loop_test(tests, damage_is_named, 0, COUNT(damages));
    tcase_add_test(tests, indexer_without_its_coordinates_is_refused);
    tcase_add_test(tests, empty_state_of_another_type_is_refused);
    tcase_add_loop_test(tests, too_few_tokens_are_refused, 0, COUNT(kinds));
    tcase_add_loop_test(tests, truncation_is_named, 0, 2);
    tcase_add_loop_test(tests, cut_file_is_said_to_end_too_soon, 0, 2);
    return suite;
}
