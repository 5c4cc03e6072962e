#include "llama_files.h"
#include "transfer.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MODEL(architecture, layers)                                                                \
    "general.architecture='" architecture "\n" architecture ".block_count=" layers                 \
    "\n" architecture ".attention.head_count=4"
#define LLAMA MODEL("llama", "2")
#define MEMO STORE_PATH "/digests/weights"

/* Of the latest import. */
static char layers[256], name[KVK_MAX_NAME + 1], weights[64];

static void note_layers(const kvk_layout *layout)
{
    FILE *text = fmemopen(layers, sizeof layers, "w");
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        fprintf(text, "%s%u", i ? " " : "", layer->number);
        if (layer->tensor_count > 0)
            fprintf(text, "%c%u", layer->sliding ? 's' : 'f', layer->tensors[0].heads);
        fputs(layer->state_count > 0 ? "r" : "", text);
    }
    fclose(text);
}

static void note_session(void)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    assert_ok(kvk_snapshot_begin(store, NULL, &snapshot));
    assert_ok(kvk_find(snapshot, "chat", &session));
    note_layers(&session->layout);
    snprintf(name, sizeof name, "%s", session->model.name);
    kvk_field last = session->model.fields[session->model.field_count - 1];
    ck_assert_str_eq(last.key, "weights");
    snprintf(weights, sizeof weights, "%s", last.value);
    kvk_snapshot_end(snapshot);
}

static kvk_status import_by(const char *gguf, slot_plan plan)
{
    kvk_file *file = NULL;
    kvk_import_options options = kvk_import_options_init();
    options.replace = true;
    plan.tokens = 10;
    plan.window_cells = 4;
    write_slot("slot", plan);
    assert_ok(kvk_file_open("slot", &file));
    kvk_status status = kvk_file_use_gguf(file, gguf);
    if (status == KVK_OK)
        status = kvk_import(store, "chat", file, &options, NULL);
    kvk_file_close(file);
    if (status == KVK_OK)
        note_session();
    return status;
}

static kvk_status import_llama(const char *gguf)
{
    return import_by(gguf, (slot_plan){.full = 2});
}

/* A layer is its number, then full or sliding with its heads, then recurrent. */
static const struct {
    const char *keys;
    slot_plan plan;
    const char *layers;
} models[] = {
    {LLAMA, {.full = 2}, "0f4 1f4"},
    {"llama.attention.head_count_kv=2\n" LLAMA, {.full = 2}, "0f2 1f2"},
    {LLAMA "\nllama.attention.head_count_kv=[8 3]", {.full = 2}, "0f8 1f1"},
    {LLAMA "\nllama.attention.sliding_window=4", {.full = 2}, "0f4 1f4"},
    {LLAMA, {.full = 2, .quantised = true}, "0f1 1f1"},
    {MODEL("gemma2", "3"), {.full = 1, .sliding = 2, .unsaid = 1}, "0s4 1f4 2s4"},
    {MODEL("gemma3", "2"), {.full = 2}, "0f4 1f4"},
    {MODEL("gemma3", "3") "\ngemma3.attention.sliding_window=4\n"
                          "gemma3.attention.sliding_window_pattern=3",
     {.full = 1, .sliding = 2},
     "0s4 1s4 2f4"},
    {MODEL("smallthinker", "3") "\nsmallthinker.attention.sliding_window=4",
     {.full = 1, .sliding = 2, .version = 4},
     "0f4 1s4 2s4"},
    {MODEL("gemma4", "4") "\ngemma4.attention.sliding_window=4\n"
                          "gemma4.attention.sliding_window_pattern=[1 0 1 0]\n"
                          "gemma4.attention.shared_kv_layers=2",
     {.full = 1, .sliding = 1},
     "0s4 1f4"},
    {MODEL("glm4", "3") "\nglm4.nextn_predict_layers=1", {.full = 2}, "0f4 1f4"},
    {MODEL("deepseek2", "1") "\ndeepseek2.attention.key_length_mla=192",
     {.full = 1, .latent = true},
     "0f1"},
    {MODEL("mamba", "2"), {.recurrent = 2}, "0r 1r"},
    {MODEL("jamba", "3") "\njamba.attention.head_count_kv=[0 2 0]",
     {.full = 1, .recurrent = 2},
     "0r 1f2 2r"},
    {MODEL("qwen3next", "4"), {.full = 1, .recurrent = 3}, "0r 1r 2r 3f4"},
    {MODEL("falcon-h1", "2"), {.full = 2, .recurrent = 2}, "0f4r 1f4r"},
    {MODEL("nemotron_h", "3") "\nnemotron_h.attention.head_count_kv=[0 0 2]\n"
                              "nemotron_h.feed_forward_length=[0 64 0]",
     {.full = 1, .recurrent = 1},
     "0r 2f2"},
    {MODEL("unheard-of", "3"), {.full = 1, .recurrent = 2}, "0f1 1r 2r"},
};

