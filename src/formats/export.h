/* Streams the parts of a session to places in a file, whatever its format. */
#ifndef KVF_EXPORT_H
#define KVF_EXPORT_H

#include "base/sizes.h"
#include "formats/output.h"
#include "formats/safetensors/checksums.h"

typedef struct kvf_export {
    const kvk_session *session;
    kvf_output output;
    progress_meter meter; /* the format's writer sets the total */
    uint8_t *buffer;
    size_t room;
    kvf_checksums checksums; /* if the format has any, each tensor is written from front to back */
} kvf_export;

kvk_status kvf_export_bytes(kvf_export *job, uint64_t offset, const void *data, size_t size);

/* `rows` rows of an array from `row` on, which are packed as [head][row][head_bytes]. */
kvk_status kvf_export_rows(kvf_export *job, const kvf_array *array, uint64_t row, uint64_t rows,
                           const uint8_t *from);

/* The positions `run` of a layer, which fit the buffer, to its arrays from `row` on. NULL is all
 * that it holds. */
kvk_status kvf_export_run(kvf_export *job, const kvk_session *from, const kvk_layer *layer,
                          const kvf_array *arrays, const kvk_range *run, uint64_t row);

/* All that a layer holds, each tensor at its offset as [head][token][element]. `from` is the job's
 * session, as it is now or at a checkpoint. */
kvk_status kvf_export_layer(kvf_export *job, const kvk_session *from, const kvk_layer *layer,
                            const uint64_t *offsets);

/* The ids or the coordinates of all kept tokens. */
kvk_status kvf_export_integers(kvf_export *job, kvk_part part, uint64_t offset);

/* State tensor `index` in layout order. */
kvk_status kvf_export_state(kvf_export *job, const kvk_session *from, size_t index, uint64_t bytes,
                            uint64_t offset);

#endif
