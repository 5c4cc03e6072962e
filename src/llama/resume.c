/* Choosing the stored session that a sequence gets. */
#include "base/fields.h"
#include "llama/audit.h"
#include "llama/load.h"
#include "llama/pieces.h"
#include "llama/probe.h"

#include <pthread.h>
#include <stdio.h>

#define UNVOUCHED "it does not say what computed it, and cannot be checked: "

typedef struct resumption {
    kvk_llama *llama;
    kvl_sequence *sequence;
    const kvk_llama_prompt *prompt;
    const kvk_session *candidate;
    bool probed;
} resumption;

static bool has_probe(const kvk_session *session)
{
    return *kvf_field_text(session->model.notes, session->model.note_count, KVK_PROBE_NOTE) != '\0';
}

/* Without kv_unified, llama.cpp copies a sequence's rows at the next decode, over what is loaded
 * before then. */
static bool copy_may_wait(const kvk_llama *llama)
{
    for (llama_seq_id id = 0; !kvl_is_unified(llama) && (uint32_t)id < llama->sequence_count;
         id++) {
        const kvl_sequence *other = &llama->sequences[id];
        if (llama_memory_seq_pos_max(llama->cache, id) >= kvl_cell_position(other, other->position))
            return true;
    }
    return false;
}

static kvk_status check_context(resumption *work, bool audits)
{
    kvk_llama *llama = work->llama;
    /* kvk_llama_decode() notices a change for nothing, and then computes the prompt again. */
    bool can_leave_it =
        !audits && (llama->has_decoded || llama->all_declared) && llama->owners_tokens == 0;
    if (!work->probed && (!can_leave_it || llama->in_doubt || llama->changed)) {
        kvk_status status = kvl_probe_again(llama, work->sequence);
        if (status == KVK_BUSY && (audits || !llama->all_declared || llama->has_overflowed))
            return FAIL(KVK_UNSUPPORTED, "%s", kvk_error());
        TRY(status == KVK_BUSY ? KVK_OK : status);
        work->probed = status == KVK_OK;
    }
    return llama->changed ? FAIL(KVK_UNSUPPORTED, KVL_CHANGED) : KVK_OK;
}

static kvk_status load_earlier(void *context, int64_t position)
{
    resumption *work = context;
    const kvk_session *earlier = NULL;
    TRY(kvk_find_at(work->candidate, position, &earlier));
    return kvl_load(work->llama, work->sequence, earlier, work->prompt->ids, NULL);
}

static bool has_gap(const kvk_session *session)
{
    return kvk_ranges_size(&session->history.kept) < session->position;
}

static kvk_status audit(resumption *work, const kvl_blob *blob)
{
    const kvk_session *from = work->candidate;
    kvl_sequence loaded = *work->sequence;
    kvl_audit asked = {blob, work->prompt->ids, {0, from->position}, load_earlier, work, false};
    kvk_status status = kvl_audit_run(work->llama, loaded.id, &asked);
    *work->sequence = loaded;
    if (status == KVK_WRONG_MODEL)
        return FAIL(
            status,
            "%s: it was computed under a LoRA adapter or other settings, or after a context "
            "shift",
            kvk_error());
    TRY(status);
    if (asked.partial && !has_probe(from))
        return FAIL(KVK_WRONG_MODEL, UNVOUCHED "its windows or state do not go back far enough");
    return kvl_blob_give(work->llama, loaded.id, blob);
}

static const kvl_verdict *recall_verdict(const kvk_llama *llama, const kvk_session *session)
{
    for (const kvl_verdict *old = llama->verdicts; old < llama->verdicts + KVL_VERDICTS; old++)
        if (old->epoch == session->epoch && strcmp(old->session, session->name) == 0 &&
            (old->why[0] == '\0' ? session->position <= old->position
                                 : session->position >= old->position))
            return old;
    return NULL;
}

static void keep_verdict(kvk_llama *llama, const kvk_session *session, const char *why)
{
    kvl_verdict *verdict = &llama->verdicts[llama->verdict_count++ % KVL_VERDICTS];
    *verdict = (kvl_verdict){.epoch = session->epoch, .position = session->position};
    (void)snprintf(verdict->session, sizeof verdict->session, "%s", session->name);
    (void)snprintf(verdict->why, sizeof verdict->why, "%s", why);
}

