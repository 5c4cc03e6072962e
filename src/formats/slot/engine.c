/* Slots as seen by a program that runs the llama.cpp which saves them. */
#include "formats/slot/slot.h"

#include "ggml/types.h"

enum {
    PROBE_NUMBERS = 4096, /* of each tensor, at most */
    PROBE_TOKENS = 16
};

static kvk_status check_slot(const kvk_file *file)
{
    REQUIRE(file);
    return kvf_is_slot(file) ? KVK_OK
                             : FAIL(KVK_INVALID, "%s is not one of llama.cpp's files", file->path);
}

kvk_status kvk_file_slot(kvk_file *file, const kvk_slot **slot)
{
    REQUIRE(slot);
    *slot = NULL;
    TRY(check_slot(file));
    const kvf_slot *own = file->reader;
    const kvg_section *first = own->state.sections;
    int64_t end = file->cache.position, disorder = kvf_slot_inexact_from(own, 0);
    kvk_slot *shown = NULL;
    ALLOC(&file->memory, shown, 1);
    *shown = (kvk_slot){.version = own->version,
                        .streams = first->streams,
                        .flash_attention = first->transposed ? KVK_FLASH_OFF : KVK_FLASH_ON,
                        .slides = window_section_of(&own->state) != NULL,
                        .recurs = kvg_recurs(&own->state),
                        .text = own->first_media == KVK_UNSET ? end : own->first_media,
                        .in_order = disorder == KVK_UNSET ? end : disorder,
                        .has_media = own->first_media != KVK_UNSET};
    *slot = shown;
    return KVK_OK;
}

/* The newest rows of a tensor, or the front of a state. */
static kvk_status take_sample(kvk_file *file, kvk_part part, size_t index, kvk_sample *sample,
                              bool *coarse)
{
    const kvf_slot *slot = file->reader;
    kvg_place place = (part == KVK_PART_ROWS ? slot->mapping.tensors : slot->mapping.states)[index];
    const kvg_tensor *tensor = &slot->state.sections[place.section].tensors[place.tensor];
    kvk_dtype dtype = kvg_dtype_of(tensor->type);
    *sample = (kvk_sample){.dtype = KVK_F32};
    *coarse |= kvg_element_bytes(dtype) < 2 && dtype != KVK_Q8_0;
    if (KVK_IS_OPAQUE(dtype) || !kvg_is_repeatable(&slot->state, place.section, place.tensor))
        return KVK_OK;
    int64_t end = file->cache.position, bytes = (int64_t)tensor->row_bytes;
    kvk_range range = {0, min64(bytes, (int64_t)kvk_dtype_bytes(dtype, PROBE_NUMBERS))};
    if (part == KVK_PART_ROWS) {
        range = (kvk_range){max64(end - PROBE_TOKENS, 0), end};
        bytes *= range_size(range);
    } else {
        bytes = range.end;
    }
    uint8_t *data = NULL;
    ALLOC(&file->memory, data, (size_t)bytes);
    uint64_t group = kvk_dtype_bytes(dtype, 1) > 0 ? 1 : 32;
    *sample = (kvk_sample){dtype, data, (uint64_t)bytes / kvk_dtype_bytes(dtype, group) * group};
    return kvf_file_fetch(file, NULL, part, index, range, data);
}

kvk_status kvk_file_probe(kvk_file *file, kvk_probe *probe)
{
    TRY(check_slot(file));
    const kvg_mapping *mapping = &((const kvf_slot *)file->reader)->mapping;
    size_t rows = mapping->tensor_count, count = rows + mapping->state_count;
    kvk_sample *samples = NULL;
    bool coarse = false;
    ALLOC(&file->memory, samples, count);
    for (size_t i = 0; i < count; i++)
        TRY(take_sample(file, i < rows ? KVK_PART_ROWS : KVK_PART_STATE, i < rows ? i : i - rows,
                        &samples[i], &coarse));
    /* The widest of docs/internals/probes.md, since a file does not tell of experts. */
    return kvk_probe_make(samples, count, coarse ? 0.45 : 0.27, probe);
}

/* The next token reads n_swa - 1 rows, and in a unified cache other slots may take all the rest.
 * With chunked attention it reads only those of its chunk, and later versions save no others. A
 * file that has fewer rows otherwise, or more than such a version saves, has another window. */
static kvk_status choose_window(kvk_file *file, int64_t n_swa)
{
    kvf_slot *slot = file->reader;
    const kvg_section *section = window_section_of(&slot->state);
    int64_t end = file->cache.position, held = section ? section->cell_count : end;
    if (n_swa == KVK_NO_WINDOW && held < end)
        return FAIL(KVK_NOT_HELD, "its sliding layers have only %" PRId64 " of %" PRId64 " rows",
                    held, end);
    if (!section || n_swa == KVK_NO_WINDOW || n_swa < 2 ||
        (held > n_swa && slot->version > KVG_FIRST_VERSION))
        return KVK_OK;
    int64_t lacking = max64(min64(n_swa - 1, end) - held, 0);
    if (lacking == 0 || (end - held) % n_swa == 0) {
        slot->window = n_swa - 1;
        slot->masked = lacking;
    }
    return KVK_OK;
}

kvk_status kvk_file_use_engine(kvk_file *file, const kvk_file *example, int64_t window)
{
    TRY(check_slot(file));
    TRY(check_slot(example));
    kvf_slot *slot = file->reader;
    const kvf_slot *like = example->reader;
    if (!like->weights)
        return FAIL(KVK_INVALID, "the example needs kvk_file_use_gguf() and kvk_file_describe()");
    TRY(kvg_settle(&slot->state, like->model, &file->memory));
    TRY(choose_window(file, window));
    slot->has_engine = file->finite_only = true;
    file->cache.metadata_count = 0;
    TRY(kvf_slot_take_model(file, like->model, like->weights));
    const kvk_model *own = &file->cache.model, *wanted = &example->cache.model;
    bool same = slot->version == like->version && own->field_count == wanted->field_count;
    for (size_t i = 0; same && i < own->field_count; i++)
        same = strcmp(own->fields[i].value, wanted->fields[i].value) == 0;
    return same ? KVK_OK
                : FAIL(KVK_WRONG_MODEL, "its version, types or rotation are not the engine's");
}
