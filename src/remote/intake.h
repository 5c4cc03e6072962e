/* The objects of a pull. A crew downloads them in order, a little ahead of the reader. The latest
 * are read from memory, and any earlier one from the spool. */
#ifndef KVR_INTAKE_H
#define KVR_INTAKE_H

#include "remote/crew.h"
#include "remote/spool.h"

typedef struct kvr_intake {
    const kvr_spool *spool;
    kvr_piece *const *pieces;
    kvr_crew crew;
    size_t arrived; /* all before this one have */
    uint8_t *slots; /* a ring */
    size_t slot_count, slot_bytes;
} kvr_intake;

/* End it after a failure too. */
kvk_status kvr_intake_start(kvr_intake *intake, const kvr_call *call, const kvr_spool *spool,
                            kvr_piece *const *pieces, size_t count);

/* Waits for an object, and copies a part of it. */
kvk_status kvr_intake_read(kvr_intake *intake, size_t index, size_t offset, void *out, size_t size);

void kvr_intake_end(kvr_intake *intake);

#endif
