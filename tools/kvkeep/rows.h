/* Reads one layer's rows for output of any length. The snapshot ends whenever
 * output is written, and the next must still have the same rows. */
#ifndef TOOL_ROWS_H
#define TOOL_ROWS_H

#include <kvkeep.h>

typedef struct row_reader {
    kvk_store *store;
    const char *name;
    uint32_t layer;         /* the caller sets it, after rows_open() */
    kvk_snapshot *snapshot; /* NULL while output is being written */
    const kvk_session *session;
    int64_t epoch;
    kvk_view views[KVK_MAX_TENSORS];
} row_reader;

/* `session` is valid until the first rows_yield(). Close it after a failure too. */
kvk_status rows_open(row_reader *reader, kvk_store *store, const char *name);
void rows_close(row_reader *reader);

/* Makes `session` valid again, to go on at `position`. KVK_CONFLICT if it was rewound, replaced
 * or deleted. */
kvk_status rows_resume(row_reader *reader, int64_t position);

/* The row lasts until the next call. KVK_CONFLICT if it changed or has gone. */
kvk_status rows_get(row_reader *reader, size_t tensor, size_t row_bytes, int64_t position,
                    const unsigned char **row);

bool rows_batch_is_full(void);

/* Writes the pending output if there is a batch of it. */
kvk_status rows_yield(row_reader *reader);

#endif
