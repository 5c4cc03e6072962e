/* What a read is to copy, and where to. */
#ifndef KVK_SESSION_READ_COPY_OUT_H
#define KVK_SESSION_READ_COPY_OUT_H

#include "storage/index/header.h"

/* Some of a lane's layers at some positions, which go one after another into the outputs. */
typedef struct pass {
    const session_lane *lane;
    kvk_range layers; /* indexes into the lane's */
    kvk_ranges positions;
} pass;

typedef struct copy_out {
    txn *in;
    const stored_session *session;
    const kvk_output *outputs; /* for `output_count` tensors, from `first_tensor` on */
    size_t output_count;
    size_t first_tensor;
    const pass *passes;
    size_t pass_count;
    bool skip_checksums;
    bool finite_only;       /* of rows; the state lane has no dtypes */
    bool checks_only;       /* of every layer, with no outputs */
    uint64_t total;         /* bytes; a large total makes the copy bypass the cache */
    const kvk_pages *pages; /* if the outputs are pools */
} copy_out;

/* Where a tensor of a layer goes, or NULL if it is left out. */
static inline const kvk_output *copy_output(const copy_out *job, const lane_layer *member,
                                            size_t tensor)
{
    size_t index = member->first_tensor + tensor - job->first_tensor;
    return index < job->output_count && job->outputs[index].data ? &job->outputs[index] : NULL;
}

static inline bool copy_wants(const copy_out *job, const lane_layer *member)
{
    for (size_t t = 0; t < member->layer->tensor_count; t++)
        if (copy_output(job, member, t))
            return true;
    return job->checks_only;
}

/* The lane's layers that the outputs are for. */
kvk_range wanted_layers(const copy_out *job, const session_lane *from);

/* Copies a lane's rows at `positions`, which it holds, on this thread. The job needs no passes. */
kvk_status copy_lane(copy_out job, const session_lane *from, kvk_range positions);

#endif
