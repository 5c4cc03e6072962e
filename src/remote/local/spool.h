/* Where one session's objects wait between their download and the commit. */
#ifndef KVR_REMOTE_LOCAL_SPOOL_H
#define KVR_REMOTE_LOCAL_SPOOL_H

#include "remote/local/folder.h"

typedef struct kvr_spool {
    kvr_folder all, own;
    kvr_hex name;
} kvr_spool;

/* Waits for any other pull of the same session into this store. Close it after a failure too. */
kvk_status kvr_spool_open(const kvr_call *call, const kvk_store *store, const char *session,
                          kvr_spool *spool);

/* `keep` leaves the objects for the next pull, which has a day to come. */
void kvr_spool_close(kvr_spool *spool, bool keep);

/* Puts a checked object in `buffer` and in the spool, downloading it unless it is there. */
kvk_status kvr_spool_fill(const kvr_spool *spool, const kvr_call *call, const kvr_piece *piece,
                          uint8_t *buffer);

/* Reads from an object that has been filled. */
kvk_status kvr_spool_read(const kvr_spool *spool, const kvr_piece *piece, size_t offset, void *out,
                          size_t size);

#endif
