#include "session/read/copy_out.h"

#include "base/ranges.h"
#include "session/read/unpack.h"

static int64_t slots_before(const lane *from, size_t tensor)
{
    size_t low = 0;
    for (size_t high = from->slot_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (from->slots[middle].first_tensor < tensor)
            low = middle + 1;
        else
            high = middle;
    }
    return (int64_t)low;
}

kvk_range copy_slots(const copy_out *job, const lane *from)
{
    if (job->checks_only)
        return (kvk_range){0, (int64_t)from->slot_count};
    /* The first output may be for a tensor in the middle of a slot. */
    return (kvk_range){max64(slots_before(from, job->first_tensor + 1) - 1, 0),
                       slots_before(from, job->first_tensor + job->output_count)};
}

kvk_status copy_lane(copy_out job, const lane *from, kvk_range positions)
{
    job.passes = &(pass){from, copy_slots(&job, from), {1, {positions}}};
    job.pass_count = 1;
    walk records = {.job = &job};
    for (load next;;) {
        TRY(walk_next(&records, &next));
        if (next.count == 0)
            return KVK_OK;
        TRY(unpack(&job, &next, NULL));
    }
}

kvk_status copy_ids(txn *in, const stored_session *of, kvk_range positions, void *ids)
{
    copy_out job = {in, of, .outputs = &(kvk_output){.data = ids}, .output_count = 1};
    return copy_lane(job, &of->shape.lanes[LANE_IDS], positions);
}
