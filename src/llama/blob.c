#include "llama/blob.h"

#include <stdlib.h>
#include <sys/mman.h>

/* In memory, a state begins with this and the sequence's id. */
#define MAGIC UINT32_C(0xaf143cd8)
#define PREFIX_BYTES 8

#define HUGE_PAGE ((size_t)2 << 20U)

void kvl_blob_free(kvl_blob *blob)
{
    free(blob->bytes);
    arena_free(&blob->memory);
    *blob = (kvl_blob){0};
}

/* Faulting a large buffer in page by page takes longer than filling it, even just its end. */
static kvk_status make_room(kvl_blob *blob, size_t size)
{
    size_t unit = size < HUGE_PAGE / 2 ? sizeof(void *) : HUGE_PAGE;
    size_t room = (size + unit - 1) / unit * unit;
    void *bytes = NULL;
    if (posix_memalign(&bytes, unit, room) != 0)
        return FAIL(KVK_NO_MEMORY, "out of memory for %zu bytes of llama.cpp's state", size);
#ifdef MADV_HUGEPAGE
    if (unit == HUGE_PAGE)
        (void)madvise(bytes, room, MADV_HUGEPAGE);
#endif
    free(blob->bytes);
    blob->bytes = bytes;
    blob->room = room;
    return KVK_OK;
}

static kvk_status allocate(kvl_blob *blob, size_t size)
{
    if (size > blob->room)
        TRY(make_room(blob, size));
    blob->size = size;
    return KVK_OK;
}

static kvk_status read_bytes(void *bytes, uint64_t offset, void *data, size_t size)
{
    memcpy(data, (uint8_t *)bytes + offset, size);
    return KVK_OK;
}

static kvk_status write_bytes(void *bytes, uint64_t offset, void *data, size_t size)
{
    memcpy((uint8_t *)bytes + offset, data, size);
    return KVK_OK;
}

static bool same_tensors(const kvg_section *a, const kvg_section *b)
{
    bool same = a->tensor_count == b->tensor_count;
    for (size_t i = 0; same && i < a->tensor_count; i++)
        same = a->tensors[i].type == b->tensors[i].type &&
               a->tensors[i].row_bytes == b->tensors[i].row_bytes;
    return same;
}

static kvk_status parse(const kvg_state *form, kvl_blob *blob)
{
    uint32_t magic = 0;
    memcpy(&magic, blob->bytes, sizeof magic);
    if (magic != MAGIC)
        return FAIL(KVK_UNSUPPORTED, "the layout of llama.cpp's state is not recognised: it has "
                                     "another prefix; use a llama.cpp that this kvkeep supports");
    kvg_bytes bytes = {read_bytes, blob->bytes, PREFIX_BYTES, blob->size};
    TRY(kvg_state_parse(&bytes, form, &blob->memory, &blob->state));
    for (size_t i = 0; i < form->section_count; i++)
        if (!same_tensors(&form->sections[i], &blob->state.sections[i]))
            return FAIL(KVK_UNSUPPORTED, "the layout of llama.cpp's state is not recognised: its "
                                         "layers have changed; open the adapter again");
    return KVK_OK;
}

static kvk_status take_whole(const kvk_llama *llama, llama_seq_id id, kvl_blob *blob)
{
    size_t size = llama_state_seq_get_size(llama->context, id);
    if (size >= PREFIX_BYTES)
        TRY(allocate(blob, size));
    if (size < PREFIX_BYTES ||
        llama_state_seq_get_data(llama->context, blob->bytes, size, id) != size)
        return FAIL(KVK_IO, "llama.cpp did not hand over a sequence's state; see its log");
    return parse(&llama->form, blob);
}

kvk_status kvl_blob_take(const kvk_llama *llama, llama_seq_id id, llama_pos begin, kvl_blob *blob)
{
    if (begin == 0 || !llama->takes_deltas)
        return take_whole(llama, id, blob);
    if (llama_memory_seq_pos_max(llama->cache, llama->scratch) >= 0)
        return FAIL(KVK_INVALID, "the scratch sequence, %d, is in use; leave it to the adapter",
                    llama->scratch);
    llama_memory_seq_cp(llama->cache, id, llama->scratch, begin, -1);
    kvk_status status = take_whole(llama, llama->scratch, blob);
    llama_memory_seq_rm(llama->cache, llama->scratch, -1, -1);
    return status;
}

