/* llama.cpp's files. An input is the length of a GGUF file, in two bytes, that file, and then a
 * slot or a prompt cache. */
#include "sample.h"

#include "formats/llama_files.h"
#include "support/files.h"

#include <kvkeep_formats.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MODEL "model.gguf"
#define SLOT "slot.bin"
#define AGAIN "again.bin"

static size_t sample_size;

static void write_input(const char *path, input bytes)
{
    FILE *file = fopen(path, "wb");
    require(file);
    fwrite(bytes.data, 1, bytes.size, file);
    require(fclose(file) == 0);
}

/* What went in must come out as a file that agrees with it. */
static void check_round_trip(kvk_store *handle, bool has_model, int64_t position)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    kvk_export_options options = kvk_export_options_init();
    options.format = KVK_FORMAT_LLAMA_SLOT;
    require_ok(kvk_snapshot_begin(handle, NULL, &snapshot));
    require_ok(kvk_find(snapshot, "new", &session));
    kvk_status status = kvk_export(session, AGAIN, &options);
    kvk_snapshot_end(snapshot);
    if (status == KVK_UNSUPPORTED && strstr(kvk_error(), "an image or a sound"))
        return;
    require_ok(status);

    kvk_file *file = NULL;
    kvk_change change;
    require_ok(kvk_file_open(AGAIN, &file));
    if (has_model)
        require_ok(kvk_file_use_gguf(file, MODEL));
    require_ok(kvk_import(handle, "new", file, NULL, &change));
    require(change.position == position);
    kvk_file_close(file);
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    input rest = {data, size};
    write_input(MODEL, take_bytes(&rest, take_number(&rest, 2)));
    write_input(SLOT, rest);
    kvk_file *file = NULL;
    if (rest.size < 4 || memcmp(rest.data + 1, "sgg", 3) != 0 ||
        kvk_file_open(SLOT, &file) != KVK_OK)
        return false;
    bool has_model = kvk_file_use_gguf(file, MODEL) == KVK_OK;
    kvk_store *handle = NULL;
    kvk_change change;
    close(sample_restore(sample_size));
    require_ok(sample_open(KVK_WRITE, &handle));
    bool imported = kvk_import(handle, "new", file, NULL, &change) == KVK_OK;
    if (imported)
        check_round_trip(handle, has_model, change.position);
    kvk_close(handle);
    kvk_file_close(file);
    return imported && has_model;
}

static void seed(const char *keys, slot_plan plan)
{
    size_t model_size = 0, slot_size = 0;
    plan.tokens = 5;
    plan.width = plan.quantised ? 32 : 4;
    write_gguf(MODEL, keys);
    write_slot(SLOT, plan);
    uint8_t *model = read_file(MODEL, &model_size), *slot = read_file(SLOT, &slot_size);
    uint8_t both[4096] = {(uint8_t)model_size, (uint8_t)(model_size >> 8U)};
    require(2 + model_size + slot_size <= sizeof both);
    memcpy(both + 2, model, model_size);
    memcpy(both + 2 + model_size, slot, slot_size);
    add_seed(both, 2 + model_size + slot_size);
    free(model);
    free(slot);
}

void fuzz_prepare(void)
{
    const char *plain = "general.architecture='a\ngeneral.name='b\na.block_count=2\n"
                        "a.attention.head_count=2\nsplit.count=1\nother=[1 2]";
    seed(plain, (slot_plan){.full = 2, .transposed = true, .turn = 2, .unlisted = -1});
    seed(plain, (slot_plan){.full = 2, .quantised = true, .three_coords = true});
    seed("general.architecture='a\na.block_count=1\na.attention.head_count=2\n"
         "a.attention.key_length_mla=4",
         (slot_plan){.full = 1, .latent = true, .streams = 2, .stream = 1});
    seed("general.architecture='gemma2\ngemma2.block_count=2\ngemma2.attention.head_count=2",
         (slot_plan){.full = 1, .sliding = 1, .window_cells = 3, .turn = 1});
    seed("general.architecture='jamba\njamba.block_count=2\njamba.attention.head_count_kv=[0 2]",
         (slot_plan){.full = 1, .recurrent = 1, .architecture = "jamba"});
    seed("general.architecture='mamba\nmamba.block_count=1",
         (slot_plan){.recurrent = 1, .only_conv = true});
    seed(plain, (slot_plan){.full = 2, .rotation = 64, .version = 4, .packed = true, .image = 3});
    seed("general.architecture='a\na.block_count=1\na.attention.head_count=2\n"
         "a.attention.indexer.key_length=4",
         (slot_plan){.full = 1, .indexed = 1, .version = 4, .packed = true, .appended = true});
    seed("general.architecture='jamba\njamba.block_count=2\njamba.attention.head_count_kv=[0 2]",
         (slot_plan){.full = 1,
                     .indexed = 1,
                     .recurrent = 1,
                     .embedded = 1,
                     .three_coords = true,
                     .version = 3});
    sample_size = sample_make().size;
}
