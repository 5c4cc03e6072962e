/* Files that begin alike share their blocks, and a file can be saved as an engine's cache is. */
#include "llama_files.h"
#include "transfer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define GEMMA                                                                                      \
    "general.architecture='gemma2\ngemma2.block_count=2\ngemma2.attention.head_count=2\n"          \
    "gemma2.attention.sliding_window=8"

static kvk_file *open_slot(slot_plan plan, const char *gguf)
{
    kvk_file *file = NULL;
    write_slot("slot", plan);
    assert_ok(kvk_file_open("slot", &file));
    if (gguf) {
        write_gguf("model.gguf", gguf);
        assert_ok(kvk_file_use_gguf(file, "model.gguf"));
    }
    return file;
}

static void import(const char *name, slot_plan plan, const char *gguf)
{
    kvk_file *file = open_slot(plan, gguf);
    kvk_import_options options = kvk_import_options_init();
    options.model = gguf ? NULL : "model";
    assert_ok(kvk_import(store, name, file, &options, NULL));
    kvk_file_close(file);
}

static void save(const char *name, slot_plan plan)
{
    kvk_file *file = open_slot(plan, NULL);
    kvk_prompt prompt = kvk_prompt_init(NULL, NULL, 0);
    assert_ok(kvk_file_describe(file, store, &prompt));
    assert_equal(prompt.count, plan.tokens);
    kvk_model model = *prompt.model;
    model.name = "model";
    prompt.model = &model;
    prompt.session = name;
    assert_ok(kvk_file_save(store, file, &prompt, NULL, NULL));
    prompt.count--;
    assert_fails(kvk_file_save(store, file, &prompt, NULL, NULL), KVK_INVALID, "not the file's");
    kvk_file_close(file);
}

static uint64_t shared_bytes(const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    uint64_t bytes = 0;
    assert_ok(kvk_shared_bytes(find_session(snapshot, name), &bytes));
    kvk_snapshot_end(snapshot);
    return bytes;
}

static void assert_exports_as(const char *name, slot_plan plan)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    int fd = open("exported", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_ok(kvk_export_to(find_session(snapshot, name), fd, &options));
    assert_fails(kvk_export_to(find_session(snapshot, name), fd, &options), KVK_INVALID, "empty");
    assert_equal(close(fd), 0);
    kvk_snapshot_end(snapshot);
    write_slot("slot", plan);
    size_t size = 0, exported_size = 0;
    void *slot = read_file("slot", &size), *exported = read_file("exported", &exported_size);
    assert_equal(exported_size, size);
    assert_bytes(exported, slot, size);
    free(slot);
    free(exported);
}

START_TEST(imports_share_the_tokens_that_they_have_in_common)
{
    slot_plan first = {200, .full = 2, .recurrent = (uint32_t)_i}, second = first;
    second.tokens = 204;
    import("first", first, NULL);
    int64_t used_ms = describe(store, "first").used_ms;
    usleep(2000);
    import("second", second, NULL);
    assert_equal(describe(store, "first").used_ms, used_ms);
    ck_assert_uint_ge(shared_bytes("second"), (uint64_t)200 * 4 * 128);
    assert_ok(kvk_delete(store, (const char *[]){"first"}, 1));
    assert_exports_as("second", second);
}
END_TEST

START_TEST(import_keeps_its_own_bytes_and_a_save_takes_the_stored_ones)
{
    slot_plan first = {200, .full = 2}, other_bytes = {200, .full = 2, .salt = 1};
    import("first", first, NULL);
    import("imported", other_bytes, NULL);
    assert_equal(shared_bytes("imported"), 0);
    assert_exports_as("imported", other_bytes);
    assert_ok(kvk_delete(store, (const char *[]){"imported"}, 1));
    save("saved", other_bytes);
    assert_exports_as("saved", first);
}
END_TEST

START_TEST(saves_with_no_name_continue_one_session)
{
    slot_plan plan = {100, .full = 1, .recurrent = 1};
    for (int turn = 0; turn < 3; turn++) {
        plan.tokens += turn < 2 ? 10 : 0;
        save(NULL, plan);
    }
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    assert_exports_as(names[count - 1], plan);
    assert_equal(find_session(snapshot, names[0])->checkpoint_count, 1);
    assert_equal(count, 1);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(window_is_the_models_whatever_the_file_holds)
{
    static const int32_t tokens[] = {5, 20, 20, 20}, cells[] = {0, 0, 8, 12};
    import("chat", (slot_plan){tokens[_i], .full = 1, .sliding = 1, .window_cells = cells[_i]},
           GEMMA);
    kvk_snapshot *snapshot = begin_snapshot(store);
    assert_equal(find_session(snapshot, "chat")->layout.layers[0].window, 8);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(describing_keeps_the_size_and_the_names_of_a_prompt)
{
    kvk_file *file = open_slot((slot_plan){5, .full = 1}, NULL);
    kvk_prompt prompt = {0};
    assert_fails(kvk_file_describe(file, store, &prompt), KVK_INVALID, "kvk_prompt_init");
    size_t older = offsetof(kvk_prompt, public_session);
    prompt = (kvk_prompt){.size = older, .session = "chat", .public_session = "past its end"};
    assert_ok(kvk_file_describe(file, store, &prompt));
    assert_equal(prompt.size, older);
    assert_equal(prompt.count, 5);
    ck_assert_str_eq(prompt.session, "chat");
    ck_assert_str_eq(prompt.public_session, "past its end");
    kvk_file_close(file);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sharing");
    TCase *tests = add_store_case(suite, "sharing");
    tcase_add_loop_test(tests, imports_share_the_tokens_that_they_have_in_common, 0, 2);
    tcase_add_test(tests, import_keeps_its_own_bytes_and_a_save_takes_the_stored_ones);
    tcase_add_test(tests, saves_with_no_name_continue_one_session);
    tcase_add_test(tests, describing_keeps_the_size_and_the_names_of_a_prompt);
    tcase_add_loop_test(tests, window_is_the_models_whatever_the_file_holds, 0, 4);
    return suite;
}
