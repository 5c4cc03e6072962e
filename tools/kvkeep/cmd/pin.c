#include "common/memory.h"
#include "common/output.h"
#include "common/store.h"

#include <stdlib.h>

static bool named_before(const char *const *names, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(names[i], names[index]) == 0)
            return true;
    return false;
}

static kvk_status mark(const invocation *call, kvk_store *store, uint32_t how, const char *verb)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    kvk_update *updates = must(calloc(count, sizeof *updates));
    size_t different = 0;
    for (size_t i = 0; i < count; i++) {
        if (named_before(names, i))
            continue;
        updates[different] = kvk_update_init(names[i]);
        updates[different++].flags = how;
    }
    kvk_status status = kvk_append_many(store, updates, different, NULL);
    free(updates);
    TRY(store_explain(status, store, names, count));
    output_names(verb, names, count, call->json);
    return KVK_OK;
}

static kvk_status pin(const invocation *call, kvk_store *store)
{
    return mark(call, store, KVK_PIN, "pinned");
}

static kvk_status unpin(const invocation *call, kvk_store *store)
{
    return mark(call, store, KVK_UNPIN, "unpinned");
}

static kvk_status run_pin(const invocation *call)
{
    return store_use(call, pin);
}

static kvk_status run_unpin(const invocation *call)
{
    return store_use(call, unpin);
}

const command pin_command = {
    .name = "pin",
    .operands = {"STORE", "SESSION..."},
    .summary = "Protect sessions from the budget, the margin and gc",
    .details = "Pins all of them, or none if one is missing. kvkeep rm still deletes them.",
    .example = "kvkeep pin cache chat",
    .access = KVK_WRITE,
    .run = run_pin,
};

const command unpin_command = {
    .name = "unpin",
    .operands = {"STORE", "SESSION..."},
    .summary = "Let the budget, the margin and gc delete sessions again",
    .details = "Unpins all of them, or none if one is missing.",
    .example = "kvkeep unpin cache chat",
    .access = KVK_WRITE,
    .run = run_unpin,
};
