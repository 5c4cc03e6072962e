#include "common/dropped.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/change.h"

#include <inttypes.h>

enum {
    LEAST_MAX = 2 /* the earliest and the newest always stay */
};

static struct {
    const char *label;
    int64_t max, drop;
} flags = {.max = KVK_UNSET, .drop = KVK_UNSET};

static void print_text(const char *session, const kvk_change *change)
{
    json_decref(dropped_report());
    output_escaped(session);
    if (flags.drop == KVK_UNSET)
        output_format(": checkpoint at position %" PRId64, change->position);
    else
        output_format(": dropped the checkpoint at position %" PRId64, flags.drop);
    output_format(", revision %" PRId64 "\n", change->revision);
}

static kvk_status checkpoint(const invocation *call, kvk_store *store)
{
    kvk_update update = kvk_update_init(call->operands[1]);
    update.flags = flags.drop == KVK_UNSET ? KVK_CHECKPOINT : 0;
    update.checkpoint_label = flags.label;
    update.max_checkpoints = flags.max;
    update.drop_checkpoint = flags.drop;
    update.drops = dropped_collector();
    kvk_change change;
    TRY(store_explain(kvk_append(store, &update, &change), store, &update.session, 1));
    if (call->json)
        change_print(call, &change, CHANGE_ADDED);
    else
        print_text(update.session, &change);
    return KVK_OK;
}

static kvk_status check(const invocation *call)
{
    (void)call;
    if (flags.label && flags.drop != KVK_UNSET)
        return kvk_fail(KVK_INVALID, "--label is for a new checkpoint, and --drop makes none");
    if (flags.max != KVK_UNSET && (flags.max < LEAST_MAX || flags.max > KVK_MAX_CHECKPOINTS))
        return kvk_fail(KVK_INVALID, "--max: must be %d to %d, not %" PRId64, LEAST_MAX,
                        KVK_MAX_CHECKPOINTS, flags.max);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, checkpoint);
}

const command checkpoint_command = {
    .name = "checkpoint",
    .operands = {"STORE", "SESSION"},
    .summary = "Mark a session's position as one to come back to",
    .details = "Sliding-window and recurrent layers can go back only to a checkpoint, which\n"
               "keeps their windows and state. At the session's maximum, the checkpoint that is\n"
               "nearest to its neighbours is deleted: an unlabelled one if there is one, and\n"
               "never the earliest or the newest.",
    .example = "kvkeep checkpoint cache chat --label 'system prompt'",
    .access = KVK_WRITE,
    .flags =
        {
            {"label", "TEXT", parse_text, &flags.label, "a note on what it marks"},
            {"max", "N", parse_natural, &flags.max,
             "from now on keep at most N: 2 to 64 (default 8)"},
            {"drop", "POSITION", parse_natural, &flags.drop,
             "remove this one instead of making one"},
        },
    .check = check,
    .run = run,
};
