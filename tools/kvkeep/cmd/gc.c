#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/table.h"
#include "common/text.h"
#include "common/values.h"

static struct {
    int64_t max_bytes, older_than_ms;
    bool dry_run;
} flags = {.max_bytes = KVK_UNSET, .older_than_ms = KVK_UNSET};

typedef struct harvest {
    json_t *entries; /* NULL for the table */
    table grid;
    int64_t count;
    uint64_t freed, left;
} harvest;

static void note(void *context, const char *session, uint64_t bytes)
{
    harvest *gone = context;
    gone->count++;
    gone->freed += bytes;
    if (gone->entries)
        json_array_append_new(gone->entries, json_pack("{so sI}", "name", text_json(session),
                                                       "bytes", (json_int_t)bytes));
    else
        table_row(&gone->grid, (const char *[]){session, human_size(bytes).text});
}

static void print_json(const harvest *gone)
{
    output_json(json_pack("{sO sI sI sb}", "dropped", gone->entries, "freed_bytes",
                          (json_int_t)gone->freed, "live_bytes", (json_int_t)gone->left, "dry_run",
                          flags.dry_run));
}

static void print_text(harvest *gone)
{
    table_print(&gone->grid);
    output_format("%s %s and %s %s, leaving %s%s\n", flags.dry_run ? "would drop" : "dropped",
                  human_count(gone->count, "session").text, flags.dry_run ? "free" : "freed",
                  human_size(gone->freed).text, human_size(gone->left).text,
                  flags.dry_run ? " (dry run: nothing changed)" : "");
    if (flags.max_bytes != KVK_UNSET && gone->left > (uint64_t)flags.max_bytes)
        output_text("that is above --max-size, but the rest is pinned, damaged or being written\n");
}

static kvk_status collect(const invocation *call, kvk_store *store)
{
    harvest gone = {.entries = call->json ? json_array() : NULL, .grid = {.columns = "lr"}};
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = flags.max_bytes;
    options.older_than_ms = flags.older_than_ms;
    options.dry_run = flags.dry_run;
    options.drops = (kvk_drops){note, &gone};
    kvk_status status = kvk_gc(store, &options, &gone.left);
    if (status == KVK_OK && call->json)
        print_json(&gone);
    else if (status == KVK_OK)
        print_text(&gone);
    json_decref(gone.entries);
    return status;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, collect);
}

const command gc_command = {
    .name = "gc",
    .operands = {"STORE"},
    .summary = "Delete the least recently used sessions",
    .details = "Lists each session that it deletes, with the bytes that this frees. Pinned\n"
               "sessions stay. Without --max-size, the limit is the store's budget, if it has\n"
               "one. The file does not shrink until kvkeep compact.",
    .example = "kvkeep gc cache --max-size 10G --older-than 30d --dry-run",
    .access = KVK_WRITE,
    .flags =
        {
            {"max-size", "SIZE", parse_size, &flags.max_bytes,
             "delete until the live data fits, such as 10G"},
            {"older-than", "AGE", parse_age, &flags.older_than_ms,
             "delete all unused for this long, such as 30d"},
            {"dry-run", NULL, parse_switch, &flags.dry_run,
             "list what would be deleted and change nothing"},
        },
    .run = run,
};
