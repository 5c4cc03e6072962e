#include "ggml/state.h"

enum {
    MAX_STREAMS = 4096,
    MAX_CELLS = 1 << 21,
    MAX_TYPE = 255,
    MAX_CHECKPOINTS = 1 << 16,
    MAX_ROTATION = 1 << 16,
    CELLS_AT_ONCE = 1024,
    MOST_COORDS = 3
};

enum {
    COMPRESSED_MAGIC = 0x34565344, /* "DSV4" */
    DRAFT_MAGIC = 0x54464453       /* "SDFT" */
};

typedef struct parser {
    const kvg_bytes *from;
    arena *memory;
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

/* 0 if there is none. */
static kvk_status peek(const parser *p, uint32_t *word)
{
    *word = 0;
    if (p->from->end - p->at < sizeof *word)
        return KVK_OK;
    return p->from->move(p->from->context, p->at, word, sizeof *word);
}

static kvk_status look_ahead(const parser *p, uint32_t *word, bool *state_goes_on)
{
    TRY(peek(p, word));
    *state_goes_on = p->at < p->from->end && *word != KVG_CHECKPOINTS_MAGIC && *word != DRAFT_MAGIC;
    return KVK_OK;
}

static kvk_status take_tensor(parser *p, uint32_t cells, bool transposed, kvg_tensor *tensor)
{
    TRY(take(p, &tensor->type, sizeof tensor->type));
    TRY(expect(p, tensor->type >= 0 && tensor->type <= MAX_TYPE, "a tensor's type is unknown"));
    if (transposed) {
        uint32_t sizes[2];
        TRY(take(p, sizes, sizeof sizes));
        TRY(expect(p, sizes[0] == 1 || sizes[0] == 2 || sizes[0] == 4,
                   "transposed values are not floats"));
        tensor->element_bytes = sizes[0];
        tensor->row_bytes = (uint64_t)sizes[0] * sizes[1];
    } else {
        TRY(take(p, &tensor->row_bytes, sizeof tensor->row_bytes));
    }
    tensor->offset = p->at;
    return skip(p, cells, tensor->row_bytes);
}

static kvk_status take_cells(parser *p, uint32_t coords, kvg_section *section)
{
    size_t words = kvg_cell_words(p->state->version, coords), cell_bytes = words * sizeof(int32_t);
    TRY(expect_more(p, section->cell_count, cell_bytes));
    TRY(expect(p, section->cell_count <= MAX_CELLS, "it has more than 2097152 cells"));
    section->cells = arena_alloc(p->memory, section->cell_count, coords * sizeof(int32_t));
    if (!section->cells)
        return FAIL_MEMORY();
    int32_t batch[CELLS_AT_ONCE * KVG_MOST_CELL_WORDS] = {0};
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
    size_t each = section->recurrent ? 3 : 2;
    section->tensors = arena_alloc(p->memory, each * section->layers, sizeof(kvg_tensor));
    return section->tensors ? KVK_OK : FAIL_MEMORY();
}

static bool is_rotation(uint32_t size)
{
    return size <= MAX_ROTATION && size != 1 && (size == 0 || (size & (size - 1)) == 0);
}

static kvk_status take_stream(parser *p, uint32_t coords, kvg_section *section)
{
    TRY(take_cells(p, coords, section));
    TRY(take_layers(p, section));
    if (p->state->version >= KVG_ROTATION_VERSION)
        TRY(take(p, section->rotation, sizeof section->rotation));
    TRY(expect(p, is_rotation(section->rotation[0]) && is_rotation(section->rotation[1]),
               "a rotation is absurd"));
    section->tensor_count = (size_t)section->layers * (p->has_values ? 2 : 1);
    for (size_t i = 0; i < section->tensor_count; i++) {
        kvg_tensor *tensor = &section->tensors[i];
        TRY(take_tensor(p, section->cell_count, section->transposed && i >= section->layers,
                        tensor));
        TRY(expect(p, tensor->row_bytes > 0, "a layer's rows are empty"));
    }
    return KVK_OK;
}

static kvk_status take_attention(parser *p, uint32_t coords, kvg_section *section)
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
        TRY(take_stream(p, coords, section));
    }
    return KVK_OK;
}

/* A P has no type of its own, and begins with its size. */
static kvk_status take_embedding_row(parser *p, const kvg_section *section, kvg_tensor *tensor)
{
    *tensor = (kvg_tensor){section->tensors[0].type, .layer = (uint32_t)section->tensor_count - 1};
    TRY(take(p, &tensor->row_bytes, sizeof tensor->row_bytes));
    tensor->offset = p->at;
    return skip(p, 1, tensor->row_bytes);
}

/* They do not say how many they are. All have one type, so another word begins something else: an
 * indexer with its streams, or a P. */
