#include "common/dropped.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/change.h"

static struct {
    int64_t at;
} flags = {.at = KVK_UNSET};

static kvk_status fork_session(const invocation *call, kvk_store *store)
{
    const char *from = call->operands[1];
    kvk_drops drops = dropped_collector();
    kvk_change change;
    TRY(store_explain(kvk_fork(store, from, call->operands[2], flags.at, &drops, &change), store,
                      &from, 1));
    change_print(call, &change, CHANGE_FORKED);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, fork_session);
}

const command fork_command = {
    .name = "fork",
    .operands = {"STORE", "FROM", "TO"},
    .summary = "Make a session that shares another's tokens",
    .details = "No rows are copied, and either session can then be changed or deleted without\n"
               "harm to the other. TO gets FROM's model, scope, metadata and earlier\n"
               "checkpoints, but not its pin. No session may be called TO already.",
    .example = "kvkeep fork cache chat retry --at 1",
    .access = KVK_WRITE,
    .flags = {{"at", "POSITION", parse_natural, &flags.at,
               "take only the tokens before this position"}},
    .run = run,
};
