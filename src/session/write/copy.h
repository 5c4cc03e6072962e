/* Copying a session into a store, as an update whose source reads the original. */
#ifndef KVK_SESSION_WRITE_COPY_H
#define KVK_SESSION_WRITE_COPY_H

#include "session/read/snapshot.h"

/* A per-token tensor: its layer, and its index in that. */
typedef struct tensor_place {
    const kvk_layer *layer;
    size_t index;
} tensor_place;

/* Gives the copy's rows of a tensor. `from` is the original, or that at one of its checkpoints. */
typedef struct row_reader {
    kvk_status (*read)(void *context, const kvk_session *from, tensor_place place, kvk_range range,
                       void *out);
    void *context;
} row_reader;

/* The rows as they are stored. It needs no context. */
kvk_status copy_read_rows(void *context, const kvk_session *from, tensor_place place,
                          kvk_range range, void *out);

/* `update` has the copy's name, layout, flags, inexact_from and callbacks; the rest is the
 * original's. Everything that is read is checked. */
kvk_status copy_session(const found_session *found, kvk_store *to, const kvk_update *update,
                        row_reader rows);

#endif
