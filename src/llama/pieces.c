#include "llama/pieces.h"

#include "base/system.h"

#define PIECE_BYTES ((int64_t)2 << 20U)
/* For each piece llama.cpp goes through all of its cells, so a larger context gets larger ones. */
#define PIECE_BYTES_PER_CELL INT64_C(512)

typedef struct loading {
    const kvl_source *source;
    int64_t tokens; /* of a piece at least, but for the last */

    pthread_mutex_t reading; /* for the snapshot, and these two */
    kvk_range unread;
    bool stopped;

    pthread_mutex_t giving; /* for the context, and this */
    bool full;
} loading;

/* Windows and recurrent state cannot be joined from pieces, and transposed values would be copied a
 * few bytes at a time. */
bool kvl_takes_pieces(const kvk_llama *llama)
{
    return llama->takes_deltas && llama->form.section_count == 1 &&
           !llama->form.sections[0].transposed &&
           llama_memory_seq_pos_max(llama->cache, llama->scratch) < 0;
}

static int64_t tokens_in_piece(const kvk_llama *llama)
{
    const kvg_section *section = llama->form.sections;
    int64_t token_bytes = 0;
    for (size_t i = 0; i < section->tensor_count; i++)
        token_bytes += (int64_t)section->tensors[i].row_bytes;
    int64_t bytes = max64(PIECE_BYTES, PIECE_BYTES_PER_CELL * llama_n_ctx(llama->context));
    return bytes / max64(token_bytes, 1) + 1;
}

/* A piece ends where a record does, whose checksum would otherwise be computed twice. */
static kvk_status read_piece(loading *work, kvl_blob *blob)
{
    const kvl_source *source = work->source;
    kvk_view last = {.positions.end = work->unread.begin + work->tokens};
    if (last.positions.end < work->unread.end)
        TRY(kvk_view_rows(source->session, source->llama->mapping.tensors[0].layer->number, 0,
                          last.positions.end - 1, &last));
    kvk_range rows = {work->unread.begin, min64(last.positions.end, work->unread.end)};
    TRY(kvl_blob_read(source, &(kvk_ranges){1, {rows}}, blob));
    work->unread.begin = rows.end;
    return KVK_OK;
}

/* Two threads can run this, and one then reads while the other gives. Each gives what it has read,
 * which is in its own core's cache, and taking one lock under the other keeps the order. */
static kvk_status take_turns(loading *work)
{
    const kvl_source *source = work->source;
    kvl_blob blob = {0};
    kvk_status status = KVK_OK;
    pthread_mutex_lock(&work->reading);
    while (!work->stopped && range_size(work->unread) > 0 &&
           (status = read_piece(work, &blob)) == KVK_OK) {
        pthread_mutex_lock(&work->giving);
        work->stopped = work->full;
        pthread_mutex_unlock(&work->reading);
        work->full = work->full || !kvl_blob_add(source->llama, source->sequence->id, &blob);
        pthread_mutex_unlock(&work->giving);
        pthread_mutex_lock(&work->reading);
    }
    work->stopped = true;
    pthread_mutex_unlock(&work->reading);
    kvl_blob_free(&blob);
    return status;
}

static void *help(void *work)
{
    (void)take_turns(work);
    return NULL;
}

static kvk_status give_all(loading *work)
{
    const kvl_source *source = work->source;
    pthread_t helper;
    bool helped = range_size(work->unread) > work->tokens && kvl_has_spare_core(source->llama) &&
                  thread_start(&helper, help, work) == 0;
    kvk_status status = take_turns(work);
    if (helped)
        pthread_join(helper, NULL);
    TRY(status);
    /* If the helper failed to read a piece, its message has stayed with it. */
    work->stopped = work->full;
    TRY(take_turns(work));
    return work->full ? kvl_fail_no_room(source->sequence->id, kvl_held(source->sequence)) : KVK_OK;
}

kvk_status kvl_give_pieces(const kvl_source *source, kvk_range positions)
{
    loading work = {.source = source,
                    .tokens = tokens_in_piece(source->llama),
                    .reading = PTHREAD_MUTEX_INITIALIZER,
                    .unread = positions,
                    .giving = PTHREAD_MUTEX_INITIALIZER};
    kvk_status status = give_all(&work);
    pthread_mutex_destroy(&work.reading);
    pthread_mutex_destroy(&work.giving);
    return status;
}
