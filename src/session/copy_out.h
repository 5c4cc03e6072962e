/* The read path: from records in the map, through their checksums, into a caller's memory. */
#ifndef KVK_SESSION_COPY_OUT_H
#define KVK_SESSION_COPY_OUT_H

#include "storage/header.h"

typedef struct copy_out {
    txn *in;
    const stored_session *session;
    const kvk_output *outputs; /* for `output_count` tensors, from `first_tensor` on */
    size_t output_count;
    size_t first_tensor;
    bool skip_checksums;
    kvk_progress progress;
    uint64_t done, total; /* bytes; a large total makes the copy bypass the cache */
} copy_out;

/* Where a tensor of a slot goes, or NULL if it is left out. */
static inline const kvk_output *copy_output(const copy_out *job, const slot *of, size_t tensor)
{
    size_t index = of->first_tensor + tensor - job->first_tensor;
    return index < job->output_count && job->outputs[index].data ? &job->outputs[index] : NULL;
}

/* The lane's slots that the outputs are for, as a range of indexes. */
kvk_range copy_slots(const copy_out *job, const lane *from);

/* Copies a lane's rows at `positions`, which it holds, one after another. */
kvk_status copy_lane(copy_out *job, const lane *from, const kvk_ranges *positions);

kvk_status copy_ids(txn *in, const stored_session *of, kvk_range positions, void *ids);

#endif
