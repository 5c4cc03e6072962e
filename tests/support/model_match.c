#include "support/model_match.h"

#include "support/expect.h"
#include "support/model_store.h"
#include "support/pattern.h"

/* The end of the span that begins at `begin`, or of the token there if it is in none. */
static int64_t unit_end(const model_session *session, int64_t begin)
{
    int64_t end = begin + 1;
    while (end < session->position && session->span_begin[end] == begin)
        end++;
    return end;
}

static int64_t offer(const model_session *session, const model_session *words, int64_t limit)
{
    int64_t front = model_exact_front(session);
    int64_t agreed = 0;
    while (agreed < limit && agreed < front && session->salts[agreed] == words->salts[agreed] &&
           session->span_begin[agreed] == words->span_begin[agreed]) {
        int64_t end = unit_end(words, agreed);
        if (end != unit_end(session, agreed) || end > limit || end > front)
            break;
        agreed = end;
    }
    int64_t position = model_resumable(session, agreed);
    while (model_inside_span(words, position))
        position = model_resumable(session, position - 1);
    return position;
}

int64_t model_match(const model *expected, const model_session *words, int64_t limit)
{
    int64_t longest = 0;
    for (size_t i = 0; i < MODEL_SESSIONS; i++) {
        const model_session *session = &expected->sessions[i];
        if (session->layout != words->layout || !session->has_ids)
            continue;
        int64_t offered = offer(session, words, limit);
        longest = offered > longest ? offered : longest;
    }
    return longest;
}

spelled_prompt *prompt_spell(const model_session *words)
{
    spelled_prompt *made = allocate(sizeof *made);
    made->prompt = kvk_prompt_init(&right_model, made->ids, words->position);
    made->prompt.layout = words->layout;
    made->prompt.spans = made->spans;
    for (int64_t p = 0; p < words->position; p++) {
        made->ids[p] = pattern_id(words->salts[p], p);
        if (words->span_begin[p] == p)
            made->spans[made->prompt.span_count++] =
                pattern_span(words->salts[p], p, unit_end(words, p));
    }
    return made;
}