kvk_status kvl_blob_lay_out(kvl_blob *blob)
{
    kvg_bytes bytes = {.begin = PREFIX_BYTES};
    TRY(kvg_state_write(&blob->state, &bytes));
    TRY(allocate(blob, bytes.end));
    const uint32_t prefix[] = {MAGIC, (uint32_t)blob->state.sequence};
    memcpy(blob->bytes, prefix, sizeof prefix);
    bytes.move = write_bytes;
    bytes.context = blob->bytes;
    return kvg_state_write(&blob->state, &bytes);
}

kvk_status kvl_fail_no_room(llama_seq_id id, int64_t cells)
{
    return FAIL(KVK_NO_SPACE,
                "llama.cpp found no room for the %" PRId64
                " cells of sequence %d; remove other sequences, or use a larger context",
                cells, id);
}

static bool set_data(const kvk_llama *llama, llama_seq_id id, const kvl_blob *blob)
{
    return llama_state_seq_set_data(llama->context, blob->bytes, blob->size, id) == blob->size;
}

kvk_status kvl_blob_give(const kvk_llama *llama, llama_seq_id id, const kvl_blob *blob)
{
    return set_data(llama, id, blob) ? KVK_OK
                                     : kvl_fail_no_room(id, blob->state.sections[0].cell_count);
}

bool kvl_blob_add(const kvk_llama *llama, llama_seq_id id, const kvl_blob *blob)
{
    bool fits = set_data(llama, llama->scratch, blob);
    if (fits)
        llama_memory_seq_cp(llama->cache, llama->scratch, id, -1, -1);
    llama_memory_seq_rm(llama->cache, llama->scratch, -1, -1);
    return fits;
}

bool kvl_has_cells(const kvk_llama *llama, llama_seq_id id, int64_t count)
{
    /* A partial state is all but the first section. Of three, it is all. */
    size_t others =
        llama->form.section_count == 1
            ? PREFIX_BYTES
            : llama_state_seq_get_size_ext(llama->context, id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
    kvg_state first = llama->form;
    first.section_count = 1;
    first.sections[0].cell_count = (uint32_t)count;
    kvg_bytes expected = {.begin = others};
    return kvg_state_write(&first, &expected) == KVK_OK &&
           expected.end == llama_state_seq_get_size(llama->context, id);
}

void kvl_blob_copy_row(const kvl_blob *blob, const kvg_place *place, int64_t cell, uint8_t *to)
{
    const kvg_tensor *tensor = kvl_tensor_at(blob, place);
    size_t piece = tensor->element_bytes != 0 ? tensor->element_bytes : tensor->row_bytes;
    size_t stride = piece * blob->state.sections[place->section].cell_count;
    const uint8_t *from = blob->bytes + tensor->offset + (size_t)cell * piece;
    for (size_t i = 0; i < tensor->row_bytes / piece; i++)
        memcpy(to + i * piece, from + i * stride, piece);
}

kvk_output kvl_blob_rows(const kvk_llama *llama, const kvl_blob *blob, size_t index, int64_t cell)
{
    const kvg_place *place = &llama->mapping.tensors[index];
    const kvg_section *section = &blob->state.sections[place->section];
    const kvg_tensor *tensor = kvl_tensor_at(blob, place);
    kvk_output rows = {.token_stride = (ptrdiff_t)tensor->row_bytes};
    if (tensor->element_bytes != 0) {
        const kvk_tensor *values = &place->layer->tensors[place->layer->tensor_count - 1];
        rows.token_stride = tensor->element_bytes;
        rows.element_stride = rows.token_stride * section->cell_count;
        rows.head_stride = rows.element_stride * values->head_size;
    }
    rows.data = blob->bytes + tensor->offset + cell * rows.token_stride;
    return rows;
}
