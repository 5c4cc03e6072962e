#include "formats/checkpoints.h"

static const kvk_checkpoint *find(const kvk_checkpoint *list, size_t count, int64_t position)
{
    for (size_t i = 0; i < count; i++)
        if (list[i].position == position)
            return &list[i];
    return NULL;
}

kvf_checkpoint_plan kvf_checkpoints_all(const kvf_cache *cache)
{
    kvf_checkpoint_plan plan = {.limit = checkpoint_limit_of(cache), .drop = KVK_UNSET};
    for (size_t i = 0; i < cache->checkpoint_count; i++)
        plan.store[i] = true;
    return plan;
}

/* The session may keep positions that the file has evicted, and then its windows need those too. */
static bool can_take(const kvf_cache *cache, const kvk_checkpoint *at, const kvk_session *session)
{
    kvk_ranges kept = session->history.kept;
    kept.at[kept.count - 1].end = cache->position;
    if (!keeps_token_before(&kept, at->position))
        return false;
    for (size_t i = 0; i < cache->layout.layer_count; i++) {
        const kvk_layer *layer = &cache->layout.layers[i];
        kvk_ranges needed = kvf_checkpoint_holds(layer, &kept, at->position);
        kvk_ranges in_file = kvf_cache_holds(cache, at, layer);
        for (size_t j = 0; j < needed.count; j++)
            if (ranges_count_within(&in_file, needed.at[j]) < range_size(needed.at[j]))
                return false;
    }
    return true;
}

/* Checkpoints among the new tokens come as if they had been taken here, and thinning makes room
 * for them. Older ones only fill free places: thinning may have dropped them before, and each
 * import would write them again. */
kvk_status kvf_checkpoints_add(const kvf_cache *cache, const kvk_session *session,
                               kvf_checkpoint_plan *plan)
{
    if (session->position == 0) {
        *plan = kvf_checkpoints_all(cache);
        plan->limit = cache->max_checkpoints;
        return KVK_OK;
    }
    const kvk_checkpoint *held = NULL;
    size_t held_count = 0;
    TRY(kvk_read_checkpoints(session, &held, &held_count));
    *plan = (kvf_checkpoint_plan){.limit = KVK_UNSET, .drop = KVK_UNSET};
    bool waiting[KVK_MAX_CHECKPOINTS] = {false};
    size_t total = held_count;
    for (size_t i = 0; i < cache->checkpoint_count; i++) {
        const kvk_checkpoint *at = &cache->checkpoints[i];
        const kvk_checkpoint *own = find(held, held_count, at->position);
        if (!can_take(cache, at, session))
            continue;
        bool is_new = at->position > session->position;
        plan->store[i] = is_new || (own && !own->label[0] && at->label[0]);
        waiting[i] = !is_new && !own;
        total += is_new;
    }
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < cache->checkpoint_count && total < session->max_checkpoints; i++) {
            bool preferred = i == 0 || cache->checkpoints[i].label[0];
            if (waiting[i] && preferred == (pass == 0)) {
                plan->store[i] = true;
                total++;
            }
        }
    return KVK_OK;
}

/* Whether a checkpoint of the session's would outlast the import, though the file lacks it. */
static bool surplus(const kvf_cache *cache, int64_t position)
{
    return keeps_token_before(&cache->history.kept, position) &&
           !find(cache->checkpoints, cache->checkpoint_count, position);
}

/* As kvk_append() does, when tokens come without state. */
static bool takes_one_itself(const kvf_cache *cache, const kvk_session *session)
{
    return cache->position > session->position && session->state_position == session->position &&
           cache->state_position == session->state_position && session->state_count > 0 &&
           kvf_sliding_tensor_count(&cache->layout) > 0;
}

kvk_status kvf_checkpoints_match(const kvf_cache *cache, const kvk_session *session,
                                 kvf_checkpoint_plan *plan)
{
    const kvk_checkpoint *held = NULL;
    size_t held_count = 0;
    TRY(kvk_read_checkpoints(session, &held, &held_count));
    *plan = kvf_checkpoints_all(cache);
    for (size_t i = 0; i < cache->checkpoint_count; i++) {
        const kvk_checkpoint *own = find(held, held_count, cache->checkpoints[i].position);
        plan->store[i] = !own || strcmp(own->label, cache->checkpoints[i].label) != 0;
    }
    for (size_t i = 0; i < held_count; i++) {
        if (!surplus(cache, held[i].position))
            continue;
        if (plan->drop != KVK_UNSET)
            return KVK_CONFLICT;
        plan->drop = held[i].position;
    }
    bool gains_one = takes_one_itself(cache, session) && surplus(cache, session->position) &&
                     plan->drop != session->position;
    return gains_one ? KVK_CONFLICT : KVK_OK;
}
