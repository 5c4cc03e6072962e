#include "human.h"
#include "output.h"
#include "show.h"
#include "store.h"
#include "table.h"

#include <inttypes.h>

kvk_ranges show_held(const kvk_session *session, const kvk_layer *layer)
{
    if (layer->tensor_count == 0)
        return (kvk_ranges){0};
    return kvk_layer_holds(layer, &session->history.kept, session->position);
}

static kvk_status show_store(const invocation *call, kvk_snapshot *snapshot)
{
    const kvk_usage *usage = NULL;
    TRY(kvk_store_usage(snapshot, &usage));
    if (call->json) {
        output_json(json_pack("{sI sI sI sI}", "sessions", (json_int_t)usage->sessions,
                              "live_bytes", (json_int_t)usage->live_bytes, "file_bytes",
                              (json_int_t)usage->file_bytes, "format_version",
                              (json_int_t)usage->format_version));
        return KVK_OK;
    }
    table facts = {.columns = "ll"};
    table_row(&facts, (const char *[]){"store", call->operands[0]});
    table_cell(&facts, "sessions");
    table_cell(&facts, "%" PRIu64, usage->sessions);
    table_row(&facts, (const char *[]){"live data", human_size(usage->live_bytes).text});
    table_row(&facts, (const char *[]){"file size", human_size(usage->file_bytes).text});
    table_cell(&facts, "format");
    table_cell(&facts, "%" PRIu32, usage->format_version);
    table_print(&facts);
    return KVK_OK;
}

static kvk_status show_session(const invocation *call, kvk_snapshot *snapshot)
{
    description about = {0};
    TRY(store_find(snapshot, call->operands[1], &about.session));
    TRY(kvk_read_spans(about.session, &about.spans, &about.span_count));
    TRY(kvk_read_metadata(about.session, &about.metadata, &about.metadata_count));
    if (call->json)
        show_json(&about);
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
    .details = "For a store, its sizes. For a session, its model, its layers and the positions\n"
               "that each holds, its spans and its metadata.",
    .example = "kvkeep show cache chat",
    .access = KVK_INSPECT,
    .run = run,
};
