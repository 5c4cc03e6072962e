/* Where to rewind to, to be rid of a number that is not finite. */
#include "kvkeep/inspect/figures.h"
#include "kvkeep/inspect/stats.h"

static void consider(int64_t *best, int64_t position, int64_t limit)
{
    if (position > *best && position < limit)
        *best = position;
}

/* The next position below `limit` that a rewind may be able to reach. */
static kvk_status candidate_below(const kvk_session *session, int64_t limit, int64_t *best)
{
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    TRY(kvk_read_checkpoints(session, &checkpoints, &count));
    *best = 0;
    for (size_t i = 0; i < count; i++)
        consider(best, checkpoints[i].position, limit);
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        kvk_ranges held;
        TRY(kvk_held(session, session->layout.layers[i].number, &held));
        if (held.count > 0)
            consider(best, held.at[0].end, limit);
    }
    consider(best, session->state_position, limit);
    return KVK_OK;
}

/* A checkpoint may hold a bad number that has since left the windows, or spread through state. */
static kvk_status check_candidate(const kvk_session *session, int64_t position, bool *serves)
{
    const kvk_session *earlier = NULL;
    stats_request request = {{0, INT64_MAX}, KVK_UNSET, .only_bad = true, .only_checkpoint = true};
    json_t *result = NULL;
    kvk_status status = kvk_find_at(session, position, &earlier);
    *serves = false;
    if (status != KVK_OK)
        return status == KVK_NOT_HELD ? KVK_OK : status;
    TRY(stats_collect(earlier, &request, &result));
    *serves = !figure_given(result, "first_bad");
    json_decref(result);
    return KVK_OK;
}

kvk_status stats_find_rewind(const kvk_session *session, int64_t bad, int64_t *position)
{
    for (*position = bad; *position > 0;) {
        bool serves = false;
        TRY(check_candidate(session, *position, &serves));
        if (serves)
            break;
        TRY(candidate_below(session, *position, position));
    }
    return KVK_OK;
}
