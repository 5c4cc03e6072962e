#include "human.h"
#include "output.h"
#include "store.h"
#include "table.h"
#include "text.h"

#include <inttypes.h>

/* In both forms, `session` is NULL if it is damaged, and kvk_error() says how. */

static json_t *entry(const char *name, const kvk_session *session, uint64_t shared)
{
    if (!session)
        return json_pack("{so sn sn sn sn sn sn sn sn sn so}", "name", text_json(name), "seq_len",
                         "position", "bytes", "model", "shared_bytes", "pinned", "used_ms", "scope",
                         "checkpoint_count", "error", text_json(kvk_error()));
    return json_pack("{so sI sI sI so sI sb sI so sI}", "name", text_json(name), "seq_len",
                     (json_int_t)session->seq_len, "position", (json_int_t)session->position,
                     "bytes", (json_int_t)session->bytes, "model", text_json(session->model.name),
                     "shared_bytes", (json_int_t)shared, "pinned", session->pinned, "used_ms",
                     (json_int_t)session->used_ms, "scope", text_json(session->scope),
                     "checkpoint_count", (json_int_t)session->checkpoint_count);
}

static phrase notes_on(const kvk_session *session)
{
    phrase words = {""};
    if (session->pinned)
        phrase_add(&words, "pinned");
    if (session->checkpoint_count)
        phrase_add(&words, "%s%s", *words.text ? ", " : "",
                   human_count((int64_t)session->checkpoint_count, "checkpoint").text);
    if (*session->scope)
        phrase_add(&words, "%sscope %s", *words.text ? ", " : "", session->scope);
    return words;
}

static void add_row(table *grid, const char *name, const kvk_session *session, uint64_t shared)
{
    if (grid->count == 0)
        table_row(grid, (const char *[]){"NAME", "TOKENS", "POSITION", "OWN", "SHARED", "USED",
                                         "MODEL", "NOTES"});
    if (!session) {
        table_row(grid, (const char *[]){name, "?", "?", "?", "?", "?", "?", "damaged"});
        return;
    }
    table_cell(grid, "%s", name);
    table_cell(grid, "%" PRId64, session->seq_len);
    table_cell(grid, "%" PRId64, session->position);
    table_cell(grid, "%s", human_size(session->bytes - shared).text);
    table_cell(grid, "%s", shared ? human_size(shared).text : "-");
    table_cell(grid, "%s", human_age(session->used_ms).text);
    table_cell(grid, "%s", *session->model.name ? session->model.name : "-");
    table_cell(grid, "%s", notes_on(session).text);
}

typedef struct listing {
    json_t *entries; /* NULL for the table */
    table grid;
    int64_t damaged;
} listing;

static kvk_status gather(kvk_snapshot *snapshot, listing *found)
{
    const char *const *names = NULL;
    size_t count = 0;
    TRY(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = NULL;
        kvk_status status = kvk_find(snapshot, names[i], &session);
        uint64_t shared = 0;
        if (status == KVK_OK)
            status = kvk_shared_bytes(session, &shared);
        if (status == KVK_DAMAGED) {
            session = NULL;
            found->damaged++;
        } else if (status != KVK_OK) {
            return status;
        }
        if (found->entries)
            json_array_append_new(found->entries, entry(names[i], session, shared));
        else
            add_row(&found->grid, names[i], session, shared);
    }
    return KVK_OK;
}

static kvk_status list(const invocation *call, kvk_snapshot *snapshot)
{
    listing found = {.entries = call->json ? json_array() : NULL, .grid = {.columns = "lrrrrlll"}};
    kvk_status status = gather(snapshot, &found);
    if (call->json)
        output_json(found.entries);
    else
        table_print(&found.grid);
    if (status != KVK_OK)
        output_discard();
    else if (found.damaged)
        return kvk_fail(KVK_DAMAGED, "found %s; kvkeep verify has the details",
                        human_count(found.damaged, "damaged session").text);
    return status;
}

static kvk_status run(const invocation *call)
{
    return store_read(call, list);
}

const command ls_command = {
    .name = "ls",
    .operands = {"STORE"},
    .summary = "List the sessions",
    .details = "TOKENS is how many the longest layer holds. POSITION is that of the next token.\n"
               "SHARED is in blocks that other sessions use too, and OWN is the rest. USED is\n"
               "when it was last changed or resumed.",
    .example = "kvkeep ls cache",
    .access = KVK_INSPECT,
    .run = run,
};
