/* A sequence's state in memory, on its way out of llama.cpp or into it. */
#ifndef KVL_BLOB_H
#define KVL_BLOB_H

#include "llama/adapter.h"

/* A zeroed one is empty. Free it after a failure too. */
typedef struct kvl_blob {
    uint8_t *bytes;
    size_t size, room;
    kvg_state state;
    arena memory;
} kvl_blob;

void kvl_blob_free(kvl_blob *blob);

/* Takes a sequence's cells from llama.cpp's position `begin` on, and perhaps earlier ones too.
 * While the adapter has no form yet, any is accepted. */
kvk_status kvl_blob_take(const kvk_llama *llama, llama_seq_id id, llama_pos begin, kvl_blob *blob);

/* Makes the bytes for blob->state, all but the rows. It uses those that it has if it can. */
kvk_status kvl_blob_lay_out(kvl_blob *blob);

kvk_status kvl_blob_give(const kvk_llama *llama, llama_seq_id id, const kvl_blob *blob);

/* Adds the cells to those that a sequence has, through the scratch sequence. False if they do not
 * fit. */
bool kvl_blob_add(const kvk_llama *llama, llama_seq_id id, const kvl_blob *blob);

kvk_status kvl_fail_no_room(llama_seq_id id, int64_t cells);

/* Whether a sequence has so many cells in its first section, without copying them. */
bool kvl_has_cells(const kvk_llama *llama, llama_seq_id id, int64_t count);

static inline const kvg_tensor *kvl_tensor_at(const kvl_blob *blob, const kvg_place *place)
{
    return &blob->state.sections[place->section].tensors[place->tensor];
}

/* Copies one cell's row, packed. */
void kvl_blob_copy_row(const kvl_blob *blob, const kvg_place *place, int64_t cell, uint8_t *to);

/* Where per-token tensor `index` has its rows, from those of `cell` on. */
kvk_output kvl_blob_rows(const kvk_llama *llama, const kvl_blob *blob, size_t index, int64_t cell);

#endif