static kvk_status load_checked(resumption *work, kvl_blob *blob)
{
    kvk_llama *llama = work->llama;
    const kvk_session *from = work->candidate;
    if (!has_probe(from) && has_gap(from))
        return FAIL(KVK_WRONG_MODEL, UNVOUCHED "it has evicted tokens");
    /* A save that could not check its rows has left them inexact, with no gap. */
    bool vouched = has_probe(from) && (from->inexact_from == KVK_UNSET || has_gap(from));
    const kvl_verdict *verdict = vouched ? NULL : recall_verdict(llama, from);
    if (verdict && verdict->why[0] != '\0')
        return FAIL(KVK_WRONG_MODEL, "%s", verdict->why);
    bool audits = !vouched && !verdict;
    TRY(check_context(work, audits));
    TRY(kvl_load(llama, work->sequence, from, work->prompt->ids, audits ? blob : NULL));
    kvk_status status = audits ? audit(work, blob) : KVK_OK;
    if (audits && (status == KVK_OK || status == KVK_WRONG_MODEL))
        keep_verdict(llama, from, status == KVK_OK ? "" : kvk_error());
    return status;
}

static kvk_status load_candidate(void *context, const kvk_session *candidate)
{
    resumption *work = context;
    work->candidate = candidate;
    kvl_blob blob = {0};
    kvk_status status = load_checked(work, &blob);
    kvl_blob_free(&blob);
    if (status != KVK_OK)
        kvl_sequence_empty(work->llama, work->sequence);
    return status;
}

static void take_over(const resumption *work, const kvk_reuse *found)
{
    kvk_llama *llama = work->llama;
    kvl_sequence *sequence = work->sequence;
    const kvk_session *from = found->session;
    kvl_sequence_learn(sequence, work->prompt);
    sequence->checked = sequence->position;
    sequence->just_loaded = from != NULL;
    sequence->base = found->base;
    /* What is stored anew gets the probe, and needs no audit in the next process. */
    if (from && (!has_probe(from) || kvk_check(from, NULL, &llama->mapping.layout) != KVK_OK)) {
        sequence->base.position = 0;
        sequence->replaces =
            work->prompt->session && strcmp(work->prompt->session, from->name) == 0;
    }
    (void)snprintf(llama->reused_session, sizeof llama->reused_session, "%s",
                   from ? from->name : "");
    (void)snprintf(llama->why, sizeof llama->why, "%s", found->why);
    llama->reuse = (kvk_llama_reuse){sequence->position, kvl_held(sequence), llama->reused_session,
                                     found->reason, llama->why};
}

static kvk_status restore(resumption *work, kvk_snapshot *snapshot)
{
    kvk_prompt prompt = kvl_prompt_for_store(work->llama, work->prompt, work->prompt->count);
    prompt.layout = NULL; /* kvl_load() takes wider windows too */
    const kvk_reuse *found = NULL;
    TRY(kvk_restore(snapshot, &prompt, &(kvk_loader){load_candidate, work}, &found));
    take_over(work, found);
    return KVK_OK;
}

static kvk_status resume(kvk_llama *llama, llama_seq_id sequence, const kvk_llama_prompt *prompt,
                         const kvk_llama_reuse **reused)
{
    if (reused)
        *reused = NULL;
    kvl_sequence *tracked = NULL;
    TRY(kvl_sequence_find(llama, sequence, &tracked));
    llama->in_doubt |= copy_may_wait(llama);
    kvl_sequence_empty(llama, tracked);
    kvk_llama_prompt taken;
    TRY(kvl_prompt_take(prompt, &taken));
    TRY(kvl_sequence_follows(tracked, &taken));
    /* Without flash attention, a NaN in a free cell spreads to every token. */
    if (llama->has_overflowed && kvl_is_alone(llama, sequence)) {
        llama_memory_clear(llama->cache, true);
        llama->has_overflowed = false;
    }

    resumption work = {.llama = llama, .sequence = tracked, .prompt = &taken};
    kvk_read_options options = kvk_read_options_init();
    options.finite_only = true;
    if (!kvl_takes_pieces(llama) && kvl_has_spare_core(llama))
        options.threads = 2;
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(llama->store, &options, &snapshot));
    kvk_status status = restore(&work, snapshot);
    kvk_snapshot_end(snapshot);
    if (status != KVK_OK)
        kvl_sequence_empty(llama, tracked);
    else if (reused)
        *reused = &llama->reuse;
    return status;
}

/* A thread that was cancelled in here would leave a snapshot, half a sequence, and a helper that
 * uses its stack. */
kvk_status kvk_llama_resume(kvk_llama *llama, llama_seq_id sequence, const kvk_llama_prompt *prompt,
                            const kvk_llama_reuse **reused)
{
    int cancelling = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    kvk_status status = resume(llama, sequence, prompt, reused);
    pthread_setcancelstate(cancelling, &cancelling);
    return status;
}
