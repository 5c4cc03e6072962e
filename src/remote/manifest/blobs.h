/* Metadata and spans as bytes, cut where their content says, so that an edit changes few pieces. */
#ifndef KVR_REMOTE_MANIFEST_BLOBS_H
#define KVR_REMOTE_MANIFEST_BLOBS_H

#include "remote/manifest/manifest.h"

typedef struct kvr_blob {
    uint8_t *bytes;
    size_t size;
} kvr_blob;

kvk_status kvr_encode_metadata(const kvk_field *fields, size_t count, arena *memory,
                               kvr_blob *blob);
kvk_status kvr_encode_spans(const kvk_span *spans, size_t count, arena *memory, kvr_blob *blob);

/* The fields point into the blob. */
kvk_status kvr_decode_metadata(kvr_blob blob, arena *memory, kvk_field **fields, size_t *count);
kvk_status kvr_decode_spans(kvr_blob blob, arena *memory, kvk_span **spans, size_t *count);

/* Gives a stream its pieces, with their hashes. */
kvk_status kvr_cut_blob(kvr_blob blob, arena *memory, kvr_stream *stream);

#endif
