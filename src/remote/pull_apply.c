/* One update, fed from the downloads, and from the local session where that has the same bytes. */
#include "remote/download_window.h"
#include "remote/manifest/names.h"
#include "remote/prefix/prefix.h"

typedef struct downloads {
    kvr_sync *job;
    kvr_piece **pieces; /* in the order in which the update asks for them */
    size_t count;
    kvr_names listed;
    kvr_download_window window;
} downloads;

typedef struct feed {
    downloads *from;
    size_t view;
    int64_t origin; /* the position of the source's first token */
    kvk_source source;
} feed;

static kvk_range part_of(const kvr_piece *piece, kvk_range range)
{
    return (kvk_range){max64(piece->range.begin, range.begin), min64(piece->range.end, range.end)};
}

static kvk_status want(downloads *list, kvr_stream *stream, kvk_range range)
{
    for (size_t i = kvr_piece_after(stream, range.begin); i < stream->piece_count; i++) {
        kvr_piece *piece = &stream->pieces[i];
        kvk_range part = part_of(piece, range);
        if (range_size(part) <= 0)
            break;
        if (piece->download || (piece->likeness == KVR_SAME && kvr_holds_all(stream->local, part)))
            continue;
        TRY(kvr_names_add(&list->listed, &piece->hash, list->count + 1, &piece->download));
        if (piece->download == 0) {
            list->pieces[list->count++] = piece;
            piece->download = list->count;
            list->job->call.traffic->total += size_of(piece);
        } else if (size_of(list->pieces[piece->download - 1]) != size_of(piece)) {
            return FAIL(KVK_DAMAGED, "the remote's manifest gives one object two sizes");
        }
    }
    return KVK_OK;
}

static kvk_status want_view(downloads *list, size_t view, int64_t from, bool with_state)
{
    kvr_manifest *theirs = &list->job->remote.manifest;
    for (size_t i = KVR_IDS; i < theirs->first_state; i++) {
        kvk_ranges held = kvr_view_holds(theirs, &theirs->streams[i], view);
        for (size_t j = 0; j < held.count; j++)
            TRY(want(list, &theirs->streams[i],
                     (kvk_range){max64(held.at[j].begin, from), held.at[j].end}));
    }
    kvr_stream *state = &theirs->streams[theirs->first_state + view];
    return with_state ? want(list, state, (kvk_range){0, INT64_MAX}) : KVK_OK;
}

static kvk_status list_downloads(downloads *list, const kvr_pull_plan *plan)
{
    kvr_manifest *theirs = &list->job->remote.manifest;
    size_t room = 0;
    TRY(kvr_all_pieces(theirs, &list->pieces, &room));
    TRY(want_view(list, 0, plan->from, plan->takes[0]));
    for (size_t view = 1; view <= theirs->head.checkpoint_count; view++)
        if (plan->takes[view])
            TRY(want_view(list, view, 0, true));
    return KVK_OK;
}

static kvk_status read_piece(downloads *list, const kvr_piece *piece, const kvr_column *column,
                             kvk_range part, uint8_t *out)
{
    const kvr_stream *stream = piece->stream;
    if (piece->download == 0 && piece->likeness == KVR_SAME)
        return kvr_local_column(&list->job->local,
                                &stream->local->columns[column - stream->columns], part, out);
    if (piece->download == 0)
        return FAIL(KVK_DAMAGED, "the remote's manifest does not fit the session it describes");
    return kvr_window_read(&list->window, piece->download - 1, offset_in(piece, column, part.begin),
                           out, (size_t)range_size(part) * column->bytes);
}

static kvk_status read_column(downloads *list, const kvr_column *column, kvk_range range,
                              uint8_t *out)
{
    const kvr_stream *stream = column->stream;
    for (size_t i = kvr_piece_after(stream, range.begin); range_size(range) > 0; i++) {
        if (i == stream->piece_count || stream->pieces[i].range.begin > range.begin)
            return FAIL(KVK_DAMAGED, "the remote's objects do not cover the session");
        kvk_range part = part_of(&stream->pieces[i], range);
        TRY(read_piece(list, &stream->pieces[i], column, part, out));
        out += (size_t)range_size(part) * column->bytes;
        range.begin = part.end;
    }
    return KVK_OK;
}

static kvk_status fetch(void *context, kvk_part part, size_t index, kvk_range range, void *out)
{
    const feed *source = context;
    const kvr_manifest *theirs = &source->from->job->remote.manifest;
    size_t stream = part == KVK_PART_STATE ? theirs->first_state + source->view
                    : part == KVK_PART_IDS ? KVR_IDS
                                           : KVR_COORDS;
    const kvr_column *column =
        part == KVK_PART_ROWS ? theirs->tensors[index] : theirs->streams[stream].columns;
    int64_t shift = part == KVK_PART_STATE ? theirs->state_offsets[index] : source->origin;
    return read_column(source->from, column, (kvk_range){range.begin + shift, range.end + shift},
                       out);
}

static bool report(void *call, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    return kvr_report(call) == KVK_OK;
}

