#include "kvkeep/limit.h"

#include "common/command.h"
#include "common/human.h"
#include "common/values.h"

#include <inttypes.h>

enum {
    /* Nobody means a million of any other unit, and scripts pass such numbers. */
    SURELY_BYTES = 1 << 20,
    UNIT_STEP = 1024
};

kvk_status limit_parse(const char *text, void *target)
{
    limit *parsed = target;
    parsed->lacks_unit = text[strspn(text, "0123456789.")] == '\0';
    return parse_size(text, &parsed->bytes);
}

kvk_status limit_parse_budget(const char *text, void *target)
{
    limit *parsed = target;
    *parsed = (limit){0};
    if (strcmp(text, "none") == 0)
        return KVK_OK;
    TRY(limit_parse(text, parsed));
    if (parsed->bytes == 0)
        return kvk_fail(KVK_INVALID, "a budget must be above 0; \"none\" lifts it");
    return KVK_OK;
}

static kvk_status has_unpinned(kvk_snapshot *snapshot, bool *has)
{
    const char *const *names = NULL;
    size_t count = 0;
    TRY(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count && !*has; i++) {
        const kvk_session *session = NULL;
        kvk_status status = kvk_find(snapshot, names[i], &session);
        TRY(status == KVK_DAMAGED ? KVK_OK : status);
        *has = !session || !session->pinned;
    }
    return KVK_OK;
}

/* Whether less than one average session would stay, or less than a unit too small would leave. */
static kvk_status would_empty(kvk_snapshot *snapshot, uint64_t bytes, bool *empties)
{
    const kvk_usage *usage = NULL;
    TRY(kvk_store_usage(snapshot, &usage));
    uint64_t parts = usage->sessions < UNIT_STEP ? usage->sessions : UNIT_STEP;
    return bytes * parts < usage->live_bytes ? has_unpinned(snapshot, empties) : KVK_OK;
}

bool limit_is_doubtful(const limit *given)
{
    /* Zero is the same in every unit. */
    return given->lacks_unit && given->bytes > 0 && given->bytes < SURELY_BYTES;
}

kvk_status limit_check(const limit *given, kvk_store *store)
{
    if (!limit_is_doubtful(given))
        return KVK_OK;
    kvk_snapshot *snapshot = NULL;
    bool empties = false;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = would_empty(snapshot, (uint64_t)given->bytes, &empties);
    kvk_snapshot_end(snapshot);
    if (status != KVK_OK || !empties)
        return status;
    return kvk_fail(KVK_INVALID,
                    "a size with no unit is in bytes, and a limit of %s would empty the store; "
                    "give the unit, as in %" PRId64 "G, or %" PRId64 "B if you mean bytes",
                    human_count(given->bytes, "byte").text, given->bytes, given->bytes);
}
