#include "session/write/copy.h"

#include "session/write/append.h"
#include "storage/index/lookup.h"

typedef struct original {
    const kvk_session *session;
    tensor_place *tensors; /* in layout order */
    row_reader rows;
} original;

kvk_status copy_read_rows(void *context, const kvk_session *from, tensor_place place,
                          kvk_range range, void *out)
{
    (void)context;
    kvk_output outputs[KVK_MAX_TENSORS] = {{0}};
    outputs[place.index].data = out;
    return kvk_read_layer(from, place.layer->number, &range, outputs, place.layer->tensor_count);
}

static kvk_status fetch(void *context, kvk_part wanted, size_t index, kvk_range range, void *out)
{
    const original *from = context;
    if (wanted == KVK_PART_IDS)
        return kvk_read_ids(from->session, &range, out);
    if (wanted == KVK_PART_COORDS)
        return kvk_read_coords(from->session, &range, out);
    if (wanted == KVK_PART_STATE)
        return kvk_read_state(from->session, index, &range, out);
    return from->rows.read(from->rows.context, from->session, from->tensors[index], range, out);
}

static kvk_status describe_checkpoints(const original *from, arena *memory, kvk_update *update)
{
    const kvk_checkpoint *listed = NULL;
    kvk_checkpoint *copies = NULL;
    kvk_source *sources = NULL;
    original *earlier = NULL;
    TRY(kvk_read_checkpoints(from->session, &listed, &update->checkpoint_count));
    ALLOC(memory, copies, update->checkpoint_count);
    ALLOC(memory, sources, update->checkpoint_count);
    ALLOC(memory, earlier, update->checkpoint_count);
    for (size_t i = 0; i < update->checkpoint_count; i++) {
        earlier[i] = *from;
        TRY(kvk_find_at(from->session, listed[i].position, &earlier[i].session));
        sources[i] = (kvk_source){.fetch = fetch, .context = &earlier[i]};
        copies[i] = (kvk_checkpoint){listed[i].position, listed[i].label, &sources[i]};
    }
    update->checkpoints = copies;
    update->max_checkpoints = (int64_t)from->session->max_checkpoints;
    return KVK_OK;
}

static kvk_status start_copy(txn *in, void *context, update_plan *plan)
{
    const found_session *from = context;
    TRY(start_named(in, NULL, plan));
    plan->original = in->env == from->snapshot->txn.env ? from->stored.id : 0;
    return KVK_OK;
}

static kvk_status append_whole(original from, kvk_store *to, kvk_update whole, arena *memory)
{
    const kvk_session *session = from.session;
    ALLOC(memory, from.tensors, session->tensor_count);
    tensor_place *next = from.tensors;
    for (size_t i = 0; i < session->layout.layer_count; i++)
        for (size_t t = 0; t < session->layout.layers[i].tensor_count; t++)
            *next++ = (tensor_place){&session->layout.layers[i], t};
    kvk_source source = {fetch, &from, session->has_ids, session->state_position > 0};
    whole.flags |= KVK_EXPECT_NEW;
    whole.scope = session->scope;
    whole.model = &session->model;
    whole.source = &source;
    whole.history = &session->history;
    whole.tokens = session->position;
    whole.sinks = session->sinks;
    whole.state_position = source.has_state ? session->state_position : KVK_UNSET;
    TRY(describe_checkpoints(&from, memory, &whole));
    TRY(kvk_read_spans(session, &whole.spans, &whole.span_count));
    TRY(kvk_read_metadata(session, &whole.metadata, &whole.metadata_count));
    TRY(session_name_check(whole.session));
    TRY(update_check(&whole));
    return append_run(to, &whole, 1, (operation){start_copy, (void *)session, NULL}, NULL, NULL);
}

kvk_status copy_session(const found_session *found, kvk_store *to, const kvk_update *update,
                        row_reader rows)
{
    /* The copy gets new checksums, which must not vouch for damage. */
    kvk_read_options given = found->snapshot->options;
    found->snapshot->options = kvk_read_options_init();
    arena memory = {0};
    kvk_status status = append_whole((original){&found->public, NULL, rows}, to, *update, &memory);
    arena_free(&memory);
    found->snapshot->options = given;
    return status;
}

kvk_status kvk_copy(const kvk_session *session, kvk_store *to, const char *name,
                    const kvk_progress *progress)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(to);
    kvk_update update = kvk_update_init(name);
    update.flags = session->pinned ? KVK_PIN : 0U;
    update.layout = &session->layout;
    update.inexact_from = session->inexact_from;
    if (progress)
        update.progress = *progress;
    return copy_session(found, to, &update, (row_reader){copy_read_rows, NULL});
}
