/* A resume, all in one snapshot:
 *
 * 1. match.c finds the longest prefix: the prompt's own session's, its public session's, or one
 *    that the prefix index (storage/index/trie_search.c) proposes. agree.c compares the stored ids.
 * 2. The caller's loader reads it, or soundness.c checks it. If that fails, the next best is tried.
 * 3. The result gets a base for the next save (base.c), and the use is noted for a later commit
 *    (storage/env/pending.c). A resume writes nothing, so it waits for no writer. */
#include "base/ranges.h"
#include "session/read/snapshot.h"
#include "session/reuse/base.h"
#include "session/reuse/match.h"
#include "session/reuse/soundness.h"
#include "session/use.h"
#include "storage/platform.h"

static kvk_status load(kvk_snapshot *snapshot, const match *found, const kvk_loader *loader,
                       const kvk_session **shown)
{
    TRY(snapshot_show_at(snapshot, &found->session, found->name, found->position, shown));
    if (loader)
        return loader->load(loader->context, *shown);
    bool trusting = snapshot->options.skip_checksums && !snapshot->options.finite_only;
    return trusting ? KVK_OK : soundness_check(*shown);
}

/* Offers the loader one candidate after another, the longest first, until it takes one. */
static kvk_status match_up_to(kvk_snapshot *snapshot, const kvk_prompt *given, int64_t spared,
                              const kvk_loader *loader, const kvk_reuse **reuse)
{
    kvk_prompt prompt;
    kvk_reuse *result = NULL;
    const kvk_session *shown = NULL;
    rejections passed = {0};
    match found;
    uint64_t flags = snapshot->options.finite_only ? BASE_FINITE : 0U;
    TRY(prompt_take(given, &prompt));
    ALLOC(&snapshot->memory, result, 1);
    for (;;) {
        TRY(match_best(&snapshot->txn, &prompt, max64(prompt.count - spared, 0), &passed,
                       &snapshot->memory, &found));
        kvk_status status = found.position > 0 ? load(snapshot, &found, loader, &shown) : KVK_OK;
        if (status == KVK_OK)
            break;
        TRY(match_reject(&passed, &found, status, &snapshot->memory));
        flags |= status == KVK_WRONG_MODEL || (loader && status == KVK_DAMAGED) ? BASE_WARY : 0U;
    }
    assert(found.why && outside_spans(&prompt, found.position) == found.position);
    assert(found.position == 0 ||
           (found.position <= prompt.count - spared && shown && shown->position == found.position));
    *result = (kvk_reuse){.tokens = found.position, .reason = found.reason, .why = found.why};
    result->agreed = found.reason == KVK_CANNOT_GO_BACK ? found.agreed : found.position;
    if (found.position > 0) {
        result->session = shown;
        result->base = base_of(&((const found_session *)shown)->stored, found.name);
        base_sign(&result->base, &prompt, true);
        bool named = match_is_public(&found, &prompt) ||
                     (prompt.session && strcmp(prompt.session, found.name) == 0);
        flags |= named || use_covers(&found.session, found.position) ? BASE_USES : 0U;
    }
    result->base.opaque[BASE_FLAGS] |=
        flags | (rejections_have(&passed, KVK_DAMAGED) ? BASE_MET_DAMAGE : 0U);
    *reuse = result;
    return KVK_OK;
}

kvk_status kvk_match(kvk_snapshot *snapshot, const kvk_prompt *prompt, const kvk_reuse **reuse)
{
    REQUIRE(reuse);
    *reuse = NULL;
    TRY(snapshot_check(snapshot));
    return match_up_to(snapshot, prompt, 0, NULL, reuse);
}

static kvk_status count_resume(env *shared, const kvk_prompt *prompt, const kvk_reuse *reuse)
{
    kvk_counters counts = {.resumes = 1,
                           .tokens_asked = (uint64_t)prompt->count,
                           .tokens_reused = (uint64_t)reuse->tokens,
                           .damage = (reuse->base.opaque[BASE_FLAGS] & BASE_MET_DAMAGE) != 0};
    counts.reasons[reuse->reason] = 1;
    const pending_use use = {reuse->base.opaque[BASE_ID], platform_date()};
    bool used = (reuse->base.opaque[BASE_FLAGS] & BASE_USES) != 0;
    return pending_add(&shared->pending, &counts, used ? &use : NULL);
}

kvk_status kvk_restore(kvk_snapshot *snapshot, const kvk_prompt *prompt, const kvk_loader *loader,
                       const kvk_reuse **reuse)
{
    REQUIRE(reuse);
    *reuse = NULL;
    TRY(snapshot_check(snapshot));
    if (loader)
        REQUIRE(loader->load);
    const kvk_reuse *found = NULL;
    TRY(match_up_to(snapshot, prompt, 1, loader, &found));
    if (options_write(&snapshot->store.options))
        TRY(count_resume(snapshot->store.env, prompt, found));
    *reuse = found;
    return KVK_OK;
}

kvk_status kvk_resume(kvk_store *store, const kvk_prompt *prompt, const kvk_read_options *options,
                      kvk_snapshot **snapshot, const kvk_reuse **reuse)
{
    REQUIRE(snapshot);
    *snapshot = NULL;
    REQUIRE(reuse);
    *reuse = NULL;
    TRY(kvk_snapshot_begin(store, options, snapshot));
    kvk_status status = kvk_restore(*snapshot, prompt, NULL, reuse);
    if (status != KVK_OK) {
        kvk_snapshot_end(*snapshot);
        *snapshot = NULL;
    }
    return status;
}