static kvk_update describe(kvr_sync *job, const kvr_pull_plan *plan)
{
    const kvk_session *wanted = &job->remote.manifest.head;
    kvk_update update = kvk_update_init(job->session);
    update.flags = (plan->from == 0 ? KVK_REPLACE : 0U) | (wanted->pinned ? KVK_PIN : KVK_UNPIN);
    update.layout = &wanted->layout;
    update.model = &wanted->model;
    update.scope = wanted->scope;
    if (plan->from > 0 && plan->from < job->local.session->position)
        update.rewind_to = plan->from;
    update.tokens = wanted->position - plan->from;
    update.spans = plan->spans;
    update.span_count = plan->span_count;
    update.sinks = wanted->sinks;
    update.state_position = plan->takes[0] ? wanted->state_position : KVK_UNSET;
    update.metadata = plan->metadata;
    update.metadata_count = plan->metadata_count;
    update.inexact_from = wanted->inexact_from;
    update.history = &wanted->history;
    update.max_checkpoints =
        plan->surplus_count > 1 ? KVK_MAX_CHECKPOINTS : (int64_t)wanted->max_checkpoints;
    update.drop_checkpoint = plan->surplus_count > 0 ? plan->surplus[0] : KVK_UNSET;
    update.progress = (kvk_progress){report, &job->call};
    update.drops = job->options.drops;
    return update;
}

static kvk_status append(downloads *list, const kvr_pull_plan *plan, int64_t expect_revision,
                         kvk_change *change)
{
    const kvr_manifest *theirs = &list->job->remote.manifest;
    feed feeds[1 + KVK_MAX_CHECKPOINTS];
    kvk_checkpoint checkpoints[KVK_MAX_CHECKPOINTS];
    kvk_update update = describe(list->job, plan);
    for (size_t view = 0; view <= theirs->head.checkpoint_count; view++) {
        kvk_source source = {fetch, &feeds[view], theirs->head.has_ids, plan->takes[view]};
        feeds[view] = (feed){list, view, view == 0 ? plan->from : 0, source};
        if (view > 0 && plan->takes[view]) {
            checkpoints[update.checkpoint_count] = theirs->checkpoints[view - 1];
            checkpoints[update.checkpoint_count++].source = &feeds[view].source;
        }
    }
    update.source = &feeds[0].source;
    update.checkpoints = checkpoints;
    update.expect_revision = expect_revision;
    kvk_status status = kvk_append(list->job->store, &update, change);
    if (status == KVK_INVALID || status == KVK_NOT_HELD)
        return FAIL(KVK_DAMAGED, "the remote's manifest describes no sound session: %s",
                    kvk_error());
    return status;
}

/* An update drops only one checkpoint. Should this fail, the others merely take room. */
static void drop_surplus(const kvr_sync *job, const kvr_pull_plan *plan, kvk_change *change)
{
    for (size_t i = 1; i < plan->surplus_count; i++) {
        kvk_update update = kvk_update_init(job->session);
        update.expect_revision = change->revision;
        update.drop_checkpoint = plan->surplus[i];
        if (i + 1 == plan->surplus_count)
            update.max_checkpoints = (int64_t)job->remote.manifest.head.max_checkpoints;
        kvk_change dropped;
        if (kvk_append(job->store, &update, &dropped) == KVK_OK)
            change->revision = dropped.revision;
    }
}

kvk_status kvr_apply_pull(kvr_sync *job, const kvr_pull_plan *plan, int64_t expect_revision,
                          kvk_change *change)
{
    downloads list = {.job = job, .listed = KVR_NO_NAMES};
    kvk_status status = list_downloads(&list, plan);
    kvr_names_free(&list.listed);
    TRY(status);
    status = kvr_window_start(&list.window, &job->call, job->spool, list.pieces, list.count);
    if (status == KVK_OK)
        status = append(&list, plan, expect_revision, change);
    kvr_window_end(&list.window);
    if (status == KVK_OK)
        drop_surplus(job, plan, change);
    return status;
}

static kvk_status want_prefix(downloads *list, kvk_range tokens, size_t view)
{
    kvr_manifest *theirs = &list->job->remote.manifest;
    const kvk_ranges front = {1, {{0, tokens.end}}};
    size_t room = 0;
    TRY(kvr_all_pieces(theirs, &list->pieces, &room));
    for (size_t i = KVR_COORDS; i < theirs->first_state; i++) {
        const kvk_layer *layer = theirs->streams[i].columns->layer;
        kvk_ranges held = layer ? kvk_layer_holds(layer, &front, tokens.end) : front;
        for (size_t j = 0; j < held.count; j++)
            TRY(want(list, &theirs->streams[i], range_overlap(held.at[j], tokens)));
    }
    return want(list, &theirs->streams[theirs->first_state + view], (kvk_range){0, INT64_MAX});
}

kvk_status kvr_apply_prefix(kvr_sync *job, const kvk_prompt *prompt, kvk_base *base,
                            kvk_change *change)
{
    downloads list = {.job = job, .listed = KVR_NO_NAMES};
    feed from = {&list,
                 kvr_view_at(&job->remote.manifest, prompt->count),
                 base->position,
                 {fetch, &from, .has_state = kvf_state_count(prompt->layout) > 0}};
    kvk_update update = kvk_update_init(NULL);
    update.flags = kvr_goes_back(prompt->layout) ? 0U : KVK_CHECKPOINT;
    update.tokens = prompt->count - base->position;
    update.source = &from.source;
    update.progress = (kvk_progress){report, &job->call};
    update.drops = job->options.drops;
    kvk_status status = want_prefix(&list, (kvk_range){base->position, prompt->count}, from.view);
    kvr_names_free(&list.listed);
    TRY(status);
    status = kvr_window_start(&list.window, &job->call, job->spool, list.pieces, list.count);
    if (status == KVK_OK)
        status = kvk_save(job->store, prompt, base, &update, change);
    kvr_window_end(&list.window);
    return status;
}
