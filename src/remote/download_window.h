/* The objects of a pull. A pool downloads them in order, a little ahead of the reader. The latest
 * are read from memory, and any earlier one from the spool. */
#ifndef KVR_REMOTE_DOWNLOAD_WINDOW_H
#define KVR_REMOTE_DOWNLOAD_WINDOW_H

#include "remote/local/spool.h"
#include "remote/transfer_pool.h"

typedef struct kvr_download_window {
    const kvr_spool *spool;
    kvr_piece *const *pieces;
    kvr_transfer_pool pool;
    size_t arrived; /* all before this one have */
    uint8_t *slots; /* a ring */
    size_t slot_count, slot_bytes;
} kvr_download_window;

/* End it after a failure too. */
kvk_status kvr_window_start(kvr_download_window *window, const kvr_call *call,
                            const kvr_spool *spool, kvr_piece *const *pieces, size_t count);

/* Waits for an object, and copies a part of it. */
kvk_status kvr_window_read(kvr_download_window *window, size_t index, size_t offset, void *out,
                           size_t size);

void kvr_window_end(kvr_download_window *window);

#endif
