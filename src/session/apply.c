/* Carrying out a plan. Between the steps, the session's extent describes what is stored. */
#include "session/plan.h"

#include "core/ranges.h"
#include "session/digest.h"
#include "session/lookup.h"
#include "session/metadata.h"
#include "session/spans.h"
#include "storage/lane.h"
#include "storage/tail.h"

static kvk_status create(txn *in, plan *applied)
{
    stored_session *made = &applied->session;
    if (applied->replaces)
        TRY(session_delete(in, applied->update->session));
    made->id = txn_new_ids(in, 1);
    made->header.shape_checksum = made->shape.checksum;
    in->totals.sessions++;
    TRY(name_put(in, applied->update->session, made->id));
    return shape_put(in, made);
}

static kvk_status clear_lane(txn *in, const stored_session *of, uint8_t lane_number)
{
    key entries = key_lane(KIND_ENTRY, of->id, lane_number);
    key open_record = key_lane(KIND_HEADER, of->id, lane_number);
    TRY(entries_release(in, &entries));
    return table_delete(in, &open_record);
}

static kvk_status go_back(txn *in, plan *applied)
{
    stored_session *of = &applied->session;
    int64_t position = applied->rewound.position;
    for (size_t i = 0; i < of->shape.lane_count; i++) {
        const lane *cut = &of->shape.lanes[i];
        if (position == 0)
            TRY(clear_lane(in, of, cut->number));
        else if (i != LANE_STATE)
            TRY(lane_cut(in, of->id, cut, position, of->extent.position));
    }
    TRY(spans_cut(in, of, position, &applied->after));
    of->extent = applied->rewound;
    of->header.epoch = 0;
    digest_rewind(of);
    return KVK_OK;
}

/* `end` is where the lane's rows have ended so far. */
static kvk_status add_run(txn *in, const stored_session *to, run *added, int64_t end)
{
    const lane *of = added->feed.lane;
    bool staged = added->first_block != 0;
    bool bulk = staged || added->bulk;
    if (bulk || added->origin + added->rows.begin != end)
        TRY(tail_seal(in, to->id, of->number, end));
    if (!bulk)
        return tail_append(in, to, added);
    if (!staged)
        TRY(run_write(in, added));
    return run_publish(in, added, to->id);
}

static kvk_status add_runs(txn *in, plan *applied)
{
    if (update_has_state(applied->update))
        TRY(clear_lane(in, &applied->session, LANE_STATE));
    for (size_t i = 0; i < applied->run_count; i++) {
        run *added = &applied->runs[i];
        bool follows = i > 0 && added[-1].feed.lane == added->feed.lane;
        int64_t end = follows ? added[-1].origin + added[-1].rows.end : applied->rewound.position;
        TRY(add_run(in, &applied->session, added, end));
    }
    return KVK_OK;
}

static kvk_status evict_lane(txn *in, const plan *applied, const lane *of)
{
    const stored_session *from = &applied->session;
    kvk_ranges held = retention_holds(&from->shape, &applied->rewound, of);
    if (held.count == 0)
        return KVK_OK;
    kvk_ranges kept = retention_holds(&from->shape, &applied->after, of);
    for (size_t i = 0; i < kept.count; i++) {
        kvk_ranges gone = ranges_within(&held, ranges_gap_before(&kept, i));
        for (size_t j = 0; j < gone.count; j++)
            TRY(lane_evict(in, from->id, of, gone.at[j], &kept));
    }
    return KVK_OK;
}

static kvk_status evict(txn *in, plan *applied)
{
    stored_session *from = &applied->session;
    const kvk_ranges *kept = &applied->after.kept;
    for (size_t i = 0; i < from->shape.lane_count; i++)
        if (i != LANE_STATE)
            TRY(evict_lane(in, applied, &from->shape.lanes[i]));
    for (size_t i = 0; i < kept->count; i++)
        TRY(spans_evict(in, from, ranges_gap_before(kept, i), kept));
    if (from->header.spans.count > KVK_MAX_SPANS)
        return FAIL(KVK_LIMIT, "it would pass the limit of %d spans; trim it", KVK_MAX_SPANS);
    return KVK_OK;
}

static kvk_status apply(txn *in, plan *applied)
{
    const kvk_update *update = applied->update;
    stored_session *of = &applied->session;
    header_fields before = of->header;
    bool changes = of->id == 0 || update->tokens > 0 || update_has_state(update) ||
                   !extents_equal(&of->extent, &applied->after);
    if (of->id == 0)
        TRY(create(in, applied));
    if (applied->rewound.position != of->extent.position)
        TRY(go_back(in, applied));
    TRY(spans_add(in, of, update->spans, update->span_count));
    TRY(digest_advance(in, of, &applied->after, update));
    TRY(add_runs(in, applied));
    TRY(evict(in, applied));
    TRY(metadata_apply(in, of, update->metadata, update->metadata_count));
    of->extent = applied->after;
    if (changes || memcmp(&before, &of->header, sizeof before) != 0)
        TRY(session_touch(in, of));
    applied->change.revision = of->header.revision;
    return KVK_OK;
}

kvk_status plan_apply(txn *in, plan *applied)
{
    return error_in_session(apply(in, applied), applied->update->session);
}
