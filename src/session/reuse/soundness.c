#include "session/reuse/soundness.h"

#include "base/ranges.h"
#include "core/numeric/finite.h"
#include "session/check/derived.h"
#include "session/lifetime.h"
#include "session/read/read_pool.h"
#include "session/read/snapshot.h"
#include "storage/blocks/rows.h"
#include "storage/index/trie.h"

#define STATE_PIECE (INT64_C(17) * 9 << 10U) /* whole elements of every dtype */

static pass whole_lane(const stored_session *session, const session_lane *lane)
{
    return (pass){lane,
                  {0, (int64_t)lane->layer_count},
                  retention_holds(&session->shape, &session->extent, lane)};
}

/* The state lane knows no dtypes, and its records may end within a number. */
static kvk_status state_is_finite(txn *in, const stored_session *session, arena *memory)
{
    const int64_t *offsets = session->shape.state_offsets;
    uint8_t *piece = NULL;
    ALLOC(memory, piece, STATE_PIECE);
    for (size_t i = 0; i < session->shape.state_count; i++)
        for (int64_t begin = offsets[i]; begin < offsets[i + 1]; begin += STATE_PIECE) {
            kvk_range bytes = {begin, min64(begin + STATE_PIECE, offsets[i + 1])};
            TRY(rows_read(in, session, &session->shape.lanes[LANE_STATE], 0, bytes, piece));
            TRY(finite_state_check(&session->shape, i, range_shift(bytes, -offsets[i]), piece));
        }
    return KVK_OK;
}

static kvk_status state_check(const copy_out *job)
{
    if (!job->finite_only || job->session->extent.state_position == 0)
        return KVK_OK;
    arena memory = {0};
    kvk_status status = state_is_finite(job->in, job->session, &memory);
    arena_free(&memory);
    return status;
}

kvk_status soundness_check(const kvk_session *session)
{
    const found_session *found = (const found_session *)session;
    const stored_session *stored = &found->stored;
    kvk_read_options options = {.threads = found->snapshot->options.threads};
    pass passes[LANE_FIRST_LAYERS + 1 + KVK_MAX_WINDOWS];
    for (size_t i = 0; i < stored->shape.lane_count; i++)
        passes[i] = whole_lane(stored, &stored->shape.lanes[i]);
    copy_out job = {&found->snapshot->txn,
                    stored,
                    .passes = passes,
                    .pass_count = stored->shape.lane_count,
                    .checks_only = true,
                    .finite_only = found->snapshot->options.finite_only,
                    .total = retention_bytes(&stored->shape, &stored->extent)};
    TRY(error_in_session(read_pool_run(&job, &options, NULL), session->name));
    return error_in_session(state_check(&job), session->name);
}

static kvk_status rows_check(const copy_out *job, size_t lane_number, kvk_range rows)
{
    if (lane_number >= job->session->shape.lane_count)
        return KVK_OK;
    const session_lane *lane = &job->session->shape.lanes[lane_number];
    kvk_ranges held = whole_lane(job->session, lane).positions;
    held = ranges_within(&held, rows);
    for (size_t i = 0; i < held.count; i++)
        TRY(copy_lane(*job, lane, held.at[i]));
    return KVK_OK;
}

static kvk_range first_flaw(const copy_out *job, size_t lane_number)
{
    const session_shape *shape = &job->session->shape;
    kvk_range rows = {0, lane_number == LANE_STATE ? shape->state_offsets[shape->state_count]
                                                   : job->session->extent.position};
    while (range_size(rows) > 1) {
        int64_t middle = rows.begin + range_size(rows) / 2;
        bool sound = rows_check(job, lane_number, (kvk_range){rows.begin, middle}) == KVK_OK;
        *(sound ? &rows.begin : &rows.end) = middle;
    }
    return rows;
}

kvk_status inspect_candidate(txn *in, inspector *self, const match *candidate, int64_t from)
{
    stored_session then;
    TRY(session_as_at(&candidate->session, candidate->position, &then));
    if (self->sound.session == then.id && self->sound.epoch == then.header.epoch &&
        self->sound.position == candidate->position)
        return KVK_OK;
    copy_out job = {in, &then, .checks_only = true, .finite_only = self->finite_only};
    TRY(rows_check(&job, self->flaw.lane, self->flaw.rows));
    for (size_t i = 0; i < then.shape.lane_count; i++) {
        kvk_range rows = {lane_forgets(&then.shape.lanes[i]) ? 0 : from, INT64_MAX};
        kvk_status status = rows_check(&job, i, rows);
        if (status == KVK_DAMAGED) {
            self->flaw.lane = i;
            self->flaw.rows = first_flaw(&job, i);
        }
        TRY(status);
    }
    TRY(state_check(&job));
    self->sound.session = then.id;
    self->sound.epoch = then.header.epoch;
    self->sound.position = candidate->position;
    return KVK_OK;
}

/* The flag tells a check of the index why its terminals are missing. That is no change to what the
 * session holds, so its revision stays. */
static kvk_status withdraw(txn *in, uint64_t id, arena *memory)
{
    stored_session session = {.id = id};
    listing filed;
    uint64_t seal = 0;
    TRY(catalog_find(in, id, &filed));
    if (filed.id == 0)
        return FAIL_INDEX();
    TRY(trie_remove(in, id));
    TRY(checkpoints_get(in, id, memory, &session.checkpoints, &seal));
    for (size_t i = 0; i < session.checkpoints.count; i++)
        TRY(trie_remove(in, session.checkpoints.at[i].owner));
    TRY(header_load(in, &session));
    if (session.header.flags & SESSION_WITHDRAWN)
        return FAIL_INDEX();
    if ((session.header.flags & (SESSION_UNNAMED | SESSION_PINNED)) == SESSION_UNNAMED)
        return session_delete(in, filed.name);
    session.header.flags |= SESSION_WITHDRAWN;
    return header_put(in, &session);
}

/* Fails with KVK_DAMAGED if one cannot be withdrawn by itself. */
static kvk_status withdraw_next(txn *in, inspector *self, const kvk_prompt *prompt, uint64_t spared,
                                arena *memory, bool *more, bool *may_follow)
{
    rejections passed = {.at = {{.session = spared}}, .count = 1};
    match found;
    TRY(match_in_scope(in, prompt, prompt->count, &passed, memory, &found));
    kvk_status status = found.position > 0 ? inspect_candidate(in, self, &found, 0) : KVK_OK;
    if (status != KVK_OK)
        TRY(match_reject(&passed, &found, status, memory));
    *more = rejections_have(&passed, KVK_DAMAGED);
    *may_follow = found.position == prompt->count;
    for (size_t i = 0; i < passed.count; i++)
        if (passed.at[i].cause == KVK_DAMAGED)
            TRY(withdraw(in, passed.at[i].session, memory));
    return KVK_OK;
}

kvk_status withdraw_damaged(txn *in, inspector *self, const kvk_prompt *prompt, uint64_t spared,
                            bool *may_follow)
{
    for (bool more = true, rebuilt = false; more;) {
        arena memory = {0};
        kvk_status status = withdraw_next(in, self, prompt, spared, &memory, &more, may_follow);
        arena_free(&memory);
        if (status != KVK_DAMAGED)
            TRY(status);
        else if (rebuilt)
            break;
        else
            TRY(derived_rebuild(in));
        rebuilt |= status == KVK_DAMAGED;
    }
    return KVK_OK;
}
