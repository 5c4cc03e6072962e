/* kvkeep's own form: how a session is named and described inside a safetensors
 * file. docs/internals/file-format.md is its specification. */
#ifndef KVF_FORMATS_NATIVE_NATIVE_H
#define KVF_FORMATS_NATIVE_NATIVE_H

#include "formats/export.h"
#include "formats/file.h"
#include "formats/safetensors/safetensors.h"

#define NATIVE_VERSION 1

#define LAYER_PREFIX "layers."
#define CHECKPOINT_PREFIX "checkpoints."
#define TENSOR_IDS "tokens"
#define TENSOR_COORDS "coords"
#define TENSOR_SPANS "spans"
#define TENSOR_SPAN_DIGESTS "span_digests"
#define TENSOR_METADATA "metadata"

/* Outside the prefix, so that releases which do not know it still import the file. */
#define KEY_CHECKSUMS "kvkeep_checksums"

#define KEY_PREFIX "kvkeep."
#define KEY_VERSION KEY_PREFIX "version"
#define KEY_MODEL KEY_PREFIX "model"
#define KEY_FIELD KEY_PREFIX "field."
#define KEY_NOTE KEY_PREFIX "note."
#define KEY_POSITION KEY_PREFIX "position"
#define KEY_KEPT KEY_PREFIX "kept"
#define KEY_SINKS KEY_PREFIX "sinks"
#define KEY_INEXACT_FROM KEY_PREFIX "inexact_from"
#define KEY_STATE_POSITION KEY_PREFIX "state_position"
#define KEY_DIGEST_END KEY_PREFIX "digest_end"
#define KEY_DIGEST KEY_PREFIX "digest"
#define KEY_SCOPE KEY_PREFIX "scope"
#define KEY_PINNED KEY_PREFIX "pinned"
#define KEY_MAX_CHECKPOINTS KEY_PREFIX "max_checkpoints"
#define KEY_CHECKPOINT KEY_PREFIX CHECKPOINT_PREFIX
#define KEY_LAYER KEY_PREFIX LAYER_PREFIX

typedef struct kvf_name {
    char text[64 + KVK_MAX_NAME];
} kvf_name;

/* `at` is NULL for a tensor that is no checkpoint's. */
kvf_name kvf_native_rows_name(const kvk_checkpoint *at, uint32_t layer, const char *tensor);
kvf_name kvf_native_state_name(const kvk_checkpoint *at, uint32_t layer, const char *tensor);

kvf_name kvf_native_layer_key(uint32_t layer);
kvf_name kvf_native_checkpoint_key(int64_t position);

/* How a tensor appears in a file. A dtype that safetensors lacks goes as bytes. */
kvf_st_shape kvf_native_rows_shape(const kvk_tensor *tensor, int64_t rows);
kvf_st_shape kvf_native_state_shape(const kvk_state_tensor *tensor);

/* Takes over the header, and frees it. */
kvk_status kvf_native_open(kvk_file *file, const kvf_st_header *header);

kvk_status kvf_native_write(kvf_export *job);

/* One of its steps: the entries of __metadata__. */
kvk_status kvf_native_write_entries(kvf_st_writer *writer, const kvk_session *session);

#endif
