#include "ggml/state.h"

enum {
    MAX_STREAMS = 4096,
    MAX_CELLS = 1 << 21,
    MAX_TYPE = 255,
    CELLS_AT_ONCE = 1024,
    MOST_COORDS = 3
};

typedef struct parser {
    const kvg_bytes *from;
    kvf_arena *memory;
    uint64_t at;
    bool has_values;
    kvg_state *state;

    /* Of the reading that came furthest. */
    uint64_t failed_at;
    const char *failure;
} parser;

/* KVK_UNSUPPORTED means only that this reading is wrong. */
static kvk_status expect(parser *p, bool holds, const char *otherwise)
{
    if (!holds && (!p->failure || p->at > p->failed_at)) {
        p->failed_at = p->at;
        p->failure = otherwise;
    }
    return holds ? KVK_OK : KVK_UNSUPPORTED;
}

/* A reading that runs out of bytes has come as far as any can. */
static kvk_status expect_more(parser *p, uint64_t count, uint64_t size)
{
    if (size == 0 || count <= (p->from->end - p->at) / size)
        return KVK_OK;
    p->at = p->from->end;
    return expect(p, false, "it ends too soon");
}

static kvk_status skip(parser *p, uint64_t count, uint64_t size)
{
    TRY(expect_more(p, count, size));
    p->at += count * size;
    return KVK_OK;
}

static kvk_status take(parser *p, void *out, size_t size)
{
    TRY(skip(p, 1, size));
    return p->from->move(p->from->context, p->at - size, out, size);
}

static kvk_status take_tensor(parser *p, uint32_t cells, bool transposed, kvg_tensor *tensor)
{
    TRY(take(p, &tensor->type, sizeof tensor->type));
    TRY(expect(p, tensor->type >= 0 && tensor->type <= MAX_TYPE, "a tensor's type is unknown"));
    if (transposed) {
        uint32_t sizes[2];
        TRY(take(p, sizes, sizeof sizes));
        TRY(expect(p, sizes[0] == 2 || sizes[0] == 4, "transposed values are not floats"));
        tensor->element_bytes = sizes[0];
        tensor->row_bytes = (uint64_t)sizes[0] * sizes[1];
    } else {
        TRY(take(p, &tensor->row_bytes, sizeof tensor->row_bytes));
    }
    tensor->offset = p->at;
    return skip(p, cells, tensor->row_bytes);
}

/* A cell is a position, a count of ids, any further coordinates, and the ids. */
static kvk_status take_cells(parser *p, kvg_section *section)
{
    size_t coords = p->state->coords, words = coords + 2, cell_bytes = words * sizeof(int32_t);
    TRY(expect_more(p, section->cell_count, cell_bytes));
    TRY(expect(p, section->cell_count <= MAX_CELLS, "it has more than 2097152 cells"));
    section->cells = kvf_arena_array(p->memory, section->cell_count, coords * sizeof(int32_t));
    if (!section->cells)
        return FAIL_NO_MEMORY();
    int32_t batch[CELLS_AT_ONCE * (MOST_COORDS + 2)] = {0};
    for (size_t i = 0; i < section->cell_count; i++) {
        size_t left = section->cell_count - i;
        const int32_t *cell = batch + i % CELLS_AT_ONCE * words;
        if (cell == batch)
            TRY(p->from->move(p->from->context, p->at, batch,
                              (left < CELLS_AT_ONCE ? left : CELLS_AT_ONCE) * cell_bytes));
        if (p->state->sequence < 0)
            p->state->sequence = cell[words - 1];
        TRY(expect(p, cell[0] >= 0 && cell[1] == 1 && cell[words - 1] >= 0,
                   "a cell is not a position of one sequence"));
        TRY(expect(p, cell[words - 1] == p->state->sequence, "it has more than one sequence"));
        section->cells[i * coords] = cell[0];
        memcpy(section->cells + i * coords + 1, cell + 2, (coords - 1) * sizeof *cell);
        /* Only now, or a wrong reading would seem to have come furthest. */
        p->at += cell_bytes;
    }
    return KVK_OK;
}

static kvk_status take_layers(parser *p, kvg_section *section)
{
    uint32_t head[2];
    TRY(take(p, head, sizeof head));
    TRY(expect(p, head[0] <= 1 && head[1] <= KVK_MAX_LAYERS, "the number of layers is absurd"));
    section->transposed = head[0] == 1;
    section->layers = head[1];
    section->tensors = kvf_arena_array(p->memory, 2 * (size_t)section->layers, sizeof(kvg_tensor));
    return section->tensors ? KVK_OK : FAIL_NO_MEMORY();
}

