/* Waiting for a change. Looking costs two microseconds, and needs nothing from writers: no step
 * pays for a wake-up, and a user who may only read can wait too. */
#include "base/ranges.h"
#include "storage/index/lookup.h"
#include "storage/platform.h"

#define FIRST_PAUSE_US 50
#define LONGEST_PAUSE_US 4000

typedef struct look {
    const char *name;
    int64_t revision;
} look;

static kvk_status look_in(txn *in, void *context)
{
    look *at = context;
    stored_session found = {0};
    TRY(error_in_session(name_find(in, at->name, &found.id), at->name));
    if (found.id != 0)
        TRY(error_in_session(header_load(in, &found), at->name));
    at->revision = found.header.revision;
    return KVK_OK;
}

kvk_status kvk_wait(kvk_store *store, const char *session, int64_t revision, int64_t timeout_ms,
                    int64_t *latest)
{
    REQUIRE(store);
    REQUIRE(latest);
    TRY(session_name_check(session));
    if (timeout_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the time-out must be 0 or more, or KVK_UNSET");
    int64_t deadline = platform_deadline(timeout_ms);
    look at = {session, 0};
    for (int64_t pause = FIRST_PAUSE_US;; pause = min64(2 * pause, LONGEST_PAUSE_US)) {
        TRY(txn_read(store, look_in, &at));
        if (at.revision != revision || platform_now() >= deadline)
            break;
        platform_sleep(pause);
    }
    *latest = at.revision;
    return KVK_OK;
}
