/* Matching and resuming, as callers see them. */
#include "core/ranges.h"
#include "session/base.h"
#include "session/lifetime.h"
#include "session/match.h"
#include "session/snapshot.h"

/* The order of use is a hint, and not worth holding up an answer for a writer or a second sync. */
#define USE_WAIT_MS 100

static kvk_status match_up_to(kvk_snapshot *snapshot, const kvk_prompt *given, int64_t spared,
                              const kvk_reuse **reuse)
{
    kvk_prompt prompt;
    kvk_reuse *made = NULL;
    match found;
    TRY(prompt_take(given, &prompt));
    ALLOC(&snapshot->memory, made, 1);
    TRY(match_best(&snapshot->txn, &prompt, max64(prompt.count - spared, 0), &snapshot->memory,
                   &found));
    *made = (kvk_reuse){.tokens = found.position, .reason = found.reason, .why = found.why};
    if (found.position > 0) {
        TRY(snapshot_show_at(snapshot, &found.session, found.name, found.position, &made->session));
        made->base = base_of(&((const found_session *)made->session)->stored, found.name);
    }
    *reuse = made;
    return KVK_OK;
}

kvk_status kvk_match(kvk_snapshot *snapshot, const kvk_prompt *prompt, const kvk_reuse **reuse)
{
    REQUIRE(reuse);
    *reuse = NULL;
    TRY(snapshot_check(snapshot));
    return match_up_to(snapshot, prompt, 0, reuse);
}

static kvk_status use_in(txn *in, void *id)
{
    stored_session used = {.id = *(const uint64_t *)id};
    TRY(header_load(in, &used));
    return session_use(in, &used);
}

static void record_use(const kvk_store *store, uint64_t id)
{
    kvk_store hasty = *store;
    if (hasty.options.timeout_ms == KVK_UNSET || hasty.options.timeout_ms > USE_WAIT_MS)
        hasty.options.timeout_ms = USE_WAIT_MS;
    if (hasty.options.durability == KVK_DURABLE)
        hasty.options.durability = KVK_RELAXED;
    (void)txn_write(&hasty, use_in, &id);
}

kvk_status kvk_resume(kvk_store *store, const kvk_prompt *prompt, const kvk_read_options *options,
                      kvk_snapshot **snapshot, const kvk_reuse **reuse)
{
    REQUIRE(snapshot);
    *snapshot = NULL;
    REQUIRE(reuse);
    *reuse = NULL;
    TRY(kvk_snapshot_begin(store, options, snapshot));
    kvk_status status = match_up_to(*snapshot, prompt, 1, reuse);
    if (status != KVK_OK) {
        kvk_snapshot_end(*snapshot);
        *snapshot = NULL;
    } else if ((*reuse)->tokens > 0 && options_write(&store->options)) {
        record_use(store, (*reuse)->base.opaque[BASE_ID]);
    }
    return status;
}
