#include "ggml/state.h"

enum {
    CELLS_AT_ONCE = 1024,
    MOST_WORDS = 5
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

static kvk_status put_cells(const kvg_state *state, const kvg_section *section, kvg_bytes *to)
{
    size_t coords = state->coords, words = coords + 2, filled = 0;
    int32_t batch[CELLS_AT_ONCE * MOST_WORDS];
    if (!to->move)
        return put(to, NULL, section->cell_count * words * sizeof *batch);
    for (size_t i = 0; i < section->cell_count; i++) {
        int32_t *cell = batch + filled++ * words;
        cell[0] = section->cells[i * coords];
        cell[1] = 1;
        memcpy(cell + 2, section->cells + i * coords + 1, (coords - 1) * sizeof *cell);
        cell[words - 1] = state->sequence;
        if (filled == CELLS_AT_ONCE || i + 1 == section->cell_count) {
            TRY(put(to, batch, filled * words * sizeof *batch));
            filled = 0;
        }
    }
    return KVK_OK;
}

static kvk_status put_tensors(kvg_section *section, kvg_bytes *to)
{
    TRY(put_word(to, section->transposed));
    TRY(put_word(to, section->layers));
    for (size_t i = 0; i < section->tensor_count; i++) {
        kvg_tensor *tensor = &section->tensors[i];
        TRY(put_word(to, (uint32_t)tensor->type));
        if (tensor->element_bytes != 0) {
            TRY(put_word(to, tensor->element_bytes));
            TRY(put_word(to, (uint32_t)(tensor->row_bytes / tensor->element_bytes)));
        } else {
            TRY(put(to, &tensor->row_bytes, sizeof tensor->row_bytes));
        }
        tensor->offset = to->end;
        to->end += section->cell_count * tensor->row_bytes;
    }
    return KVK_OK;
}

static kvk_status put_attention(const kvg_state *state, kvg_section *section, kvg_bytes *to)
{
    TRY(put_word(to, section->streams));
    for (uint32_t stream = 0; stream < section->streams; stream++) {
        uint32_t cells = stream == section->stream ? section->cell_count : 0;
        TRY(put_word(to, cells));
        if (cells > 0) {
            TRY(put_cells(state, section, to));
            TRY(put_tensors(section, to));
        }
    }
    return KVK_OK;
}

static kvk_status put_recurrent(const kvg_state *state, kvg_section *section, kvg_bytes *to)
{
    TRY(put_word(to, 1));
    TRY(put(to, section->cells, sizeof(int32_t)));
    TRY(put_word(to, state->whole_cache));
    if (state->whole_cache)
        TRY(put_word(to, (uint32_t)state->sequence));
    return put_tensors(section, to);
}

kvk_status kvg_state_write(kvg_state *state, kvg_bytes *to)
{
    to->end = to->begin;
    for (size_t i = 0; i < state->section_count; i++) {
        kvg_section *section = &state->sections[i];
        TRY(section->recurrent ? put_recurrent(state, section, to)
                               : put_attention(state, section, to));
    }
    return KVK_OK;
}
