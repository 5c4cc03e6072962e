/* Plain reads of one tensor, record by record, for the library's own use. Callers' reads, which
 * must be fast, are in session/read. */
#ifndef KVK_STORAGE_BLOCKS_ROWS_H
#define KVK_STORAGE_BLOCKS_ROWS_H

#include "storage/blocks/lane.h"

/* Points at the stored rows of a layer's tensor that begin `wanted`, which the lane holds. */
kvk_status rows_view(lane_place *place, const lane_layer *member, size_t tensor, kvk_range wanted,
                     bool checked, kvk_view *view);

/* Checks and copies a tensor's rows. `tensor` counts in layout order, or is 0 in a lane of ids,
 * coordinates or state. */
kvk_status rows_read(txn *in, const stored_session *session, const session_lane *lane,
                     size_t tensor, kvk_range positions, void *out);

static inline kvk_status ids_read(txn *in, const stored_session *session, kvk_range positions,
                                  void *ids)
{
    return rows_read(in, session, &session->shape.lanes[LANE_IDS], 0, positions, ids);
}

#endif
