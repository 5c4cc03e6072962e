/* The model and the layout under which a llama.cpp file is stored. The file does not say how wide
 * its window is, and each save may hold another number of its rows. */
#include "formats/slot/slot.h"

#include "ggml/digest.h"
#include "ggml/types.h"

#include <stdio.h>

static kvk_status note_window(kvk_model *identity, int64_t window, arena *memory)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, window);
    kvk_field note = {KVG_MODEL_WINDOW, arena_string(memory, text)};
    kvk_field *notes = arena_alloc(memory, identity->note_count + 1, sizeof *notes);
    if (!note.value || !notes)
        return FAIL_MEMORY();
    memcpy(notes, identity->notes, identity->note_count * sizeof *notes);
    notes[identity->note_count++] = note;
    identity->notes = notes;
    return KVK_OK;
}

static int64_t model_window(const kvf_slot *slot)
{
    return slot->model && window_section_of(&slot->state) ? slot->model->window : 0;
}

static kvk_status identify(kvk_file *file)
{
    const kvf_slot *slot = file->reader;
    kvg_rotation_text value = kvg_rotation(&slot->state, "unknown");
    const kvk_field rotation = {KVG_ROTATION, value.text};
    TRY(kvg_identify(&slot->state, &slot->mapping, slot->model, slot->weights, &rotation,
                     value.text[0] != '\0' ? 1 : 0, &file->memory, &file->cache.model));
    int64_t window = model_window(slot);
    return window > 0 ? note_window(&file->cache.model, window, &file->memory) : KVK_OK;
}

/* The window that keeps just what the file holds; 0 for none. */
static int64_t own_window(const kvk_file *file)
{
    const kvf_slot *slot = file->reader;
    const kvg_section *section = window_section_of(&slot->state);
    int64_t rows = section ? section->cell_count + slot->masked : 0;
    return rows < file->cache.position ? rows : 0;
}

/* One model has one layout, unless a file lacks rows of its window. Later versions hold no row that
 * the next token does not need, so if one has more, llama.cpp does not go by the model's file. */
static int64_t usual_window(const kvk_file *file)
{
    const kvf_slot *slot = file->reader;
    int64_t window = model_window(slot), own = own_window(file);
    if (slot->has_engine)
        return slot->window == KVK_UNSET ? own : slot->window;
    int64_t held = own > 0 ? own : file->cache.position;
    bool lacks_rows = own > 0 && own < window;
    bool needs_more = held > window && slot->version > KVG_FIRST_VERSION;
    return window == 0 || lacks_rows || needs_more ? own : window;
}

static void store_window(kvf_slot *slot, int64_t window)
{
    for (size_t i = 0; i < slot->mapping.tensor_count; i++) {
        const kvg_place *place = &slot->mapping.tensors[i];
        kvk_layer *layer = &slot->layers[place->layer - slot->mapping.layout.layers];
        layer->window = place->section > 0 ? window : 0;
        layer->sliding = layer->window > 0;
    }
}

static bool in_position_order(const kvf_slot *slot)
{
    for (size_t s = 0; s < 2; s++)
        for (uint32_t i = 0; i < slot->state.sections[s].cell_count; i++)
            if (slot->cell_of[s][i] != i)
                return false;
    return true;
}

static bool take_shape(kvk_file *file, const kvk_session *session)
{
    kvf_slot *slot = file->reader;
    const kvg_section *section = window_section_of(&slot->state);
    int64_t window = session ? kvf_widest_window(&session->layout) : usual_window(file);
    store_window(slot, window);
    /* What the file has in common with a session is compared, byte for byte. */
    int64_t sound = session ? session->position : 0;
    file->cache.inexact_from = kvf_slot_inexact_from(slot, slot->has_engine ? INT64_MAX : sound);
    if (!section || !session)
        return true;
    int64_t added = file->cache.position - session->position;
    bool has_rows = (window > 0 ? min64(window, added) : added) <= section->cell_count;
    /* An export must give a file in position order again, and later versions hold no row that the
     * next token does not need. */
    bool needs_all = in_position_order(slot) || slot->version > KVG_FIRST_VERSION;
    bool loses_rows = window > 0 && window < section->cell_count &&
                      (model_window(slot) > 0 ? window < model_window(slot) : needs_all);
    return has_rows && !loses_rows;
}

static kvk_status prepare(kvk_file *file, const kvk_store *store)
{
    kvf_slot *slot = file->reader;
    TRY(kvf_slot_check_paired(file));
    if (!slot->model || slot->weights)
        return KVK_OK;
    kvg_digest digest;
    TRY(kvg_digest_files(store, slot->model->paths, slot->model->path_count, &digest));
    if (!(slot->weights = arena_string(&file->memory, digest.hex)))
        return FAIL_MEMORY();
    return identify(file);
}

kvk_status kvf_slot_describe(kvk_file *file)
{
    kvf_slot *slot = file->reader;
    TRY(kvg_map(&slot->state, slot->model, own_window(file), &file->memory, &slot->mapping));
    const kvk_layout *held = &slot->mapping.layout;
    if (!(slot->layers = arena_alloc(&file->memory, held->layer_count, sizeof *slot->layers)))
        return FAIL_MEMORY();
    memcpy(slot->layers, held->layers, held->layer_count * sizeof *slot->layers);
    file->cache.layout = (kvk_layout){slot->layers, held->layer_count, held->coords};
    file->cache.held = held;
    file->prepare = prepare;
    file->take_shape = take_shape;
    return identify(file);
}

kvk_status kvf_slot_take_model(kvk_file *file, const kvg_model *model, const char *weights)
{
    const char *path = model->paths[0];
    kvf_slot *slot = file->reader;
    if (slot->architecture[0] != '\0' && strcmp(slot->architecture, model->architecture) != 0)
        return FAIL(KVK_WRONG_MODEL, "its architecture is \"%s\", but that of %s is \"%s\"",
                    slot->architecture, path, model->architecture);
    kvk_status status = kvg_settle(&slot->state, model, &file->memory);
    if (status == KVK_UNSUPPORTED || !kvg_could_compute(model, &slot->state))
        return FAIL(KVK_WRONG_MODEL,
                    "its layers are not those of %s; it is truncated, or another model computed it",
                    path);
    TRY(status);
    slot->model = model;
    slot->weights = weights;
    TRY(kvf_slot_describe(file));
    return kvf_file_index_layers(file);
}

static kvk_status use_gguf(kvk_file *file, const char *path)
{
    if (!kvf_is_slot(file))
        return FAIL(KVK_INVALID, "a GGUF file describes only llama.cpp's files; leave it out");
    kvf_slot *slot = file->reader;
    kvg_model *model = arena_alloc(&file->memory, 1, sizeof *model);
    if (!model)
        return FAIL_MEMORY();
    TRY(kvg_model_read(path, &file->memory, model));
    kvk_file file_before = *file;
    kvf_slot slot_before = *slot;
    kvk_status status = kvf_slot_take_model(file, model, NULL);
    if (status != KVK_OK) {
        file_before.memory = file->memory;
        *file = file_before;
        *slot = slot_before;
    }
    return status;
}

kvk_status kvk_file_use_gguf(kvk_file *file, const char *path)
{
    if (!file || !path)
        return FAIL(KVK_INVALID, "kvk_file_use_gguf needs a file and a path");
    kvk_status status = use_gguf(file, path);
    if (status != KVK_OK)
        return FAIL(status, "cannot import %s: %s", file->path, kvk_error());
    return KVK_OK;
}
