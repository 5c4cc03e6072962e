/* Lists the chats in a store. */
#include "actions.h"

#include "common/command.h"
#include "common/human.h"
#include "common/output.h"
#include "common/table.h"
#include "common/text.h"
#include "screen.h"

static void add_row(const chat *talk, const kvk_session *session, size_t turns, table *grid)
{
    if (grid->count == 0)
        table_row(grid, (const char *[]){"", "SESSION", "TURNS", "SIZE", "CHANGED", "MODEL"});
    table_cell(grid, "%s", strcmp(session->name, talk->name) == 0 ? "*" : "");
    table_cell(grid, "%s", session->name);
    table_cell(grid, "%zu", turns);
    table_cell(grid, "%s", human_size(session->bytes).text);
    table_cell(grid, "%s", human_age(session->changed_ms).text);
    table_cell(grid, "%s", session->model.name);
}

static json_t *session_json(const kvk_session *session, size_t turns)
{
    return json_pack("{so sI sI sI so}", "session", text_json(session->name), "turns",
                     (json_int_t)turns, "bytes", (json_int_t)session->bytes, "changed_ms",
                     (json_int_t)session->changed_ms, "model", text_json(session->model.name));
}

static kvk_status list(const chat *talk, kvk_snapshot *snapshot, manner as)
{
    const char *const *names = NULL;
    size_t count = 0;
    TRY(kvk_list(snapshot, &names, &count));
    table grid = {.columns = "llrrll"};
    json_t *all = json_array();
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = NULL;
        transcript said;
        transcript_init(&said);
        kvk_status status = kvk_find(snapshot, names[i], &session);
        if (status == KVK_OK)
            status = transcript_read(&said, session);
        size_t turns = (transcript_count(&said) + 1) / 2;
        transcript_free(&said);
        if (status == KVK_OK && as == AS_JSON)
            json_array_append_new(all, session_json(session, turns));
        else if (status == KVK_OK)
            add_row(talk, session, turns, &grid);
        else if (status != KVK_CONFLICT)
            screen_failure();
    }
    if (as == AS_JSON)
        output_json(json_incref(all));
    else if (grid.count > 0)
        table_print(&grid);
    else
        screen_note("There are no chats in %s yet.", kvk_store_path(talk->store));
    json_decref(all);
    return KVK_OK;
}

kvk_status action_sessions(chat *talk, const char *argument, manner as)
{
    (void)argument;
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(talk->store, NULL, &snapshot));
    kvk_status status = list(talk, snapshot, as);
    kvk_snapshot_end(snapshot);
    return status == KVK_OK ? output_flush() : status;
}
