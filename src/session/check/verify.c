#include "session/check/verify.h"

#include "base/ranges.h"
#include "storage/blocks/lane.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"
#include "storage/index/spans.h"

kvk_status verifier_note(verifier *work, const char *name, kvk_status status)
{
    if (status != KVK_DAMAGED)
        return status;
    /* The callback may use the library, and so change the thread's message. */
    error_message message;
    error_save(&message);
    if (work->problems++ == 0) {
        if (name)
            error_in_session(status, name);
        error_save(&work->first);
    }
    if (work->options.problem)
        work->options.problem(work->options.context, name, message.text);
    return KVK_OK;
}

/* As verifier_note(), for rows from `position` on. */
static kvk_status note_rows(verifier *work, const char *name, const lane_place *place,
                            int64_t position, kvk_status status)
{
    const stored_session *session = place->session;
    if (status != KVK_DAMAGED)
        return status;
    if (session->checkpoint_owner != 0)
        kvk_fail(status, "the checkpoint at %" PRId64 ": %s", session->extent.position,
                 kvk_error());
    else if (place->lane->part == KVK_PART_STATE)
        work->damage.state = true;
    else
        work->damage.sound_end = min64(work->damage.sound_end, position);
    return verifier_note(work, name, status);
}

static kvk_status verify_record(verifier *work, const char *name, const lane_place *place,
                                const block_record *checked, int64_t position)
{
    const uint8_t *section = record_sections(checked);
    for (size_t i = 0; i < checked->group.count; i++) {
        const lane_layer *member = &checked->group.layers[i];
        if (!record_layer_is_sound(checked, i, section))
            TRY(note_rows(work, name, place, position,
                          record_fail_damaged(&place->session->shape, place->lane, member,
                                              range_shift(checked->rows, place->entry.origin))));
        section = record_next_section(checked, i, section);
    }
    return KVK_OK;
}

/* What stands for a group of the entry's block among the sound rows. */
static uint64_t series_of(const lane_place *place, const layer_group *group)
{
    const uint64_t parts[] = {place->entry.block, place->entry.group_layers, group->number,
                              place->lane->number, place->session->shape.layout_checksum};
    return hash_key(parts, sizeof parts);
}

static void count_done(verifier *work, const layer_group *group, int64_t rows)
{
    for (size_t i = 0; i < group->count; i++)
        work->done += group->layers[i].bytes * (uint64_t)rows;
    work->done = work->done < work->total ? work->done : work->total;
}

/* Only sound records are remembered, so damage is reported for each session that has it. */
static kvk_status verify_group(verifier *work, const char *name, lane_place *place,
                               layer_group group, kvk_range positions, sound_rows *known)
{
    int64_t origin = place->entry.origin;
    uint64_t series = series_of(place, &group);
    for (;;) {
        if (known)
            positions.begin = sound_rows_skip(known, series, positions.begin - origin) + origin;
        if (range_size(positions) == 0)
            return KVK_OK;
        uint64_t earlier = work->problems;
        block_record found;
        kvk_status status = lane_find_record(place, positions, group.layers, &found);
        TRY(status == KVK_OK ? verify_record(work, name, place, &found, positions.begin)
                             : note_rows(work, name, place, positions.begin, status));
        if (known && work->problems == earlier)
            TRY(sound_rows_add(known, series, found.rows));
        int64_t end =
            min64(status == KVK_OK ? found.rows.end + origin : place->lost.end, positions.end);
        if (place->session->checkpoint_owner == 0)
            count_done(work, &group, end - positions.begin);
        positions.begin = end;
    }
}

static kvk_status verify_piece(verifier *work, const char *name, lane_place *place, kvk_range piece)
{
    const index_entry *entry = &place->entry;
    uint64_t references = 0;
    kvk_status status = block_references(work->in, entry->block, &references);
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    for (size_t i = 0; i < group_count(place->lane, entry->group_layers); i++)
        TRY(verify_group(work, name, place, group_of(place->lane, entry->group_layers, i), piece,
                         references > 1 ? work->known : NULL));
    return KVK_OK;
}