static kvk_status take_recurrent_rows(parser *p, kvg_section *section)
{
    const kvg_section *first = p->state->sections;
    kvg_tensor *extras = section->tensors + 2 * (size_t)section->layers;
    bool has_ids = p->state->coords > 1 && p->state->version >= KVG_CELL_IDS_VERSION;
    for (bool after_p = false, goes_on = false;;) {
        uint32_t word = 0;
        TRY(look_ahead(p, &word, &goes_on));
        bool is_other = section->tensor_count > 0 && word != (uint32_t)section->tensors[0].type;
        if (!goes_on || (is_other && !first->recurrent && word == first->streams))
            break;
        after_p = is_other && has_ids && !after_p;
        TRY(expect(p,
                   after_p ? section->tensor_count <= section->layers
                           : section->tensor_count < 2 * (size_t)section->layers,
                   "it goes on too long"));
        TRY(after_p ? take_embedding_row(p, section, &extras[section->extra_count++])
                    : take_tensor(p, 1, false, &section->tensors[section->tensor_count++]));
    }
    size_t count = section->tensor_count, extra_count = section->extra_count;
    TRY(expect(p,
               count > 0 && count % 2 == 0 &&
                   (extra_count == 0 || extras[extra_count - 1].layer < count / 2),
               "it ends too soon"));
    memmove(section->tensors + count, extras, extra_count * sizeof *extras);
    section->tensor_count += extra_count;
    return KVK_OK;
}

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
    TRY(take_recurrent_rows(p, section));
    if (!(section->cells = arena_alloc(p->memory, 1, sizeof(int32_t))))
        return FAIL_MEMORY();
    section->cells[0] = head[1];
    p->state->whole_cache = head[2] == 1;
    if (p->state->sequence < 0)
        p->state->sequence = sequence;
    return KVK_OK;
}

static bool mirrors(const kvg_section *first, uint32_t coords, const kvg_section *indexer,
                    uint32_t indexer_coords)
{
    bool same = !first->recurrent && !indexer->recurrent && first->extra_count == 0 &&
                indexer->layers > 0 && indexer->cell_count == first->cell_count &&
                indexer->streams == first->streams && indexer->stream == first->stream &&
                indexer->transposed == first->transposed;
    for (size_t i = 0; same && i < first->cell_count; i++)
        same = memcmp(first->cells + i * coords, indexer->cells + i * indexer_coords,
                      indexer_coords * sizeof(int32_t)) == 0;
    return same;
}

static kvk_status add_indexer(kvg_section *first, const kvg_section *indexer, arena *memory)
{
    kvg_tensor *all = arena_alloc(memory, first->tensor_count + indexer->tensor_count, sizeof *all);
    if (!all)
        return FAIL_MEMORY();
    memcpy(all, first->tensors, first->tensor_count * sizeof *all);
    memcpy(all + first->tensor_count, indexer->tensors, indexer->tensor_count * sizeof *all);
    memcpy(first->indexer_rotation, indexer->rotation, sizeof indexer->rotation);
    first->tensors = all;
    first->tensor_count += indexer->tensor_count;
    first->extra_count = indexer->tensor_count;
    first->indexer_layers = indexer->layers;
    return KVK_OK;
}

#define NO_MIRROR "an indexer has other cells than the layers that it indexes"

kvk_status kvg_state_take_indexer(kvg_state *state, arena *memory)
{
    if (!mirrors(&state->sections[0], state->coords, &state->sections[1], state->coords))
        return FAIL(KVK_UNSUPPORTED, NO_MIRROR);
    TRY(add_indexer(&state->sections[0], &state->sections[1], memory));
    state->sections[1] = state->sections[2];
    state->section_count--;
    return KVK_OK;
}

/* Beside recurrent layers it comes last, and has no V. */
static kvk_status take_indexer(parser *p)
{
    kvg_section indexer, *first = p->state->sections;
    uint32_t coords = kvg_indexer_coords(p->state);
    p->has_values &= !kvg_recurs(p->state);
    TRY(take_attention(p, coords, &indexer));
    TRY(expect(p, mirrors(first, p->state->coords, &indexer, coords), NO_MIRROR));
    return add_indexer(first, &indexer, p->memory);
}

static kvk_status take_like(parser *p, const kvg_state *like)
{
    kvg_state *state = p->state;
    size_t indexer_after = kvg_recurs(like) ? like->section_count : 1;
    while (state->section_count < like->section_count) {
        size_t i = state->section_count++;
        TRY(like->sections[i].recurrent ? take_recurrent(p, &state->sections[i])
                                        : take_attention(p, state->coords, &state->sections[i]));
        if (like->sections[0].indexer_layers > 0 && state->section_count == indexer_after)
            TRY(take_indexer(p));
    }
    return KVK_OK;
}

static kvk_status take_any_section(parser *p)
{
    kvg_section *section = &p->state->sections[p->state->section_count++];
    uint64_t start = p->at;
    kvk_status status = take_recurrent(p, section);
    if (status != KVK_UNSUPPORTED)
        return status;
    p->at = start;
    return take_attention(p, p->state->coords, section);
}

