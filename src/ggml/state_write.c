#include "ggml/state.h"

enum {
    CELLS_AT_ONCE = 1024
};

static kvk_status put(kvg_bytes *to, void *data, size_t size)
{
    to->end += size;
    return to->move ? to->move(to->context, to->end - size, data, size) : KVK_OK;
}

static kvk_status put_word(kvg_bytes *to, uint32_t word)
{
    return put(to, &word, sizeof word);
}

static kvk_status put_cells(const kvg_state *state, const kvg_section *section, uint32_t coords,
                            kvg_bytes *to)
{
    size_t words = kvg_cell_words(state->version, coords), filled = 0;
    int32_t batch[CELLS_AT_ONCE * KVG_MOST_CELL_WORDS];
    if (!to->move)
        return put(to, NULL, section->cell_count * words * sizeof *batch);
    for (size_t i = 0; i < section->cell_count; i++) {
        const int32_t *from = section->cells + i * state->coords;
        int32_t *cell = batch + filled++ * words;
        cell[0] = from[0];
        cell[1] = 1;
        memcpy(cell + 2, from + 1, (coords - 1) * sizeof *cell);
        if (words > coords + 2)
            cell[words - 2] = state->ids ? state->ids[from[0]] : -1;
        cell[words - 1] = state->sequence;
        if (filled == CELLS_AT_ONCE || i + 1 == section->cell_count) {
            TRY(put(to, batch, filled * words * sizeof *batch));
            filled = 0;
        }
    }
    return KVK_OK;
}

static kvk_status put_rows(kvg_tensor *tensor, uint32_t cells, kvg_bytes *to)
{
    if (tensor->element_bytes != 0) {
        TRY(put_word(to, tensor->element_bytes));
        TRY(put_word(to, (uint32_t)(tensor->row_bytes / tensor->element_bytes)));
    } else {
        TRY(put(to, &tensor->row_bytes, sizeof tensor->row_bytes));
    }
    tensor->offset = to->end;
    to->end += cells * tensor->row_bytes;
    return KVK_OK;
}

static kvk_status put_tensor(kvg_tensor *tensor, uint32_t cells, kvg_bytes *to)
{
    TRY(put_word(to, (uint32_t)tensor->type));
    return put_rows(tensor, cells, to);
}

static kvk_status put_attention(const kvg_state *state, kvg_section *section, uint32_t coords,
                                kvg_bytes *to)
{
    TRY(put_word(to, section->streams));
    for (uint32_t stream = 0; stream < section->streams; stream++) {
        uint32_t cells = stream == section->stream ? section->cell_count : 0;
        TRY(put_word(to, cells));
        if (cells == 0)
            continue;
        TRY(put_cells(state, section, coords, to));
        TRY(put_word(to, section->transposed));
        TRY(put_word(to, section->layers));
        if (state->version >= KVG_ROTATION_VERSION)
            TRY(put(to, section->rotation, sizeof section->rotation));
        for (size_t i = 0; i < kvg_own_tensors(section); i++)
            TRY(put_tensor(&section->tensors[i], cells, to));
    }
    return KVK_OK;
}

static kvk_status put_indexer(const kvg_state *state, kvg_bytes *to)
{
    kvg_section indexer = state->sections[0];
    indexer.layers = indexer.indexer_layers;
    indexer.tensors += kvg_own_tensors(&indexer);
    indexer.tensor_count = indexer.extra_count;
    indexer.extra_count = 0;
    memcpy(indexer.rotation, indexer.indexer_rotation, sizeof indexer.rotation);
    return put_attention(state, &indexer, kvg_indexer_coords(state), to);
}

static kvk_status put_recurrent(const kvg_state *state, kvg_section *section, kvg_bytes *to)
{
    if (section->extra_count > 0 && to->move && !state->ids)
        return FAIL(KVK_UNSUPPORTED, "this model reads token ids from its cache, but has none");
    TRY(put_word(to, 1));
    TRY(put(to, section->cells, sizeof(int32_t)));
    TRY(put_word(to, state->whole_cache));
    if (state->whole_cache)
        TRY(put_word(to, (uint32_t)state->sequence));
    TRY(put_word(to, false));
    TRY(put_word(to, section->layers));
    for (size_t i = 0, extra = kvg_own_tensors(section); i < kvg_own_tensors(section); i++) {
        TRY(put_tensor(&section->tensors[i], 1, to));
        if (extra < section->tensor_count && section->tensors[extra].layer == i)
            TRY(put_rows(&section->tensors[extra++], 1, to));
    }
    return KVK_OK;
}

kvk_status kvg_state_write(kvg_state *state, kvg_bytes *to)
{
    size_t indexer_after = kvg_recurs(state) ? state->section_count - 1 : 0;
    to->end = to->begin;
    for (size_t i = 0; i < state->section_count; i++) {
        kvg_section *section = &state->sections[i];
        TRY(section->recurrent ? put_recurrent(state, section, to)
                               : put_attention(state, section, state->coords, to));
        if (state->sections[0].indexer_layers > 0 && i == indexer_after)
            TRY(put_indexer(state, to));
    }
    return KVK_OK;
}
