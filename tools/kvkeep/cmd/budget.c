#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"

static struct {
    bool given;
    int64_t bytes; /* 0 for none */
} wanted;

static void print_text(const kvk_usage *usage)
{
    output_format("budget %s, live data %s\n", human_budget(usage->budget).text,
                  human_size(usage->live_bytes).text);
    if (usage->budget && usage->live_bytes > usage->budget)
        output_text("the next change that adds data drops sessions, and so does kvkeep gc\n");
}

static kvk_status show(const invocation *call, kvk_snapshot *snapshot)
{
    const kvk_usage *usage = NULL;
    TRY(kvk_store_usage(snapshot, &usage));
    if (call->json)
        output_json(json_pack("{so sI}", "budget",
                              usage->budget ? json_integer((json_int_t)usage->budget) : json_null(),
                              "live_bytes", (json_int_t)usage->live_bytes));
    else
        print_text(usage);
    return KVK_OK;
}

static kvk_status set(const invocation *call, kvk_store *store)
{
    TRY(kvk_set_budget(store, (uint64_t)wanted.bytes));
    return store_read_back(call, store, show);
}

static kvk_status check(const invocation *call)
{
    const char *size = call->operands[1];
    wanted.given = size != NULL;
    if (!size || strcmp(size, "none") == 0)
        return KVK_OK;
    TRY(parse_size(size, &wanted.bytes));
    if (wanted.bytes == 0)
        return kvk_fail(KVK_INVALID, "a budget must be above 0; \"none\" lifts it");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    invocation opening = *call;
    if (wanted.bytes == 0)
        opening.open.access = wanted.given ? KVK_WRITE : KVK_INSPECT;
    return wanted.given ? store_use(&opening, set) : store_read(&opening, show);
}

const command budget_command = {
    .name = "budget",
    .operands = {"STORE", "[SIZE|none]"},
    .summary = "Show or set the limit on a store's live data",
    .details = "A change that would pass the limit first deletes the least recently used\n"
               "sessions that are not pinned, and names each on standard error. Setting the\n"
               "limit deletes nothing, and creates the store if need be. SIZE takes K, M, G and\n"
               "T, as powers of 1024.",
    .example = "kvkeep budget cache 20G",
    .access = KVK_CREATE,
    .changes_if = &wanted.given,
    .check = check,
    .run = run,
};