static kvk_status verify_range(verifier *work, const char *name, lane_place *place,
                               kvk_range positions)
{
    const session_lane *lane = place->lane;
    while (range_size(positions) > 0) {
        kvk_status status = lane_find_entry(place, positions, lane->layers);
        TRY(note_rows(work, name, place, positions.begin, status));
        kvk_range piece =
            status == KVK_OK ? range_overlap(positions, place->entry.positions) : place->lost;
        if (status == KVK_OK)
            TRY(verify_piece(work, name, place, piece));
        TRY(progress_report(&work->options.progress, work->done, work->total));
        positions.begin = piece.end;
    }
    return KVK_OK;
}

/* Each entry must be apart from the others, counted by its block, and of use, unless it is a
 * checkpoint's that a later trim has passed. */
static kvk_status verify_entries(txn *in, const stored_session *session)
{
    index_entry before = {0};
    entry_walk walk;
    TRY(entries_begin(in, session_owner(session), ALL_LANES, &walk));
    while (walk.entry.block != 0) {
        const index_entry found = walk.entry;
        uint64_t references = 0;
        TRY(block_references(in, found.block, &references));
        kvk_ranges held = {0};
        if (found.lane < session->shape.lane_count)
            held = retention_holds(&session->shape, &session->extent,
                                   &session->shape.lanes[found.lane]);
        bool of_use = ranges_touch(&held, found.positions) &&
                      (entry_is_tail(&found) ? references == 1
                                             : found.positions.end <= held.at[held.count - 1].end);
        if ((!of_use && (session->checkpoint_owner == 0 || entry_is_tail(&found))) ||
            (before.lane == found.lane && before.positions.end > found.positions.begin))
            return FAIL_DAMAGED("the index of its blocks");
        before = found;
        TRY(entries_next(in, &walk));
    }
    return KVK_OK;
}

static kvk_status load_named(txn *in, const char *name, arena *memory, stored_session *found)
{
    TRY(name_find(in, name, &found->id));
    return found->id != 0 ? session_load(in, memory, found) : fail_no_session(name);
}

/* Of a checkpoint, only the lanes that are its own. */
static kvk_status verify_lanes(verifier *work, const char *name, const stored_session *session)
{
    for (size_t i = 0; i < session->shape.lane_count; i++) {
        lane_place place = {.in = work->in, .session = session, .lane = &session->shape.lanes[i]};
        kvk_ranges held = retention_holds(&session->shape, &session->extent, place.lane);
        bool own = session->checkpoint_owner == 0 || lane_forgets(place.lane);
        for (size_t r = 0; own && r < held.count; r++)
            TRY(verify_range(work, name, &place, held.at[r]));
    }
    return KVK_OK;
}

static kvk_status verify_checkpoints(verifier *work, const char *name, stored_session *session,
                                     arena *memory)
{
    kvk_status status = checkpoints_load(work->in, memory, session);
    work->damage.checkpoints = status == KVK_OK ? 0 : UINT64_MAX;
    TRY(verifier_note(work, name, status));
    for (size_t i = 0; i < session->checkpoints.count; i++) {
        uint64_t earlier = work->problems;
        stored_session then = session_at_checkpoint(session, &session->checkpoints.at[i]);
        TRY(verify_lanes(work, name, &then));
        if (work->problems == earlier)
            TRY(verifier_note(work, name, verify_entries(work->in, &then)));
        work->damage.checkpoints |= (uint64_t)(work->problems > earlier) << i;
    }
    return KVK_OK;
}

