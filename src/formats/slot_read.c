/* Opens a slot or a prompt-cache file, and finds its rows by position. */
#include "slot.h"

bool kvf_slot_recognise(const uint8_t *start, size_t size)
{
    uint32_t magic = 0;
    if (size >= sizeof magic)
        memcpy(&magic, start, sizeof magic);
    return magic == KVF_SLOT_MAGIC || magic == KVF_PROMPT_CACHE_MAGIC;
}

static kvk_status check_reaches(const kvk_file *file, uint64_t end, const char *what)
{
    if (end > file->input.size)
        return FAIL(KVK_INVALID, "it is truncated: it ends in %s; save it again", what);
    return KVK_OK;
}

static kvk_status read_architecture(const kvk_file *file, kvf_slot *slot, uint64_t *at)
{
    uint32_t length = 0;
    TRY(check_reaches(file, *at + sizeof length, "the architecture's name"));
    TRY(kvf_input_read(&file->input, *at, &length, sizeof length));
    if (length == 0 || length >= sizeof slot->architecture)
        return FAIL(KVK_INVALID, "it is damaged: no architecture's name follows the tokens");
    *at += sizeof length + length;
    TRY(check_reaches(file, *at, "the architecture's name"));
    return kvf_input_read(&file->input, *at - length, slot->architecture, length);
}

/* *at gets where the state begins. */
static kvk_status read_start(const kvk_file *file, kvf_slot *slot, uint64_t *at)
{
    uint32_t start[3];
    TRY(check_reaches(file, sizeof start, "its header"));
    TRY(kvf_input_read(&file->input, 0, start, sizeof start));
    slot->prompt_cache = start[0] == KVF_PROMPT_CACHE_MAGIC;
    uint32_t known = slot->prompt_cache ? KVF_PROMPT_CACHE_VERSION : KVF_SLOT_VERSION;
    if (start[1] != known)
        return FAIL(KVK_UNSUPPORTED,
                    "it is a llama.cpp %s file of version %" PRIu32 ", but kvkeep reads version "
                    "%" PRIu32 "; upgrade %s",
                    slot->prompt_cache ? "prompt-cache" : "slot", start[1], known,
                    start[1] > known ? "kvkeep" : "llama.cpp and save it again");
    slot->token_count = start[2];
    *at = KVF_SLOT_TOKENS_AT + (uint64_t)slot->token_count * sizeof(int32_t);
    TRY(check_reaches(file, *at, "its tokens"));
    if (slot->prompt_cache)
        TRY(read_architecture(file, slot, at));
    return check_reaches(file, *at + 1, "the place of the cache");
}

static kvk_status read_bytes(void *input, uint64_t offset, void *data, size_t size)
{
    return kvf_input_read(input, offset, data, size);
}

static kvk_status read_state(kvk_file *file, kvf_slot *slot, uint64_t at)
{
    kvg_bytes bytes = {read_bytes, &file->input, at, file->input.size};
    kvk_status status = kvg_state_parse(&bytes, NULL, &file->memory, &slot->state);
    if (status != KVK_UNSUPPORTED)
        return status;
    if (slot->token_count == 0)
        return FAIL(KVK_INVALID, "it has no tokens; save a slot that has answered a request");
    return FAIL(status, "it may be truncated: %s", kvk_error());
}

/* The cells must be the newest positions before `end`, each once. */
static kvk_status order_cells(kvk_file *file, size_t index, int64_t end)
{
    kvf_slot *slot = file->reader;
    const kvg_section *section = &slot->state.sections[index];
    uint32_t *cell_of = kvf_arena_array(&file->memory, section->cell_count, sizeof *cell_of);
    if (!cell_of)
        return FAIL_NO_MEMORY();
    memset(cell_of, 0xff, section->cell_count * sizeof *cell_of);
    int64_t first = end - section->cell_count;
    for (uint32_t cell = 0; cell < section->cell_count; cell++) {
        int64_t position = section->cells[(size_t)cell * slot->state.coords];
        if (first < 0 || position < first || position >= end ||
            cell_of[position - first] != UINT32_MAX)
            return FAIL(KVK_UNSUPPORTED,
                        "its positions have a gap or a repeat, found at %" PRId64 ", so its cells "
                        "cannot be paired with its tokens; it is damaged, or holds an image or a "
                        "sequence from which tokens were removed",
                        position);
        cell_of[position - first] = cell;
    }
    slot->cell_of[index] = cell_of;
    return KVK_OK;
}