START_TEST(layers_get_their_numbers_and_heads_and_keep_their_bytes)
{
    write_gguf("model", models[_i].keys);
    assert_ok(import_by("model", models[_i].plan));
    ck_assert_str_eq(layers, models[_i].layers);
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    assert_ok(export_with("chat", "out", &options));
    size_t size = 0, expected_size = 0;
    void *actual = read_file("out", &size), *expected = read_file("slot", &expected_size);
    assert_equal(size, expected_size);
    assert_bytes(actual, expected, size);
    free(actual);
    free(expected);
}
END_TEST

static const struct {
    const char *keys;
    kvk_status status;
    const char *cause;
} unfit[] = {
    {MODEL("llama", "3"), KVK_WRONG_MODEL, "layers are not those"},
    {MODEL("mamba", "2"), KVK_WRONG_MODEL, "layers are not those"},
    {MODEL("gemma2", "2"), KVK_WRONG_MODEL, "layers are not those"},
    {MODEL("llama", "5000"), KVK_LIMIT, "5000 layers"},
    {MODEL("llama", "-2"), KVK_INVALID, "out of range"},
    {MODEL("llama", "'two"), KVK_INVALID, "not an integer"},
    {LLAMA "\nllama.block_count=2", KVK_INVALID, "twice"},
    {"general.architecture='clip", KVK_INVALID, "no layers"},
    {"general.name='nameless", KVK_INVALID, "no architecture"},
    {LLAMA "\nsplit.count=2", KVK_INVALID, "-00001-of-00002.gguf"},
};

START_TEST(unfit_model_is_refused)
{
    write_gguf("model", unfit[_i].keys);
    assert_refused(import_llama("model"), unfit[_i].status, "model", unfit[_i].cause);
}
END_TEST

START_TEST(model_must_suit_the_kind_of_file)
{
    write_gguf("model", LLAMA);
    assert_fails(import_by("model", (slot_plan){.full = 2, .architecture = "qwen2"}),
                 KVK_WRONG_MODEL, "\"qwen2\"", "\"llama\"");
    assert_fails(import_by("model", (slot_plan){.full = 2, .latent = true}), KVK_WRONG_MODEL,
                 "truncated");
    grow_rich("source", 20);
    kvk_file *file = NULL;
    assert_ok(export_to("source", "file"));
    assert_ok(kvk_file_open("file", &file));
    assert_fails(kvk_file_use_gguf(file, "model"), KVK_INVALID, "only llama.cpp's files");
    kvk_file_close(file);
}
END_TEST

START_TEST(truncated_header_and_other_versions_are_refused)
{
    size_t size = 0;
    write_gguf("model", LLAMA "\ntokenizer.ggml.token_type=[1 2 3]");
    char *whole = read_file("model", &size);
    for (size_t cut = 4; cut < size - 96; cut++) {
        write_file("model", whole, cut);
        assert_fails(import_llama("model"), KVK_INVALID, "truncated");
    }
    for (char version = 1; version <= 4; version++) {
        whole[4] = version;
        write_file("model", whole, size);
        assert_equal(import_llama("model"),
                     version == 2 || version == 3 ? KVK_OK : KVK_UNSUPPORTED);
    }
    free(whole);
}
END_TEST