kvk_status verify_session(verifier *work, const char *name, arena *memory)
{
    stored_session session = {0};
    const kvk_field *fields = NULL;
    kvk_span *spans = NULL;
    uint64_t earlier = work->problems;
    kvk_status status = load_named(work->in, name, memory, &session);
    work->damage = (damage){.unreadable = status != KVK_OK, .sound_end = KVK_MAX_POSITION};
    if (status != KVK_OK)
        return verifier_note(work, name, status);
    TRY(verify_lanes(work, name, &session));
    if (work->problems == earlier) {
        status = verify_entries(work->in, &session);
        work->damage.sound_end = status == KVK_OK ? work->damage.sound_end : 0;
        TRY(verifier_note(work, name, status));
    }
    TRY(verify_checkpoints(work, name, &session, memory));
    if (session.header.revision > work->in->totals.revision && !work->in->env->salvaged)
        TRY(verifier_note(work, name, FAIL_DAMAGED("its revision")));
    status = metadata_load(work->in, &session, memory, &fields);
    work->damage.metadata = status != KVK_OK;
    TRY(verifier_note(work, name, status));
    status = spans_load(work->in, &session, memory, &spans);
    work->damage.spans = status != KVK_OK;
    return verifier_note(work, name, status);
}

static kvk_status measure_session(verifier *work, const char *name, arena *memory)
{
    stored_session session = {0};
    kvk_status status = load_named(work->in, name, memory, &session);
    if (status == KVK_OK)
        work->total += retention_bytes(&session.shape, &session.extent);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

typedef struct pass {
    verifier *work;
    kvk_status (*step)(verifier *work, const char *name, arena *memory);
} pass;

/* A name that does not lead back to its record is left to the bookkeeping. */
static kvk_status visit_listed(txn *in, const char *name, arena *memory, void *context)
{
    const pass *each = context;
    (void)in;
    kvk_status status = each->step(each->work, name, memory);
    return status == KVK_NOT_FOUND ? KVK_OK : status;
}

static kvk_status for_each_session(pass each)
{
    const kvk_verify_options *options = &each.work->options;
    if (!options->sessions)
        return sessions_visit(each.work->in, visit_listed, &each);
    for (size_t i = 0; i < options->session_count; i++) {
        arena memory = {0};
        TRY(session_name_check(options->sessions[i]));
        kvk_status status = each.step(each.work, options->sessions[i], &memory);
        arena_free(&memory);
        TRY(status);
    }
    return KVK_OK;
}

static kvk_status verify_in(txn *in, void *context)
{
    verifier *work = context;
    work->in = in;
    /* LMDB could crash on a damaged tree, so nothing is read through one. */
    if (!work->options.sessions)
        TRY(txn_check_pages(in));
    kvk_status status = for_each_session((pass){work, measure_session});
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    /* What sessions share is checked once, so there is no more to do than the store has. */
    work->total = work->total < in->totals.live_bytes ? work->total : in->totals.live_bytes;
    TRY(verifier_note(work, NULL, for_each_session((pass){work, verify_session})));
    if (work->done < work->total)
        TRY(progress_report(&work->options.progress, work->total, work->total));
    /* Damage to a session would only show again there, with less said about it. */
    if (!work->options.sessions && work->problems == 0)
        TRY(verifier_note(work, NULL, verify_bookkeeping(work)));
    return KVK_OK;
}

kvk_status kvk_verify(kvk_store *store, const kvk_verify_options *options)
{
    REQUIRE(store);
    sound_rows known = {0};
    verifier work = {.options = kvk_verify_options_init(), .known = &known};
    TRY(options_take(&work.options, options, "kvk_verify_options"));
    kvk_status status = txn_read(store, verify_in, &work);
    sound_rows_free(&known);
    TRY(verifier_note(&work, NULL, status));
    if (work.problems > 1)
        return FAIL(KVK_DAMAGED, "%" PRIu64 " problems; the first: %s", work.problems,
                    work.first.text);
    return work.problems == 1 ? FAIL(KVK_DAMAGED, "%s", work.first.text) : KVK_OK;
}