static kvk_status take_stream(parser *p, kvg_section *section)
{
    TRY(take_cells(p, section));
    TRY(take_layers(p, section));
    section->tensor_count = (size_t)section->layers * (p->has_values ? 2 : 1);
    for (size_t i = 0; i < section->tensor_count; i++) {
        kvg_tensor *tensor = &section->tensors[i];
        TRY(take_tensor(p, section->cell_count, section->transposed && i >= section->layers,
                        tensor));
        TRY(expect(p, tensor->row_bytes > 0, "a layer's rows are empty"));
    }
    return KVK_OK;
}

static kvk_status take_attention(parser *p, kvg_section *section)
{
    *section = (kvg_section){0};
    TRY(take(p, &section->streams, sizeof section->streams));
    TRY(expect(p, section->streams > 0 && section->streams <= MAX_STREAMS,
               "the number of streams is absurd"));
    for (uint32_t stream = 0; stream < section->streams; stream++) {
        uint32_t cells = 0;
        TRY(take(p, &cells, sizeof cells));
        if (cells == 0)
            continue;
        TRY(expect(p, section->cell_count == 0, "it has more than one sequence"));
        section->stream = stream;
        section->cell_count = cells;
        TRY(take_stream(p, section));
    }
    return KVK_OK;
}

/* It does not say how many of its layers have a state, but it is always the last. */
static kvk_status take_recurrent(parser *p, kvg_section *section)
{
    int32_t head[3], sequence = 0;
    *section = (kvg_section){.recurrent = true, .streams = 1, .cell_count = 1};
    TRY(take(p, head, sizeof head));
    TRY(expect(p, head[0] == 1 && head[1] >= 0 && (head[2] == 0 || head[2] == 1),
               "a section is neither attention nor recurrent state"));
    if (head[2] == 1)
        TRY(take(p, &sequence, sizeof sequence));
    TRY(take_layers(p, section));
    TRY(expect(p, !section->transposed && sequence >= 0, "recurrent state is transposed"));
    while (p->at < p->from->end) {
        TRY(expect(p, section->tensor_count < 2 * (size_t)section->layers, "it goes on too long"));
        TRY(take_tensor(p, 1, false, &section->tensors[section->tensor_count++]));
    }
    TRY(expect(p, section->tensor_count > 0 && section->tensor_count % 2 == 0, "it ends too soon"));
    if (!(section->cells = kvf_arena_array(p->memory, 1, sizeof(int32_t))))
        return FAIL_NO_MEMORY();
    section->cells[0] = head[1];
    p->state->whole_cache = head[2] == 1;
    if (p->state->sequence < 0)
        p->state->sequence = sequence;
    return KVK_OK;
}

static kvk_status take_section(parser *p, const kvg_state *like)
{
    size_t index = p->state->section_count++;
    kvg_section *section = &p->state->sections[index];
    if (like)
        return like->sections[index].recurrent ? take_recurrent(p, section)
                                               : take_attention(p, section);
    uint64_t start = p->at;
    kvk_status status = take_recurrent(p, section);
    if (status != KVK_UNSUPPORTED)
        return status;
    p->at = start;
    TRY(expect(p, index < KVG_MAX_SECTIONS - 1, "it goes on too long"));
    return take_attention(p, section);
}

static kvk_status take_state(parser *p, const kvg_state *like, uint32_t coords)
{
    kvg_state *state = p->state;
    *state = (kvg_state){.coords = coords, .sequence = -1};
    p->at = p->from->begin;
    size_t sections = like ? like->section_count : KVG_MAX_SECTIONS;
    while (p->at < p->from->end && state->section_count < sections)
        TRY(take_section(p, like));
    TRY(expect(p, p->at == p->from->end, "it goes on too long"));
    TRY(expect(p, !like || state->section_count == sections, "it ends too soon"));
    return expect(p, state->sequence >= 0, "it has no tokens");
}

kvk_status kvg_state_parse(const kvg_bytes *from, const kvg_state *like, kvf_arena *memory,
                           kvg_state *state)
{
    parser p = {.from = from, .memory = memory, .state = state};
    for (unsigned reading = 0; reading < 4; reading++) {
        uint32_t coords = reading < 2 ? 1 : MOST_COORDS;
        p.has_values = reading % 2 == 0;
        kvk_status status =
            like && like->coords != coords ? KVK_UNSUPPORTED : take_state(&p, like, coords);
        if (status != KVK_UNSUPPORTED)
            return status;
    }
    return FAIL(KVK_UNSUPPORTED,
                "the layout of llama.cpp's state is not recognised: near byte %" PRIu64
                ", %s; it is damaged, or of a llama.cpp that needs a later kvkeep",
                p.failed_at, p.failure);
}