START_TEST(name_is_made_fit_for_a_store)
{
    write_gguf("model", LLAMA);
    assert_ok(import_llama("model"));
    ck_assert_str_eq(name, "llama");
    write_gguf("model",
               LLAMA "\ngeneral.name='\xe9\x80\x9a \xc3\xa9\x1b\xff\xc0\x80\xed\xa0\x80 \xe9\x80");
    assert_ok(import_llama("model"));
    ck_assert_str_eq(name, "\xe9\x80\x9a \xc3\xa9??????? ??");
}
END_TEST

static void assert_weights(const char *gguf, const char *earlier, bool same)
{
    assert_ok(import_llama(gguf));
    assert_equal(strcmp(weights, earlier) == 0, same);
}

START_TEST(digest_covers_every_part)
{
    const char *first = "m-00001-of-00002.gguf", *second = "m-00002-of-00002.gguf";
    write_gguf(first, LLAMA "\nsplit.count=2");
    assert_fails(import_llama(first), KVK_NOT_FOUND, second);
    write_gguf(second, "split.count=2\nsplit.no=1");
    assert_ok(import_llama(first));
    char *earlier = strdup(weights);
    assert_weights(first, earlier, true);
    flip_bit(second, file_size(second) - 1);
    assert_weights(first, earlier, false);
    assert_fails(import_llama(second), KVK_INVALID, "-00001-of-00002.gguf");
    assert_equal(exists(MEMO), false);
    free(earlier);
}
END_TEST

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_equal(stat(path, &status), 0);
    return status;
}

static bool keeps_times(void)
{
    struct statfs system;
    assert_equal(statfs(".", &system), 0);
    uint32_t type = (uint32_t)system.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == F2FS_SUPER_MAGIC;
}

static void assert_memo_serves(const char *earlier)
{
    assert_equal(file_mode(MEMO), 0640);
    assert_equal(file_mode(STORE_PATH "/digests"), 0750);

    /* Reading the file again would add an entry. */
    int64_t one_entry = file_size(MEMO);
    assert_ok(kvk_backup(store, "backup", NULL));
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    reopen_store();
    assert_weights("model", earlier, true);
    assert_equal(file_size(MEMO), one_entry);

    flip_bit(MEMO, one_entry - 10);
    assert_equal(truncate(MEMO, 1000 * one_entry), 0);
    assert_weights("model", earlier, true);
    assert_equal(file_size(MEMO), 256 * one_entry);

    assert_equal(rename(STORE_PATH "/digests", "aside"), 0);
    write_file(STORE_PATH "/digests", "", 0);
    assert_weights("model", earlier, true);
    assert_equal(unlink(STORE_PATH "/digests") + rename("aside", STORE_PATH "/digests"), 0);
}

/* On other file systems it must not be remembered at all. */
START_TEST(large_digest_is_remembered_while_the_file_stays)
{
    write_gguf("model", LLAMA);
    assert_equal(truncate("model", 65 * MIB), 0);
    assert_equal(chmod(DATA_PATH, 0640), 0);
    assert_ok(import_llama("model"));
    char *earlier = strdup(weights);
    sleep(4); /* until a change could no longer keep its times */
    assert_weights("model", earlier, true);
    assert_equal(exists(MEMO), keeps_times());
    if (exists(MEMO))
        assert_memo_serves(earlier);

    struct stat before = status_of("model");
    flip_bit("model", 40 * MIB);
    assert_equal(
        utimensat(AT_FDCWD, "model", (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    assert_weights("model", earlier, false);
    free(earlier);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gguf");
    TCase *tests = add_store_case(suite, "gguf");
    tcase_add_loop_test(tests, layers_get_their_numbers_and_heads_and_keep_their_bytes, 0,
                        COUNT(models));
    tcase_add_loop_test(tests, unfit_model_is_refused, 0, COUNT(unfit));
    tcase_add_test(tests, model_must_suit_the_kind_of_file);
    tcase_add_test(tests, truncated_header_and_other_versions_are_refused);
    tcase_add_test(tests, name_is_made_fit_for_a_store);
    tcase_add_test(tests, digest_covers_every_part);
    tcase_add_test(tests, large_digest_is_remembered_while_the_file_stays);
    return suite;
}
