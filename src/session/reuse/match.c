#include "session/reuse/match.h"

#include "base/ranges.h"
#include "core/layout.h"
#include "core/model.h"
#include "session/prefixes.h"
#include "session/reuse/agree.h"
#include "storage/index/lookup.h"
#include "storage/index/spans.h"

#include <stdarg.h>
#include <stdio.h>

#define MOST_DISPLACED 8

kvk_status prompt_take(const kvk_prompt *given, kvk_prompt *prompt)
{
    if (!given)
        return FAIL(KVK_INVALID, "`prompt` is NULL, but is needed");
    *prompt = kvk_prompt_init(NULL, NULL, 0);
    TRY(options_take(prompt, given, "kvk_prompt"));
    REQUIRE(prompt->model);
    TRY(model_check(prompt->model));
    if (prompt->layout)
        TRY(layout_check(prompt->layout));
    prompt->scope = prompt->scope ? prompt->scope : "";
    TRY(text_check(prompt->scope, KVK_MAX_NAME, "the scope"));
    if (prompt->session)
        TRY(session_name_check(prompt->session));
    if (prompt->public_session)
        TRY(name_check(prompt->public_session, "the public session's name"));
    /* The index offers the empty scope all of its sessions. */
    if (prompt->scope[0] == '\0')
        prompt->public_session = NULL;
    if (prompt->count < 0 || prompt->count > KVK_MAX_POSITION)
        return FAIL(KVK_INVALID, "the prompt has %" PRId64 " tokens, but must have 0 to %" PRId64,
                    prompt->count, KVK_MAX_POSITION);
    if (prompt->count > 0)
        REQUIRE(prompt->ids);
    return spans_check(prompt->spans, prompt->span_count, (kvk_range){0, prompt->count});
}

static kvk_status read_prompt(void *context, kvk_range positions, uint32_t *words)
{
    const kvk_prompt *prompt = context;
    memcpy(words, prompt->ids + positions.begin, (size_t)range_size(positions) * sizeof *words);
    for (size_t i = spans_before(prompt->spans, prompt->span_count, positions.begin);
         i < prompt->span_count && prompt->spans[i].positions.begin < positions.end; i++)
        words_mix_span(words, positions, &prompt->spans[i]);
    return KVK_OK;
}

int64_t outside_spans(const kvk_prompt *prompt, int64_t position)
{
    return spans_round_down(prompt->spans, prompt->span_count, position);
}

/* The highest position up to `limit`, and in no span, from which a session can go on. */
static int64_t resumable(const stored_session *session, const kvk_prompt *prompt, int64_t limit)
{
    for (;;) {
        int64_t position = retention_nearest_resume(&session->shape, &session->extent,
                                                    &session->checkpoints, limit + 1);
        limit = outside_spans(prompt, position);
        if (limit == position)
            return position;
    }
}

__attribute__((format(printf, 4, 5))) static kvk_status
explain(match *found, kvk_reason reason, arena *memory, const char *format, ...)
{
    error_message sentence;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(sentence.text, sizeof sentence.text, format, arguments);
    va_end(arguments);
    found->reason = reason;
    return arena_text(memory, sentence.text, strlen(sentence.text), &found->why);
}

static kvk_status explain_length(match *found, int64_t agreed, int64_t limit, arena *memory)
{
    found->agreed = agreed;
    if (found->position == limit)
        return explain(found, KVK_ALL_REUSED, memory, "everything that may be reused was reused");
    if (agreed > found->position)
        return explain(found, KVK_CANNOT_GO_BACK, memory,
                       "%" PRId64 " tokens agree, but the windows and the state were last kept at "
                       "%" PRId64 "; take a checkpoint where the prompts begin to differ",
                       agreed, found->position);
    return explain(found, KVK_NEW_TOKENS, memory, "the prompt is new from position %" PRId64,
                   found->position);
}

static bool is_full(const rejections *passed)
{
    return passed->count == KVK_MAX_CANDIDATES;
}

static bool is_rejected(const rejections *passed, uint64_t session)
{
    for (size_t i = 0; i < passed->count; i++)
        if (passed->at[i].session == session)
            return true;
    return is_full(passed);
}

bool rejections_have(const rejections *passed, kvk_status cause)
{
    for (size_t i = 0; i < passed->count; i++)
        if (passed->at[i].cause == cause)
            return true;
    return false;
}

kvk_status match_reject(rejections *passed, const match *candidate, kvk_status cause, arena *memory)
{
    if (cause != KVK_DAMAGED && cause != KVK_WRONG_MODEL && cause != KVK_UNSUPPORTED &&
        cause != KVK_NOT_HELD)
        return cause;
    if (is_full(passed))
        return KVK_OK;
    struct rejection *added = &passed->at[passed->count++];
    *added = (struct rejection){candidate->session.id, candidate->position, cause, ""};
    return arena_text(memory, kvk_error(), strlen(kvk_error()), &added->why);
}

