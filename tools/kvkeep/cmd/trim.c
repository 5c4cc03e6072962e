#include "common/dropped.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/change.h"

static struct {
    int64_t keep, sinks, rewind_to;
    bool dry_run;
} flags = {.keep = KVK_UNSET, .sinks = KVK_UNSET, .rewind_to = KVK_UNSET};

static kvk_status trim(const invocation *call, kvk_store *store)
{
    kvk_update update = kvk_update_init(call->operands[1]);
    update.window = flags.keep == KVK_UNSET ? KVK_NO_WINDOW : flags.keep;
    update.sinks = flags.sinks;
    update.rewind_to = flags.rewind_to;
    update.flags = flags.dry_run ? KVK_DRY_RUN : 0;
    if (!flags.dry_run)
        update.drops = dropped_collector();
    kvk_change change;
    TRY(store_explain(kvk_append(store, &update, &change), store, &update.session, 1));
    change_print(call, &change, flags.dry_run ? CHANGE_DRY_TRIM : CHANGE_TRIMMED);
    return KVK_OK;
}

static kvk_status check(const invocation *call)
{
    (void)call;
    if ((flags.keep == KVK_UNSET) == (flags.rewind_to == KVK_UNSET))
        return kvk_fail(KVK_INVALID, "trim needs either --keep N or --rewind-to POSITION");
    if (flags.sinks != KVK_UNSET && flags.keep == KVK_UNSET)
        return kvk_fail(KVK_INVALID, "--sinks goes with --keep, not with --rewind-to");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, trim);
}

const command trim_command = {
    .name = "trim",
    .operands = {"STORE", "SESSION"},
    .summary = "Evict the oldest tokens, or drop the newest",
    .details = "Give either --keep or --rewind-to. The tokens that stay keep their positions.\n"
               "Rewinding to 0 empties the session. If a rewind is not possible, the message\n"
               "names the nearest earlier position that is.",
    .example = "kvkeep trim cache chat --keep 1024 --sinks 4",
    .access = KVK_WRITE,
    .flags =
        {
            {"keep", "N", parse_positive, &flags.keep, "keep the newest N tokens, and the sinks"},
            {"sinks", "N", parse_natural, &flags.sinks, "always keep the first N tokens as well"},
            {"rewind-to", "POSITION", parse_natural, &flags.rewind_to,
             "drop the tokens from this position on"},
            {"dry-run", NULL, parse_switch, &flags.dry_run, "report the counts and change nothing"},
        },
    .check = check,
    .run = run,
};