static kvk_status take_any(parser *p)
{
    kvg_state *state = p->state;
    uint32_t word = 0;
    bool goes_on = true;
    while (goes_on && state->section_count < KVG_MAX_SECTIONS && !kvg_recurs(state)) {
        TRY(take_any_section(p));
        TRY(look_ahead(p, &word, &goes_on));
    }
    if (kvg_recurs(state))
        return goes_on && state->section_count == 2 ? take_indexer(p) : KVK_OK;
    if (state->section_count < KVG_MAX_SECTIONS)
        return KVK_OK;
    TRY(expect(p, mirrors(&state->sections[0], state->coords, &state->sections[1], state->coords),
               NO_MIRROR));
    return kvg_state_take_indexer(state, p->memory);
}

static kvk_status skip_blobs(parser *p, unsigned count)
{
    for (uint64_t size = 0; count > 0; count--) {
        TRY(take(p, &size, sizeof size));
        TRY(skip(p, size, 1));
    }
    return KVK_OK;
}

static kvk_status take_appendix(parser *p, uint32_t magic, bool *present)
{
    uint32_t head[2];
    TRY(peek(p, head));
    if (!(*present = head[0] == magic))
        return KVK_OK;
    TRY(take(p, head, sizeof head));
    return expect(p, head[1] == 1, "what the server appended has an unknown version");
}

/* The server's checkpoints, each a count of tokens, two positions and three blobs; then two blobs
 * of a draft model's. */
static kvk_status skip_appendices(parser *p)
{
    bool present = false;
    uint32_t checkpoints = 0;
    TRY(take_appendix(p, KVG_CHECKPOINTS_MAGIC, &present));
    if (present)
        TRY(take(p, &checkpoints, sizeof checkpoints));
    TRY(expect(p, checkpoints <= MAX_CHECKPOINTS, "it has more than 65536 checkpoints"));
    for (; checkpoints > 0; checkpoints--) {
        TRY(skip(p, 1, sizeof(int64_t) + 2 * sizeof(int32_t)));
        TRY(skip_blobs(p, 3));
    }
    TRY(take_appendix(p, DRAFT_MAGIC, &present));
    return present ? skip_blobs(p, 2) : KVK_OK;
}

static kvk_status take_state(parser *p, const kvg_state *like, uint32_t version, uint32_t coords)
{
    kvg_state *state = p->state;
    *state = (kvg_state){.version = version, .coords = coords, .sequence = -1};
    p->at = p->from->begin;
    TRY(like->section_count > 0 ? take_like(p, like) : take_any(p));
    TRY(skip_appendices(p));
    TRY(expect(p, p->at == p->from->end, "it goes on too long"));
    return expect(p, state->sequence >= 0, "it has no tokens");
}

static kvk_status take_version(parser *p, const kvg_state *like, uint32_t version)
{
    kvk_status status = KVK_UNSUPPORTED;
    for (unsigned reading = 0; reading < 4 && status == KVK_UNSUPPORTED; reading++) {
        uint32_t coords = reading < 2 ? 1 : MOST_COORDS;
        p->has_values = reading % 2 == 0;
        if (like->section_count == 0 || like->coords == coords)
            status = take_state(p, like, version, coords);
    }
    return status;
}

static kvk_status check_kind(const parser *p, uint32_t version)
{
    uint32_t word = 0;
    TRY(peek(p, &word));
    if (word == COMPRESSED_MAGIC)
        return FAIL(KVK_UNSUPPORTED, "it is a compressed cache, as DeepSeek-V4's is, whose rows "
                                     "each stand for several tokens; kvkeep cannot store those");
    if (version != 0 && (version < KVG_FIRST_VERSION || version > KVG_LAST_VERSION))
        return FAIL(KVK_UNSUPPORTED,
                    "llama.cpp's state has version %" PRIu32 ", but kvkeep reads versions %d to "
                    "%d, those of llama.cpp 9222 to 1.0.0; upgrade %s",
                    version, KVG_FIRST_VERSION, KVG_LAST_VERSION,
                    version > KVG_LAST_VERSION ? "kvkeep" : "llama.cpp");
    return KVK_OK;
}

kvk_status kvg_state_parse(const kvg_bytes *from, const kvg_state *like, arena *memory,
                           kvg_state *state)
{
    static const kvg_state anything;
    like = like ? like : &anything;
    parser p = {.from = from, .memory = memory, .at = from->begin, .state = state};
    TRY(check_kind(&p, like->version));
    for (uint32_t version = KVG_FIRST_VERSION; version <= KVG_LAST_VERSION; version++) {
        if (like->version != 0 && like->version != version)
            continue;
        kvk_status status = take_version(&p, like, version);
        if (status != KVK_UNSUPPORTED)
            return status;
    }
    return FAIL(KVK_UNSUPPORTED,
                "the layout of llama.cpp's state is not recognised: near byte %" PRIu64
                ", %s; it is truncated, damaged, or of a llama.cpp that needs a later kvkeep",
                p.failed_at, p.failure);
}
