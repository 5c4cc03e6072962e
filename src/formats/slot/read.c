/* Opens a slot or a prompt-cache file, and finds its rows by position. */
#include "formats/slot/slot.h"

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

static kvk_status take_version(kvf_slot *slot, uint32_t stated)
{
    uint32_t lead = slot->prompt_cache ? KVF_PROMPT_CACHE_LEAD : 0;
    slot->version = stated - lead;
    if (stated >= KVG_FIRST_VERSION + lead && stated <= KVG_LAST_VERSION + lead)
        return KVK_OK;
    return FAIL(KVK_UNSUPPORTED,
                "it is a llama.cpp %s file of version %" PRIu32 ", but kvkeep reads versions "
                "%" PRIu32 " to %" PRIu32 "; upgrade %s",
                slot->prompt_cache ? "prompt-cache" : "slot", stated, KVG_FIRST_VERSION + lead,
                KVG_LAST_VERSION + lead,
                stated > KVG_LAST_VERSION + lead ? "kvkeep" : "llama.cpp and save it again");
}

static kvk_status unpack_tokens(const kvk_file *file, kvf_slot *slot)
{
    uint32_t head[3] = {0}, words = slot->token_count, media = 0;
    TRY(kvf_input_read(&file->input, slot->tokens_at, head,
                       (size_t)min64(words, 3) * sizeof *head));
    if (!(slot->packed = (int32_t)head[0] == KVF_PACKED_MARK))
        return KVK_OK;
    if (head[1] != KVF_PACKED_VERSION)
        return FAIL(KVK_UNSUPPORTED,
                    "its list of tokens has version %" PRIu32 ", but kvkeep reads version %d; "
                    "upgrade kvkeep",
                    head[1], KVF_PACKED_VERSION);
    slot->tokens_at += sizeof head;
    slot->token_count = head[2];
    int64_t left = (int64_t)words - KVF_PACKED_WORDS - slot->token_count;
    if (left >= 0)
        TRY(kvf_input_read(&file->input, slot->tokens_at + slot->token_count * sizeof(int32_t),
                           &media, sizeof media));
    if (left < media || (media == 0 && left > 0))
        return FAIL(KVK_INVALID,
                    "it is damaged: its list of tokens has another length than it says");
    return KVK_OK;
}

/* *at gets where the state begins. */
static kvk_status read_start(const kvk_file *file, kvf_slot *slot, uint64_t *at)
{
    uint32_t start[3];
    TRY(check_reaches(file, sizeof start, "its header"));
    TRY(kvf_input_read(&file->input, 0, start, sizeof start));
    slot->prompt_cache = start[0] == KVF_PROMPT_CACHE_MAGIC;
    TRY(take_version(slot, start[1]));
    slot->token_count = start[2];
    slot->tokens_at = sizeof start;
    *at = slot->tokens_at + (uint64_t)slot->token_count * sizeof(int32_t);
    TRY(check_reaches(file, *at, "its tokens"));
    TRY(slot->prompt_cache ? read_architecture(file, slot, at) : unpack_tokens(file, slot));
    return check_reaches(file, *at + 1, "the place of the cache");
}

static kvk_status read_bytes(void *input, uint64_t offset, void *data, size_t size)
{
    return kvf_input_read(input, offset, data, size);
}

static kvk_status read_state(kvk_file *file, kvf_slot *slot, uint64_t at)
{
    kvg_bytes bytes = {read_bytes, &file->input, at, file->input.size};
    kvg_state like = {.version = slot->version};
    kvk_status status = kvg_state_parse(&bytes, &like, &file->memory, &slot->state);
    if (status == KVK_UNSUPPORTED && slot->token_count == 0)
        return FAIL(KVK_INVALID, "it has no tokens; save a slot that has answered a request");
    return status;
}

static kvk_status fail_unpaired(int64_t position)
{
    return FAIL(KVK_UNSUPPORTED,
                "its positions have a gap or a repeat, found at %" PRId64 ", so its cells "
                "cannot be paired with its tokens; it is damaged, or holds an image or a "
                "sequence from which tokens were removed",
                position);
}

/* The cells must be the newest positions before `end`, each once. Those of an image under M-RoPE
 * and after it are passed over. */