/* What was passed over is the reason, if it would have given more. */
static void explain_rejections(const rejections *passed, match *found)
{
    int64_t most = found->position;
    for (const struct rejection *at = passed->at; at < passed->at + passed->count; at++) {
        if (at->position <= most)
            continue;
        most = at->position;
        found->why = at->why;
        found->reason = at->cause == KVK_DAMAGED    ? KVK_UNSOUND
                        : at->cause == KVK_NOT_HELD ? KVK_EVICTED
                                                    : KVK_OTHER_MODEL;
    }
}

kvk_status match_name(txn *in, arena *memory, match *found)
{
    listing filed;
    TRY(catalog_find(in, found->session.id, &filed));
    return filed.id != 0 ? arena_text(memory, filed.name, strlen(filed.name), &found->name)
                         : KVK_OK;
}

/* Lowers a position to what a loaded session can give a prompt that is not its own. */
static kvk_status confirm_prefix(txn *in, const kvk_prompt *prompt, match *proposed,
                                 int64_t *agreed)
{
    const stored_session *session = &proposed->session;
    if (shape_compare(&session->shape, NULL, prompt->model, prompt->layout) != KVK_OK)
        return KVK_WRONG_MODEL;
    *agreed = min64(proposed->position, prefixes_reach(session));
    TRY(agree_up_to(in, session, prompt, agreed));
    proposed->position = resumable(session, prompt, *agreed);
    return KVK_OK;
}

/* The index only proposes: its words and its identities are hashes, and it knows no probes. */
static kvk_status confirm(txn *in, const kvk_prompt *prompt, arena *memory, match *proposed)
{
    stored_session *session = &proposed->session;
    TRY(match_name(in, memory, proposed));
    if (!proposed->name)
        return FAIL_INDEX();
    TRY(error_in_session(session_load_all(in, memory, session), proposed->name));
    if (strcmp(session->shape.scope, prompt->scope) != 0)
        return FAIL(KVK_WRONG_MODEL, "what is stored has another scope");
    return error_in_session(confirm_prefix(in, prompt, proposed, &(int64_t){0}), proposed->name);
}

/* The best terminal of a session that has not been rejected, outside the prompt's spans. */
static kvk_status propose(txn *in, const kvk_prompt *prompt, trie_query query,
                          const rejections *passed, trie_match *proposed)
{
    uint64_t skipped[KVK_MAX_CANDIDATES];
    for (size_t i = 0; i < passed->count; i++)
        skipped[i] = passed->at[i].session;
    query.skipped = skipped;
    query.skipped_count = passed->count;
    int64_t agreed = 0;
    do {
        TRY(trie_search(in, &query, proposed));
        agreed = max64(agreed, outside_spans(prompt, proposed->agreed));
        query.count = outside_spans(prompt, proposed->position);
    } while (query.count < proposed->position);
    proposed->agreed = agreed;
    return KVK_OK;
}

/* Replaces *best by any longer position in one kind of trie. */
static kvk_status match_in_trie(txn *in, const kvk_prompt *prompt, trie_query query,
                                rejections *passed, arena *memory, trie_match *proposed,
                                match *best)
{
    while (!is_full(passed)) {
        kvk_status status = propose(in, prompt, query, passed, proposed);
        if (status != KVK_OK)
            return match_reject(passed, &(match){.position = query.count}, status, memory);
        if (proposed->position <= best->position)
            break;
        match found = {proposed->position, .session.id = proposed->session};
        status = confirm(in, prompt, memory, &found);
        if (status == KVK_OK) {
            *best = found.position > best->position ? found : *best;
            break;
        }
        TRY(match_reject(passed, &found, status, memory));
    }
    return KVK_OK;
}

kvk_status match_in_scope(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                          arena *memory, match *found)
{
    session_shape wanted = {.identity = model_identity(prompt->model, prompt->scope)};
    if (prompt->layout)
        TRY(shape_make(prompt->scope, prompt->model, prompt->layout, memory, &wanted));
    trie_query query = {wanted.identity, prompt->layout ? &wanted.layout_checksum : NULL,
                        .words = {read_prompt, (void *)prompt}, .count = limit};
    *found = (match){0};
    bool known = false;
    int64_t agreed = 0;
    /* Points lie past their session's front, so a rejection then shows all that was lost. */
    for (int kind = TRIE_POINTS; kind >= TRIE_FRONTS; kind--) {
        query.kind = (trie_kind)kind;
        trie_match proposed = {0};
        TRY(match_in_trie(in, prompt, query, passed, memory, &proposed, found));
        known |= proposed.known;
        agreed = max64(agreed, proposed.agreed);
    }
    if (!known && limit > 0 && in->totals.sessions > 0)
        return explain(found, KVK_OTHER_MODEL, memory,
                       "no session with token ids can be reused for this model, layout and scope");
    return explain_length(found, agreed, limit, memory);
}

/* A session of another scope must look just like a missing one. There is no `why` if the session
 * has been passed over. */
