#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/table.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/limit.h"

#define NOT_TOLD UINT64_MAX

static struct {
    limit max;
    int64_t older_than_ms;
    bool dry_run;
} flags = {.max.bytes = KVK_UNSET, .older_than_ms = KVK_UNSET};

typedef struct harvest {
    json_t *entries; /* NULL for the table */
    table grid;
    int64_t count;
    uint64_t freed, left;
    kvk_usage before, after;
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
    output_json(json_pack("{sO sI sI sI sI sb}", "dropped", gone->entries, "freed_bytes",
                          (json_int_t)gone->freed, "live_bytes", (json_int_t)gone->left,
                          "disk_bytes_before", (json_int_t)gone->before.disk_bytes, "disk_bytes",
                          (json_int_t)gone->after.disk_bytes, "dry_run", flags.dry_run));
}

static void print_text(harvest *gone, bool finished)
{
    uint64_t before = gone->before.disk_bytes, after = gone->after.disk_bytes;
    table_print(&gone->grid);
    output_format("%s %s and %s %s, leaving %s%s\n", flags.dry_run ? "would drop" : "dropped",
                  human_count(gone->count, "session").text, flags.dry_run ? "free" : "freed",
                  human_size(gone->freed).text, human_size(gone->left).text,
                  flags.dry_run ? " (dry run: nothing changed)" : "");
    if (finished && flags.max.bytes != KVK_UNSET && gone->left > (uint64_t)flags.max.bytes)
        output_text("that is above --max-size, but the rest is pinned, damaged or being written\n");
    if (!flags.dry_run)
        output_format("gave %s back to the disk, where the store now takes %s\n",
                      human_size(before > after ? before - after : 0).text, human_size(after).text);
}

/* The snapshot ends here, since it would keep gc from erasing. */
static kvk_status measure(kvk_store *store, kvk_usage *sizes)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_usage *usage = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_store_usage(snapshot, &usage);
    if (status == KVK_OK)
        *sizes = (kvk_usage){.live_bytes = usage->live_bytes, .disk_bytes = usage->disk_bytes};
    kvk_snapshot_end(snapshot);
    return status;
}

/* A gc is many changes, so one that fails may have results too. */
static kvk_status report(const invocation *call, kvk_store *store, harvest *gone, kvk_status status)
{
    if (status != KVK_OK && gone->count == 0 && gone->left == NOT_TOLD)
        return status;
    gone->after = gone->before;
    kvk_status measured = measure(store, &gone->after);
    if (gone->left == NOT_TOLD || (measured == KVK_OK && !flags.dry_run))
        gone->left = gone->after.live_bytes;
    /* Sessions that were only shortened are not listed. */
    if (gone->before.live_bytes > gone->left + gone->freed)
        gone->freed = gone->before.live_bytes - gone->left;
    if (call->json)
        print_json(gone);
    else
        print_text(gone, status == KVK_OK);
    return measured == KVK_OK ? status : measured;
}

static kvk_status collect(const invocation *call, kvk_store *store)
{
    harvest gone = {.grid = {.columns = "lr"}, .left = NOT_TOLD};
    TRY(limit_check(&flags.max, store));
    TRY(measure(store, &gone.before));
    gone.entries = call->json ? json_array() : NULL;
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = flags.max.bytes;
    options.older_than_ms = flags.older_than_ms;
    options.dry_run = flags.dry_run;
    options.drops = (kvk_drops){note, &gone};
    kvk_status status = report(call, store, &gone, kvk_gc(store, &options, &gone.left));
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
    .summary = "Erase deleted data, and evict sessions to a size or an age",
    .details = "Erases what was deleted and gives its space back to the disk, while others use\n"
               "the store. If a snapshot still holds such data, it names the holder and exits\n"
               "with 1. Above --max-size, or else the budget, it first evicts what is least\n"
               "likely to be asked for again: sessions, which it lists, or the last tokens of\n"
               "unnamed ones. Pinned sessions stay.",
    .example = "kvkeep gc cache --max-size 10G --older-than 30d --dry-run",
    .access = KVK_WRITE,
    .flags =
        {
            {"max-size", "SIZE", limit_parse, &flags.max,
             "evict until the live data fits, such as 10G"},
            {"older-than", "AGE", parse_age, &flags.older_than_ms,
             "delete all unused for this long, such as 30d"},
            {"dry-run", NULL, parse_switch, &flags.dry_run,
             "list what would be deleted and change nothing"},
        },
    .run = run,
};
