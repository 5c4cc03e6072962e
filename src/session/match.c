#include "session/match.h"

#include "core/layout.h"
#include "core/model.h"
#include "core/ranges.h"
#include "session/agree.h"
#include "session/lookup.h"
#include "session/prefixes.h"
#include "session/spans.h"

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

static int64_t outside_spans(const kvk_prompt *prompt, int64_t position)
{
    const kvk_span *around = span_around(prompt->spans, prompt->span_count, position);
    return around ? around->positions.begin : position;
}

/* The highest position up to `limit`, and in no span, from which a session can go on. */
static int64_t resumable(const stored_session *of, const kvk_prompt *prompt, int64_t limit)
{
    for (;;) {
        int64_t position =
            retention_nearest_resume(&of->shape, &of->extent, &of->checkpoints, limit + 1);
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
    if (found->position == limit)
        return explain(found, KVK_ALL_REUSED, memory, "all that may be reused is");
    if (agreed > found->position)
        return explain(found, KVK_CANNOT_GO_BACK, memory,
                       "%" PRId64 " tokens agree, but the windows and the state were last kept at "
                       "%" PRId64 "; take checkpoints where prompts part",
                       agreed, found->position);
    return explain(found, KVK_NEW_TOKENS, memory, "the prompt is new from position %" PRId64,
                   found->position);
}

/* The index only proposes: its words and its identities are hashes. */
static kvk_status confirm(txn *in, const kvk_prompt *prompt, const trie_match *proposed,
                          arena *memory, match *best)
{
    match found = {.session.id = proposed->session};
    listing filed;
    if (proposed->position <= best->position)
        return KVK_OK;
    TRY(catalog_find(in, proposed->session, &filed));
    if (filed.id == 0)
        return FAIL(KVK_DAMAGED,
                    "the store's index names a session that is gone; repair the store");
    TRY(arena_text(memory, filed.name, strlen(filed.name), &found.name));
    TRY(error_in_session(session_load_all(in, memory, &found.session), found.name));
    if (shape_compare(&found.session.shape, prompt->scope, prompt->model, prompt->layout) != KVK_OK)
        return KVK_OK;
    int64_t agreed = min64(proposed->position, retention_exact_front(&found.session.extent));
    TRY(error_in_session(agree_up_to(in, &found.session, prompt, &agreed), found.name));
    found.position = resumable(&found.session, prompt, agreed);
    if (found.position > best->position)
        *best = found;
    return KVK_OK;
}

kvk_status match_any(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory, match *found)
{
    shape wanted = {.identity = model_identity(prompt->model, prompt->scope)};
    if (prompt->layout)
        TRY(shape_make(prompt->scope, prompt->model, prompt->layout, memory, &wanted));
    const word_source words = {read_prompt, (void *)prompt};
    limit = outside_spans(prompt, limit);
    *found = (match){0};
    bool known = false;
    int64_t agreed = 0;
    for (trie_kind kind = 0; kind < TRIE_KINDS; kind++) {
        trie_match proposed;
        int64_t count = limit;
        do {
            TRY(trie_search(in, wanted.identity, prompt->layout ? &wanted.layout_checksum : NULL,
                            kind, &words, count, &proposed, &known));
            agreed = max64(agreed, outside_spans(prompt, proposed.agreed));
            count = outside_spans(prompt, proposed.position);
        } while (count < proposed.position);
        TRY(confirm(in, prompt, &proposed, memory, found));
    }
    if (!known && limit > 0 && in->totals.sessions > 0)
        return explain(
            found, KVK_OTHER_MODEL, memory,
            "no session with token ids offers anything for this model, layout and scope");
    return explain_length(found, agreed, limit, memory);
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

/* A side request that was saved under a conversation's name has displaced it. */
static kvk_status match_displaced(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory,
                                  match *best)
{
    uint64_t id = best->session.header.displaced;
    for (int i = 0; i < MOST_DISPLACED && id != 0 && best->reason != KVK_ALL_REUSED; i++) {
        match former = {.session.id = id};
        listing filed;
        TRY(catalog_find(in, id, &filed));
        if (filed.id == 0)
            break;
        TRY(arena_text(memory, filed.name, strlen(filed.name), &former.name));
        TRY(error_in_session(match_own(in, prompt, limit, memory, &former), former.name));
        if (former.position > best->position)
            *best = former;
        id = former.session.header.displaced;
    }
    return KVK_OK;
}

kvk_status match_best(txn *in, const kvk_prompt *prompt, int64_t limit, arena *memory, match *found)
{
    match own = {0};
    if (prompt->session)
        TRY(error_in_session(name_find(in, prompt->session, &own.session.id), prompt->session));
    if (own.session.id != 0) {
        TRY(arena_text(memory, prompt->session, strlen(prompt->session), &own.name));
        TRY(error_in_session(match_own(in, prompt, limit, memory, &own), own.name));
        TRY(match_displaced(in, prompt, limit, memory, &own));
    }
    *found = own;
    if (own.session.id != 0 && own.reason == KVK_ALL_REUSED)
        return KVK_OK;
    TRY(match_any(in, prompt, limit, memory, found));
    if (own.session.id != 0 && own.position >= found->position)
        *found = own;
    return KVK_OK;
}
