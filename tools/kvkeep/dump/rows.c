#include "kvkeep/dump/rows.h"

#include "common/command.h"
#include "common/output.h"
#include "common/store.h"

#include <inttypes.h>

/* Output up to this size comes from one snapshot, and so never meets a conflict. */
enum {
    BATCH_BYTES = 4 << 20
};

kvk_status rows_open(row_reader *reader, kvk_store *store, const char *name)
{
    *reader = (row_reader){.store = store, .name = name};
    TRY(kvk_snapshot_begin(store, NULL, &reader->snapshot));
    TRY(store_find(reader->snapshot, name, &reader->session));
    reader->epoch = reader->session->epoch;
    return KVK_OK;
}

void rows_close(row_reader *reader)
{
    kvk_snapshot_end(reader->snapshot);
    reader->snapshot = NULL;
    reader->session = NULL;
    memset(reader->views, 0, sizeof reader->views);
}

kvk_status rows_go_back(row_reader *reader, int64_t checkpoint)
{
    reader->checkpoint = checkpoint;
    return kvk_find_at(reader->session, checkpoint, &reader->session);
}

static kvk_status conflict(const row_reader *reader, const char *what, int64_t position)
{
    return kvk_fail(KVK_CONFLICT,
                    "conflict: session \"%s\" was %s before position %" PRId64
                    " was printed; the output is incomplete",
                    reader->name, what, position);
}

kvk_status rows_resume(row_reader *reader, int64_t position)
{
    if (reader->snapshot)
        return KVK_OK;
    TRY(kvk_snapshot_begin(reader->store, NULL, &reader->snapshot));
    kvk_status status = kvk_find(reader->snapshot, reader->name, &reader->session);
    if (status == KVK_NOT_FOUND)
        return conflict(reader, "deleted or renamed", position);
    if (status == KVK_OK && reader->session->epoch != reader->epoch)
        return conflict(reader, "rewound or replaced", position);
    if (status == KVK_OK && reader->checkpoint)
        status = rows_go_back(reader, reader->checkpoint);
    return status == KVK_NOT_HELD ? conflict(reader, "trimmed", position) : status;
}

kvk_status rows_get(row_reader *reader, size_t tensor, size_t row_bytes, int64_t position,
                    const unsigned char **row)
{
    TRY(rows_resume(reader, position));
    kvk_view *view = &reader->views[tensor];
    if (position < view->positions.begin || position >= view->positions.end) {
        kvk_status status = kvk_view_rows(reader->session, reader->layer, tensor, position, view);
        TRY(status == KVK_NOT_HELD ? conflict(reader, "trimmed", position) : status);
    }
    *row =
        (const unsigned char *)view->data + (size_t)(position - view->positions.begin) * row_bytes;
    return KVK_OK;
}

static kvk_status load_tokens(row_reader *reader, int64_t position)
{
    kvk_range *run = &reader->id_run;
    if (position >= run->begin && position < run->end)
        return KVK_OK;
    TRY(rows_resume(reader, position));
    int64_t kept = token_run(reader->session, position).end - position;
    if (kept == 0)
        return conflict(reader, "trimmed", position);
    *run = (kvk_range){position, position + (kept < ID_RUN ? kept : ID_RUN)};
    TRY(kvk_read_ids(reader->session, run, reader->ids));
    json_array_clear(reader->texts);
    return reader->words ? token_texts(reader->words, reader->session, *run, reader->texts)
                         : KVK_OK;
}

kvk_status rows_get_id(row_reader *reader, int64_t position, int32_t *id)
{
    TRY(load_tokens(reader, position));
    *id = reader->ids[position - reader->id_run.begin];
    return KVK_OK;
}

kvk_status rows_get_text(row_reader *reader, int64_t position, json_t **text)
{
    TRY(load_tokens(reader, position));
    *text = json_array_get(reader->texts, (size_t)(position - reader->id_run.begin));
    return KVK_OK;
}

bool rows_batch_is_full(void)
{
    return output_pending() >= BATCH_BYTES;
}

kvk_status rows_yield(row_reader *reader)
{
    if (!rows_batch_is_full())
        return KVK_OK;
    rows_close(reader);
    return output_flush();
}