static kvk_status check_section(kvk_file *file, size_t index, int64_t end)
{
    const kvg_state *state = &((const kvf_slot *)file->reader)->state;
    const kvg_section *section = &state->sections[index], *first = state->sections;
    if (section->recurrent && section->cells[0] != end - 1)
        return FAIL(KVK_INVALID,
                    "it is damaged: it has %" PRId64 " cells, but its recurrent state is of "
                    "position %" PRId32,
                    end, section->cells[0]);
    if (section->recurrent)
        return KVK_OK;
    if (section->cell_count == 0 || section->transposed != first->transposed ||
        section->streams != first->streams || section->stream != first->stream)
        return FAIL(KVK_INVALID, "it is damaged: its sections are empty or do not agree");
    return order_cells(file, index, end);
}

static kvk_status read_extent(kvk_file *file, const kvf_slot *slot)
{
    const kvg_section *first = slot->state.sections;
    int64_t end = first->recurrent ? (int64_t)first->cells[0] + 1 : first->cell_count;
    if (slot->token_count < end && (slot->token_count > 0 || first->recurrent))
        return FAIL(KVK_INVALID,
                    "it is damaged: it lists %" PRIu32 " tokens, but its cache is of %" PRId64,
                    slot->token_count, end);
    for (size_t i = 0; i < slot->state.section_count; i++)
        TRY(check_section(file, i, end));
    kvf_cache *cache = &file->cache;
    cache->position = end;
    cache->sinks = cache->inexact_from = KVK_UNSET;
    cache->history.kept = (kvk_ranges){1, {{0, end}}};
    cache->has_ids = slot->token_count > 0;
    cache->state_position = slot->state.sections[slot->state.section_count - 1].recurrent ? end : 0;
    return KVK_OK;
}

static kvk_status read_rows(kvk_file *file, kvg_place place, kvk_range rows, uint8_t *out)
{
    const kvf_slot *slot = file->reader;
    const kvg_section *section = &slot->state.sections[place.section];
    const kvg_tensor *tensor = &section->tensors[place.tensor];
    const uint32_t *cell_of = slot->cell_of[place.section];
    kvf_array array = array_of(section, tensor);
    for (int64_t row = rows.begin; row < rows.end;) {
        kvk_range cells = {cell_of[row], cell_of[row]};
        for (; row < rows.end && cell_of[row] == cells.end; row++)
            cells.end++;
        TRY(kvf_input_rows(&file->input, &array, cells, out));
        out += (uint64_t)length_of(cells) * tensor->row_bytes;
    }
    return KVK_OK;
}

static void read_coords(const kvf_slot *slot, kvk_range rows, int32_t *out)
{
    size_t coords = slot->state.coords;
    const kvg_section *first = slot->state.sections;
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (size_t i = 0; i < coords; i++)
            *out++ =
                first->recurrent ? (int32_t)row : first->cells[slot->cell_of[0][row] * coords + i];
}

static kvk_status read_part(kvk_file *file, const kvk_checkpoint *at, kvk_part part, size_t index,
                            kvk_range rows, void *out)
{
    (void)at;
    const kvf_slot *slot = file->reader;
    uint64_t first = (uint64_t)rows.begin, count = (uint64_t)length_of(rows);
    if (part == KVK_PART_ROWS)
        return read_rows(file, slot->mapping.tensors[index], rows, out);
    if (part == KVK_PART_IDS)
        return kvf_input_read(&file->input, KVF_SLOT_TOKENS_AT + first * sizeof(int32_t), out,
                              count * sizeof(int32_t));
    if (part == KVK_PART_COORDS) {
        read_coords(slot, rows, out);
        return KVK_OK;
    }
    kvg_place place = slot->mapping.states[index];
    uint64_t offset = slot->state.sections[place.section].tensors[place.tensor].offset;
    return kvf_input_read(&file->input, offset + first, out, count);
}

kvk_status kvf_slot_open(kvk_file *file)
{
    kvf_slot *slot = kvf_arena_array(&file->memory, 1, sizeof *slot);
    if (!slot)
        return FAIL_NO_MEMORY();
    file->reader = slot;
    file->read = read_part;
    uint64_t at = 0;
    TRY(read_start(file, slot, &at));
    TRY(read_state(file, slot, at));
    TRY(read_extent(file, slot));
    TRY(kvf_slot_annotate(file));
    return kvf_slot_describe(file);
}
