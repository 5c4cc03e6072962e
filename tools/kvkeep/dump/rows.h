/* Reads one layer's rows for output of any length. The snapshot ends whenever
 * output is written, and the next must still have the same rows. */
#ifndef TOOL_DUMP_ROWS_H
#define TOOL_DUMP_ROWS_H

#include "common/token_text.h"

enum {
    ID_RUN = 1024
};

typedef struct row_reader {
    kvk_store *store;
    const char *name;
    uint32_t layer;         /* the caller sets it, after rows_open() */
    kvk_snapshot *snapshot; /* NULL while output is being written */
    const kvk_session *session;
    int64_t epoch;
    int64_t checkpoint; /* 0, or the position at which the session is read */
    kvk_view views[KVK_MAX_TENSORS];
    kvk_range id_run; /* the positions of `ids` */
    int32_t ids[ID_RUN];
    const vocabulary *words; /* the caller may set both; `texts` is its array, and follows `ids` */
    json_t *texts;
} row_reader;

/* `session` is valid until the first rows_yield(). Close it after a failure too. */
kvk_status rows_open(row_reader *reader, kvk_store *store, const char *name);
void rows_close(row_reader *reader);

/* From now on, reads the session as it was at a checkpoint. */
kvk_status rows_go_back(row_reader *reader, int64_t checkpoint);

/* Makes `session` valid again, to go on at `position`. KVK_CONFLICT if it was rewound, replaced
 * or deleted. */
kvk_status rows_resume(row_reader *reader, int64_t position);

/* The row lasts until the next call. KVK_CONFLICT if it changed or has gone. */
kvk_status rows_get(row_reader *reader, size_t tensor, size_t row_bytes, int64_t position,
                    const unsigned char **row);
kvk_status rows_get_id(row_reader *reader, int64_t position, int32_t *id);

/* The text lasts until the next call for an id or a text. */
kvk_status rows_get_text(row_reader *reader, int64_t position, json_t **text);

bool rows_batch_is_full(void);

/* Writes the pending output if there is a batch of it. */
kvk_status rows_yield(row_reader *reader);

#endif
