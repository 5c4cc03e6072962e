/* A program that is compiled against release 0.1's headers, and linked with today's libraries. Each
 * struct that has a size lies on the heap by itself, so that a sanitizer sees a read past its end.
 */
#include "include/kvkeep_formats.h"

#include <stdio.h>
#include <stdlib.h>

static void *kept[16];
static size_t kept_count;

static void *keep(const void *options, size_t size)
{
    void *copy = kept[kept_count++] = malloc(size);
    if (!copy)
        abort();
    return memcpy(copy, options, size);
}

#define ON_HEAP(type, ...) ((type *)keep((type[]){type##_init(__VA_ARGS__)}, sizeof(type)))

static void expect(bool holds, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d does not hold: %s\n", line, kvk_error());
    exit(1);
}

#define EXPECT(condition) expect((condition), __LINE__)
#define MUST(call) EXPECT((call) == KVK_OK)

static const kvk_model model = {.name = "model"};
static const kvk_tensor tensor = {"keys", KVK_F32, 1, 1};
static const kvk_layer layer = {.tensors = &tensor, .tensor_count = 1};
static const kvk_layout layout = {&layer, 1, 0};
static const int32_t ids[] = {5, 6, 7, 8};
static const float keys[] = {1, 2, 3, 4};

static void save_and_resume(kvk_store *store)
{
    kvk_prompt *prompt = ON_HEAP(kvk_prompt, &model, ids, 3);
    prompt->layout = &layout;
    prompt->session = "chat";
    kvk_update *update = ON_HEAP(kvk_update, NULL);
    update->tokens = 3;
    update->inputs = &(kvk_input){.data = keys};
    update->input_count = 1;
    MUST(kvk_save(store, prompt, &(kvk_base){0}, update, NULL));

    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    float read[3] = {0};
    prompt->count = 4;
    MUST(kvk_resume(store, prompt, ON_HEAP(kvk_read_options), &snapshot, &reuse));
    EXPECT(reuse->tokens == 3 && reuse->reason == KVK_ALL_REUSED && reuse->base.position == 3);
    MUST(kvk_read(reuse->session, NULL, &(kvk_output){.data = read}, 1));
    EXPECT(read[0] == 1 && read[2] == 3);
    MUST(kvk_export(reuse->session, "file", ON_HEAP(kvk_export_options)));
    MUST(kvk_convert(reuse->session, store, "small", ON_HEAP(kvk_convert_options, KVK_F16), NULL));
    kvk_snapshot_end(snapshot);
}

static void import_and_append(kvk_store *store)
{
    kvk_file *file = NULL;
    kvk_change changes[2];
    MUST(kvk_file_open("file", &file));
    MUST(kvk_import(store, "copy", file, ON_HEAP(kvk_import_options), changes));
    kvk_file_close(file);
    EXPECT(changes[0].position == 3);

    kvk_update updates[] = {kvk_update_init("chat"), kvk_update_init("copy")};
    updates[1].window = 2;
    MUST(kvk_append_many(store, updates, 2, changes));
    EXPECT(changes[0].seq_len == 3 && changes[1].evicted_count == 1);

    kvk_writer *writer = NULL;
    MUST(kvk_writer_open(store, ON_HEAP(kvk_writer_options), &writer));
    updates[0].layout = &layout;
    MUST(kvk_writer_append(writer, updates));
    MUST(kvk_writer_close(writer));
}

int main(void)
{
    kvk_store *store = NULL;
    MUST(kvk_open("store", ON_HEAP(kvk_open_options), &store));
    save_and_resume(store);
    import_and_append(store);
    MUST(kvk_gc(store, ON_HEAP(kvk_gc_options), NULL));
    MUST(kvk_verify(store, ON_HEAP(kvk_verify_options)));
    MUST(kvk_delete(store, (const char *[]){"chat", "copy", "small"}, 3));
    kvk_close(store);
    while (kept_count > 0)
        free(kept[--kept_count]);
    return 0;
}
