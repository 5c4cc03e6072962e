/* The text around the place where two sessions diverge. */
#include "kvkeep/inspect/diff.h"

#include "common/output.h"
#include "kvkeep/inspect/figures.h"

#include <stdlib.h>

enum {
    TOKENS_BEFORE = 8,
    TOKENS_AFTER = 8
};

static kvk_status add_texts_at(const comparison *work, int64_t position, json_t *result)
{
    json_t *texts = json_array();
    json_object_set_new(result, "texts", texts);
    for (size_t side = 0; side < 2; side++)
        TRY(token_texts(work->words, work->sessions[side], (kvk_range){position, position + 1},
                        texts));
    return KVK_OK;
}

static kvk_status add_divergence(const comparison *work, int64_t position, json_t *result)
{
    json_t *before = json_array(), *after[] = {json_array(), json_array()};
    json_object_set_new(result, "divergence",
                        json_pack("{sI so so so}", "position", (json_int_t)position, "before",
                                  before, "a", after[0], "b", after[1]));
    /* Only what was compared is known to be the same. */
    kvk_range common = {max64(position - TOKENS_BEFORE, work->range.begin), position};
    for (size_t side = 0; side < 2; side++) {
        const kvk_session *session = work->sessions[side];
        common = range_overlap(common, token_run(session, position - 1));
        kvk_range next = {position, position + TOKENS_AFTER};
        TRY(token_texts(work->words, session, range_overlap(next, token_run(session, position)),
                        after[side]));
    }
    /* A session that ends here may end inside a character, which the other completes. */
    size_t longer = work->sessions[1]->position > work->sessions[0]->position;
    return token_texts(work->words, work->sessions[longer], common, before);
}

kvk_status diff_text_add(const comparison *work, int64_t diverges, json_t *result)
{
    json_object_update_new(result, json_pack("{sn sn}", "texts", "divergence"));
    if (!work->sessions[0]->has_ids || !work->sessions[1]->has_ids) {
        diff_remark(work->warnings, "there is no text to show without the token ids of both");
        return KVK_OK;
    }
    if (figure_given(result, "tokens"))
        TRY(add_texts_at(work, figure_integer(result, "first_position"), result));
    return diverges == KVK_UNSET ? KVK_OK : add_divergence(work, diverges, result);
}

void diff_text_print_token(const json_t *texts, size_t index)
{
    if (index >= json_array_size(texts))
        return;
    char *quoted = token_quoted(json_string_value(json_array_get(texts, index)));
    output_format(" %s", quoted);
    free(quoted);
}

/* Token by token, since the same text may have been cut differently. */
static void print_tokens(const char *label, const json_t *texts)
{
    output_format("  %-5s", label);
    for (size_t i = 0; i < json_array_size(texts); i++)
        diff_text_print_token(texts, i);
    output_text(json_array_size(texts) ? "\n" : " nothing\n");
}

void diff_text_print(const json_t *result)
{
    const json_t *divergence = json_object_get(result, "divergence");
    if (!json_is_object(divergence))
        return;
    output_format("the text diverges at position %s:\n", figure(divergence, "position").text);
    if (json_array_size(json_object_get(divergence, "before")) > 0)
        print_tokens("both", json_object_get(divergence, "before"));
    print_tokens("A", json_object_get(divergence, "a"));
    print_tokens("B", json_object_get(divergence, "b"));
}