static kvk_status match_public(txn *in, const kvk_prompt *prompt, int64_t limit,
                               const rejections *passed, arena *memory, match *found)
{
    const char *name = prompt->public_session;
    stored_session *session = &found->session;
    *found = (match){.position = limit, .name = name};
    TRY(name_find(in, name, &session->id));
    if (is_rejected(passed, session->id))
        return KVK_OK;
    if (session->id != 0)
        TRY(session_load(in, memory, session));
    if (session->id == 0 || session->shape.scope[0] != '\0') {
        *found = (match){0};
        return explain(found, KVK_NEW_TOKENS, memory, "there is no public session \"%s\"", name);
    }
    int64_t held = min64(limit, session->extent.position), agreed = 0;
    found->position = held;
    if (session->header.flags & SESSION_WITHDRAWN)
        return FAIL(KVK_DAMAGED, "it was found damaged; save it again, in the empty scope");
    TRY(checkpoints_load(in, memory, session));
    TRY(confirm_prefix(in, prompt, found, &agreed));
    if (agreed < held && agreed == prefixes_reach(session))
        return explain(found, KVK_EVICTED, memory,
                       "public session \"%s\" offers only %" PRId64 " tokens; others can reuse "
                       "just an exact front, with token ids and a named model",
                       name, agreed);
    return explain_length(found, outside_spans(prompt, agreed), limit, memory);
}

kvk_status match_any(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                     arena *memory, match *found)
{
    limit = outside_spans(prompt, limit);
    TRY(match_in_scope(in, prompt, limit, passed, memory, found));
    if (!prompt->public_session || found->position == limit)
        return KVK_OK;
    match offered;
    kvk_status status = match_public(in, prompt, limit, passed, memory, &offered);
    if (status != KVK_OK)
        return match_reject(passed, &offered, error_in_session(status, offered.name), memory);
    bool explains_better = found->position == 0 && found->reason != KVK_CANNOT_GO_BACK;
    if (offered.why && (offered.position > found->position || explains_better))
        *found = offered;
    return KVK_OK;
}

static kvk_status match_own(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory,
                            match *found)
{
    stored_session *own = &found->session;
    TRY(session_load_all(in, memory, own));
    if (shape_compare(&own->shape, prompt->scope, prompt->model, prompt->layout) != KVK_OK) {
        error_in_session(KVK_WRONG_MODEL, found->name);
        return explain(found, KVK_OTHER_MODEL, memory, "%s", kvk_error());
    }
    limit = outside_spans(prompt, limit);
    int64_t agreed = limit;
    TRY(agree_up_to(in, own, prompt, &agreed));
    found->position = resumable(own, prompt, agreed);
    bool at_gap = agreed < min64(limit, own->extent.position) &&
                  !ranges_cover(&own->extent.kept, (kvk_range){agreed, agreed + 1});
    bool in_gap = agreed > 0 && !ranges_cover(&own->extent.kept, (kvk_range){agreed - 1, agreed});
    if (at_gap || in_gap)
        return explain(found, KVK_EVICTED, memory,
                       "session \"%s\" holds only positions %s, and the prompt ends or differs in "
                       "what it has evicted",
                       found->name, ranges_describe(&own->extent.kept).text);
    return explain_length(found, outside_spans(prompt, agreed), limit, memory);
}

/* match_own(), with nothing found and no `why` if the session is passed over. */
static kvk_status try_own(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                          arena *memory, match *own)
{
    if (is_rejected(passed, own->session.id)) {
        kvk_status status = header_load(in, &own->session);
        return status == KVK_DAMAGED ? KVK_OK : status;
    }
    kvk_status status = error_in_session(match_own(in, prompt, limit, memory, own), own->name);
    if (status == KVK_OK)
        return KVK_OK;
    *own = (match){.session = own->session};
    return match_reject(passed, &(match){limit, .session.id = own->session.id}, status, memory);
}

/* The prompt's session, and those that side requests have displaced from its name. */
static kvk_status match_named(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                              arena *memory, match *best)
{
    match next = {0};
    TRY(error_in_session(name_find(in, prompt->session, &next.session.id), prompt->session));
    TRY(arena_text(memory, prompt->session, strlen(prompt->session), &next.name));
    for (int i = 0; i <= MOST_DISPLACED && next.session.id != 0 && next.name; i++) {
        TRY(try_own(in, prompt, limit, passed, memory, &next));
        if (i == 0 || next.position > best->position)
            *best = next;
        next = (match){.session.id = next.session.header.displaced};
        if (next.session.id == 0 || (best->why && best->reason == KVK_ALL_REUSED))
            break;
        TRY(match_name(in, memory, &next));
    }
    return KVK_OK;
}

kvk_status match_best(txn *in, const kvk_prompt *prompt, int64_t limit, rejections *passed,
                      arena *memory, match *found)
{
    match own = {0};
    kvk_status status =
        prompt->session ? match_named(in, prompt, limit, passed, memory, &own) : KVK_OK;
    if (status != KVK_OK)
        TRY(match_reject(passed, &(match){.position = limit}, status, memory));
    *found = own;
    if (own.why && own.reason == KVK_ALL_REUSED)
        return KVK_OK;
    TRY(match_any(in, prompt, limit, passed, memory, found));
    if (own.why && own.position >= found->position)
        *found = own;
    explain_rejections(passed, found);
    return KVK_OK;
}
