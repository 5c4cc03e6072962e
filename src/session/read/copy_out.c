#include "session/read/copy_out.h"

#include "base/ranges.h"
#include "session/read/unpack.h"

kvk_range wanted_layers(const copy_out *job, const session_lane *from)
{
    if (job->checks_only)
        return (kvk_range){0, (int64_t)from->layer_count};
    return (kvk_range){lane_layers_before(from, job->first_tensor),
                       lane_layers_before(from, job->first_tensor + job->output_count)};
}

kvk_status copy_lane(copy_out job, const session_lane *from, kvk_range positions)
{
    job.passes = &(pass){from, wanted_layers(&job, from), {1, {positions}}};
    job.pass_count = 1;
    walk records = {.job = &job};
    for (read_batch next;;) {
        TRY(walk_next(&records, &next));
        if (next.count == 0)
            return KVK_OK;
        TRY(unpack(&job, &next, NULL));
    }
}
