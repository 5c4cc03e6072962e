#include "kvkeep/show/show.h"
#include "common/output.h"
#include "common/store.h"

kvk_ranges show_held(const kvk_session *session, const kvk_layer *layer)
{
    if (layer->tensor_count == 0)
        return (kvk_ranges){0};
    return kvk_layer_holds(layer, &session->history.kept, session->position);
}

kvk_status show_describe(kvk_snapshot *snapshot, const char *name, description *about)
{
    *about = (description){0};
    TRY(store_find(snapshot, name, &about->session));
    TRY(kvk_read_spans(about->session, &about->spans, &about->span_count));
    TRY(kvk_read_metadata(about->session, &about->metadata, &about->metadata_count));
    TRY(kvk_read_checkpoints(about->session, &about->checkpoints.at, &about->checkpoints.count));
    return kvk_shared_bytes(about->session, &about->shared_bytes);
}

static kvk_status show_session(const invocation *call, kvk_snapshot *snapshot)
{
    description about;
    TRY(show_describe(snapshot, call->operands[1], &about));
    if (call->json)
        output_json(show_json(&about));
    else
        show_text(&about);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_read(call, call->operands[1] ? show_session : show_store);
}

const command show_command = {
    .name = "show",
    .operands = {"STORE", "[SESSION]"},
    .summary = "Describe a store or a session",
    .details = "For a store, its sizes, its budget and margin, how much of the prompts it has\n"
               "saved from being computed again, why resumes missed, what it has evicted, and\n"
               "the other processes that have it open. For a session, its model, its layers and\n"
               "the positions that each holds, its checkpoints, its spans and its metadata.",
    .example = "kvkeep show cache chat",
    .access = KVK_INSPECT,
    .run = run,
};
