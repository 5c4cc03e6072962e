/* A pull goes on from the latest position that the two sessions share and that the local one can
 * go back to. Where no update can give just what the remote has, it replaces the session. */
#include "remote/sync.h"

static bool keeps_enough(const kvk_session *base, const kvk_session *wanted)
{
    for (size_t i = 0; i < wanted->history.kept.count; i++) {
        kvk_range range = wanted->history.kept.at[i];
        range.end = min64(range.end, base->position);
        if (ranges_count_within(&base->history.kept, range) < range_size(range))
            return false;
    }
    return true;
}

/* An update leaves a digest alone unless more ids are dropped. */
static bool digest_follows(const kvk_history *base, const kvk_history *wanted)
{
    bool drops_more = wanted->kept.at[wanted->kept.count - 1].begin != base->digest_end;
    return drops_more || (base->digest_end == wanted->digest_end &&
                          memcmp(base->digest, wanted->digest, KVK_DIGEST_BYTES) == 0);
}

static bool cuts_span(const kvk_span *spans, size_t count, int64_t position)
{
    for (size_t i = 0; i < count; i++)
        if (spans[i].positions.begin < position && position < spans[i].positions.end)
            return true;
    return false;
}

static bool can_go_on_from(const kvr_sync *job, const kvr_relation *relation, int64_t position)
{
    const kvk_session *base = job->local.session, *wanted = &job->remote.manifest.head;
    if (position < base->position && kvk_find_at(job->local.session, position, &base) != KVK_OK)
        return false;
    bool exact_enough =
        base->inexact_from == KVK_UNSET ||
        (wanted->inexact_from != KVK_UNSET && wanted->inexact_from <= base->inexact_from);
    return exact_enough && keeps_enough(base, wanted) &&
           digest_follows(&base->history, &wanted->history) &&
           (base->state_position == 0 || wanted->state_position > 0) &&
           !cuts_span(relation->spans, relation->span_count, position) &&
           !cuts_span(job->local.spans, job->local.span_count, position);
}

static int64_t choose_start(const kvr_sync *job, const kvr_relation *relation)
{
    const kvr_manifest *ours = &job->local.manifest;
    if (relation->same_until == 0 || can_go_on_from(job, relation, relation->same_until))
        return relation->same_until;
    for (size_t i = ours->head.checkpoint_count; i-- > 0;) {
        int64_t position = ours->checkpoints[i].position;
        if (position < relation->same_until && can_go_on_from(job, relation, position))
            return position;
    }
    return 0;
}

static const kvk_checkpoint *checkpoint_at(const kvr_manifest *manifest, int64_t position)
{
    for (size_t i = 0; i < manifest->head.checkpoint_count; i++)
        if (manifest->checkpoints[i].position == position)
            return &manifest->checkpoints[i];
    return NULL;
}

static bool has_state_of(const kvr_manifest *theirs, size_t view)
{
    const kvr_stream *state = &theirs->streams[theirs->first_state + view];
    for (size_t i = 0; i < state->piece_count; i++)
        if (state->pieces[i].likeness != KVR_SAME)
            return false;
    return state->local && (state->local->view == 0) == (view == 0);
}

static void plan_views(const kvr_sync *job, kvr_pull_plan *plan)
{
    const kvr_manifest *ours = &job->local.manifest, *theirs = &job->remote.manifest;
    /* Tokens that came without state would make the store take a checkpoint of its own. */
    bool stays = plan->from == ours->head.position && plan->from == theirs->head.position;
    plan->takes[0] = theirs->head.state_position > 0 && !(stays && has_state_of(theirs, 0));
    for (size_t i = 0; i < theirs->head.checkpoint_count; i++) {
        const kvk_checkpoint *wanted = &theirs->checkpoints[i];
        const kvk_checkpoint *own = checkpoint_at(ours, wanted->position);
        plan->takes[1 + i] = !own || own->position > plan->from ||
                             strcmp(own->label, wanted->label) != 0 || !has_state_of(theirs, 1 + i);
    }
    for (size_t i = 0; i < ours->head.checkpoint_count; i++) {
        int64_t position = ours->checkpoints[i].position;
        if (position <= plan->from && keeps_token_before(&theirs->head.history.kept, position) &&
            !checkpoint_at(theirs, position))
            plan->surplus[plan->surplus_count++] = position;
    }
}

static kvk_status plan_metadata(kvr_sync *job, kvr_pull_plan *plan)
{
    arena *memory = &job->remote.manifest.memory;
    const kvk_field *held = job->local.metadata;
    size_t held_count = plan->from > 0 ? job->local.metadata_count : 0, count = 0;
    kvk_field *wanted = NULL;
    kvr_blob blob;
    TRY(kvr_remote_blob(job, KVR_METADATA, &blob));
    TRY(kvr_decode_metadata(blob, memory, &wanted, &count));
    ALLOC(memory, plan->metadata, held_count + count);
    for (size_t i = 0, j = 0; i < held_count || j < count;) {
        int order = i == held_count ? 1 : j == count ? -1 : strcmp(held[i].key, wanted[j].key);
        if (order < 0)
            plan->metadata[plan->metadata_count++] = (kvk_field){held[i].key, NULL};
        else if (order > 0 || strcmp(held[i].value, wanted[j].value) != 0)
            plan->metadata[plan->metadata_count++] = wanted[j];
        i += order <= 0;
        j += order >= 0;
    }
    return KVK_OK;
}

/* Checkpoints may outlast the update only if they are sure to be of the same conversation. */
static bool fits_one_update(const kvr_sync *job, const kvr_relation *relation,
                            const kvr_pull_plan *plan)
{
    return plan->metadata_count <= KVK_MAX_METADATA_KEYS &&
           (plan->surplus_count <= 1 || relation->same_past) &&
           job->remote.manifest.head.checkpoint_count + plan->surplus_count <=
               KVK_MAX_CHECKPOINTS + 1;
}

static kvk_status plan_from(kvr_sync *job, const kvr_relation *relation, int64_t from,
                            kvr_pull_plan *plan)
{
    *plan =
        (kvr_pull_plan){.from = from, .spans = relation->spans, .span_count = relation->span_count};
    for (; plan->span_count > 0 && plan->spans->positions.begin < from; plan->span_count--)
        plan->spans++;
    plan_views(job, plan);
    return plan_metadata(job, plan);
}

kvk_status kvr_plan_pull(kvr_sync *job, const kvr_relation *relation, kvr_pull_plan *plan)
{
    TRY(plan_from(job, relation, choose_start(job, relation), plan));
    return fits_one_update(job, relation, plan) ? KVK_OK : plan_from(job, relation, 0, plan);
}
