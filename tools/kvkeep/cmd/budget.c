#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/limit.h"

static struct {
    bool has_budget, has_margin, changes;
    limit budget; /* 0 for none */
    int64_t margin;
} wanted;

static kvk_status parse_margin(const char *text, void *target)
{
    wanted.has_margin = true;
    *(int64_t *)target = KVK_UNSET;
    if (strcmp(text, "default") == 0 || parse_size(text, target) == KVK_OK)
        return KVK_OK;
    return kvk_fail(KVK_INVALID, "%s; or give 0 for no margin, or \"default\"", kvk_error());
}

static void print_text(const kvk_usage *usage)
{
    output_format("budget %s, live data %s\n", human_budget(usage->budget).text,
                  human_size(usage->live_bytes).text);
    if (wanted.has_margin || !wanted.has_budget)
        output_format("margin %s, which the store leaves free on its disk\n",
                      human_size(usage->margin).text);
    if (usage->budget && usage->live_bytes > usage->budget)
        output_text("the next change that adds data drops sessions, and so does kvkeep gc\n");
}

static kvk_status show(const invocation *call, kvk_snapshot *snapshot)
{
    const kvk_usage *usage = NULL;
    TRY(kvk_store_usage(snapshot, &usage));
    if (call->json)
        output_json(json_pack("{so sI sI}", "budget",
                              usage->budget ? json_integer((json_int_t)usage->budget) : json_null(),
                              "live_bytes", (json_int_t)usage->live_bytes, "margin",
                              (json_int_t)usage->margin));
    else
        print_text(usage);
    return KVK_OK;
}

static kvk_status set(const invocation *call, kvk_store *store)
{
    TRY(limit_check(&wanted.budget, store));
    if (wanted.has_budget)
        TRY(kvk_set_budget(store, (uint64_t)wanted.budget.bytes));
    kvk_status status = wanted.has_margin ? kvk_set_margin(store, wanted.margin) : KVK_OK;
    if (status != KVK_OK && wanted.has_budget)
        return kvk_fail(status, "%s; the budget was set, but not the margin", kvk_error());
    TRY(status);
    return store_read_back(call, store, show);
}

static kvk_status check(const invocation *call)
{
    const char *size = call->operands[1];
    wanted.has_budget = size != NULL;
    wanted.changes = wanted.has_budget || wanted.has_margin;
    return size ? limit_parse_budget(size, &wanted.budget) : KVK_OK;
}

static kvk_status run(const invocation *call)
{
    invocation opening = *call;
    if (wanted.budget.bytes == 0 && (!wanted.has_margin || wanted.margin == KVK_UNSET))
        opening.open.access = wanted.changes ? KVK_WRITE : KVK_INSPECT;
    return wanted.changes ? store_use(&opening, set) : store_read(&opening, show);
}

const command budget_command = {
    .name = "budget",
    .operands = {"STORE", "[SIZE|none]"},
    .summary = "Show or set how much of its disk a store may take",
    .details = "A change that would pass the budget first evicts what is least likely to be\n"
               "asked for again: sessions that are not pinned, or the last tokens of unnamed\n"
               "ones. The margin is how much of the disk the store leaves free, by default 5%\n"
               "and at most 1 GiB. Only unnamed sessions are evicted for it. Setting either\n"
               "deletes nothing, and creates the store if need be. SIZE takes K, M, G and T, as\n"
               "powers of 1024.",
    .example = "kvkeep budget cache 20G --margin 5G",
    .access = KVK_CREATE,
    .changes_if = &wanted.changes,
    .flags = {{"margin", "SIZE|default", parse_margin, &wanted.margin,
               "leave this much of the disk free, such as 5G"}},
    .check = check,
    .run = run,
};