static kvk_status order_cells(kvk_file *file, size_t index, int64_t end)
{
    kvf_slot *slot = file->reader;
    const kvg_section *section = &slot->state.sections[index];
    int64_t first = slot->only_front ? 0 : end - section->cell_count, found = 0;
    uint32_t *cell_of = arena_alloc(&file->memory, section->cell_count, sizeof *cell_of);
    if (!cell_of)
        return FAIL_MEMORY();
    memset(cell_of, 0xff, section->cell_count * sizeof *cell_of);
    for (uint32_t cell = 0; cell < section->cell_count; cell++) {
        int64_t position = section->cells[(size_t)cell * slot->state.coords];
        if (slot->only_front && position >= end)
            continue;
        if (first < 0 || position < first || position >= end ||
            cell_of[position - first] != UINT32_MAX)
            return fail_unpaired(position);
        cell_of[position - first] = cell;
        found++;
    }
    slot->cell_of[index] = cell_of;
    return found == end - first ? KVK_OK : fail_unpaired(end);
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

/* An image or a sound has the id -1, whatever it is. */
static kvk_status find_media(const kvk_file *file, kvf_slot *slot, int64_t end)
{
    int32_t ids[1024] = {0};
    kvk_ranges listed = {1, {{0, min64(slot->token_count, end)}}};
    slot->first_media = KVK_UNSET;
    for (kvk_range run = {0}; ranges_next_run(&listed, sizeof ids / sizeof *ids, &run);) {
        TRY(kvf_input_read(&file->input, slot->tokens_at + (uint64_t)run.begin * sizeof *ids, ids,
                           (size_t)range_size(run) * sizeof *ids));
        for (int64_t i = 0; i < range_size(run); i++)
            if (ids[i] < 0) {
                slot->first_media = run.begin + i;
                return KVK_OK;
            }
    }
    return KVK_OK;
}

/* A context shift drops tokens from the middle, and the next ones take their cells, in front of
 * older ones. So may tokens in cells that another sequence has freed, and nothing tells the two
 * apart. */
int64_t kvf_slot_inexact_from(const kvf_slot *slot, int64_t sound)
{
    const kvg_section *first = slot->state.sections;
    int64_t found = slot->first_media;
    uint32_t lowest = UINT32_MAX;
    int64_t end = slot->only_front ? slot->first_media : first->cell_count;
    for (int64_t at = first->recurrent ? -1 : end - 1; at >= sound; at--)
        if (slot->cell_of[0][at] < lowest)
            lowest = slot->cell_of[0][at];
        else
            found = found == KVK_UNSET ? at : min64(found, at);
    return found;
}

static kvk_status read_extent(kvk_file *file, kvf_slot *slot)
{
    const kvg_section *first = slot->state.sections;
    int64_t end = first->recurrent ? (int64_t)first->cells[0] + 1 : first->cell_count;
    if (slot->token_count < end && (slot->token_count > 0 || first->recurrent))
        return FAIL(KVK_INVALID,
                    "it is damaged: it lists %" PRIu32 " tokens, but its cache is of %" PRId64,
                    slot->token_count, end);
    TRY(find_media(file, slot, end));
    slot->only_front = slot->first_media > 0 && slot->state.coords > 1 &&
                       slot->state.section_count == 1 && order_cells(file, 0, end) != KVK_OK;
    end = slot->only_front ? slot->first_media : end;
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
    for (rows = range_shift(rows, place.section > 0 ? -slot->masked : 0);
         rows.begin < min64(0, rows.end); rows.begin++, out += tensor->row_bytes)
        memset(out, 0, tensor->row_bytes);
    for (int64_t row = rows.begin; row < rows.end;) {
        kvk_range cells = {cell_of[row], cell_of[row]};
        for (; row < rows.end && cell_of[row] == cells.end; row++)
            cells.end++;
        TRY(kvf_input_rows(&file->input, &array, cells, out));
        out += (uint64_t)range_size(cells) * tensor->row_bytes;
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
    uint64_t first = (uint64_t)rows.begin, count = (uint64_t)range_size(rows);
    if (part == KVK_PART_ROWS)
        return read_rows(file, slot->mapping.tensors[index], rows, out);
    if (part == KVK_PART_IDS)
        return kvf_input_read(&file->input, slot->tokens_at + first * sizeof(int32_t), out,
                              count * sizeof(int32_t));
    if (part == KVK_PART_COORDS) {
        read_coords(slot, rows, out);
        return KVK_OK;
    }
    kvg_place place = slot->mapping.states[index];
    uint64_t offset = slot->state.sections[place.section].tensors[place.tensor].offset;
    return kvf_input_read(&file->input, offset + first, out, count);
}

bool kvf_is_slot(const kvk_file *file)
{
    return file->read == read_part;
}

kvk_status kvf_slot_check_paired(const kvk_file *file)
{
    const kvf_slot *slot = file->reader;
    bool unpaired = kvf_is_slot(file) && slot->only_front && !slot->has_engine;
    return unpaired ? fail_unpaired(slot->first_media) : KVK_OK;
}

kvk_status kvf_slot_open(kvk_file *file)
{
    kvf_slot *slot = arena_alloc(&file->memory, 1, sizeof *slot);
    if (!slot)
        return FAIL_MEMORY();
    slot->window = KVK_UNSET;
    file->reader = slot;
    file->read = read_part;
    uint64_t at = 0;
    TRY(read_start(file, slot, &at));
    TRY(read_state(file, slot, at));
    TRY(read_extent(file, slot));
    TRY(kvf_slot_annotate(file));
    return kvf_slot_describe(file);
}
