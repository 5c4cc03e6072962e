/* llama.cpp cuts a text at its control tokens and tokenises the pieces apart. This makes the same
 * cuts, but only in what the template wrote. */
#include "llama/render_tokens.h"

#include "base/arguments.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct control {
    const char *text;
    size_t length;
    llama_token id;
} control;

typedef struct cutter {
    const struct llama_vocab *vocab;
    const kvl_rendered *rendered;
    control *controls; /* those that begin with byte b are first[b] to first[b + 1] */
    size_t first[257];
    kvl_tokens *tokens;
    int64_t *positions;
    size_t marks_done;
} cutter;

static bool has(const cutter *work, llama_token id, unsigned attributes)
{
    return ((unsigned)llama_vocab_get_attr(work->vocab, id) & attributes) != 0;
}

static const char *control_text(const cutter *work, llama_token id)
{
    if (!has(work, id, LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN))
        return NULL;
    const char *text = llama_vocab_get_text(work->vocab, id);
    return *text ? text : NULL;
}

static kvk_status list_controls(cutter *work)
{
    llama_token size = llama_vocab_n_tokens(work->vocab);
    const char *text = NULL;
    for (llama_token id = 0; id < size; id++)
        if ((text = control_text(work, id)))
            work->first[(unsigned char)*text]++;
    for (size_t byte = 1; byte <= 256; byte++)
        work->first[byte] += work->first[byte - 1];
    work->controls = calloc(work->first[256] + 1, sizeof *work->controls);
    if (!work->controls)
        return FAIL_MEMORY();
    for (llama_token id = 0; id < size; id++)
        if ((text = control_text(work, id)))
            work->controls[--work->first[(unsigned char)*text]] = (control){text, strlen(text), id};
    return KVK_OK;
}

/* The longest one that the template spells at `offset`, or NULL. */
static const control *control_at(const cutter *work, size_t offset)
{
    const char *outline = work->rendered->outline + offset;
    const control *longest = NULL;
    size_t byte = (unsigned char)*outline;
    for (size_t i = work->first[byte]; i < work->first[byte + 1] && *outline != KVL_MASK; i++) {
        const control *tried = &work->controls[i];
        if ((!longest || tried->length > longest->length) &&
            strncmp(outline, tried->text, tried->length) == 0)
            longest = tried;
    }
    return longest;
}

static kvk_status reserve(kvl_tokens *tokens, size_t more)
{
    if (tokens->capacity - tokens->count >= more)
        return KVK_OK;
    size_t capacity = 2 * tokens->count + more;
    llama_token *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
    if (!ids)
        return FAIL_MEMORY();
    tokens->ids = ids;
    tokens->capacity = capacity;
    return KVK_OK;
}

static kvk_status add_id(kvl_tokens *tokens, llama_token id)
{
    TRY(reserve(tokens, 1));
    tokens->ids[tokens->count++] = id;
    return KVK_OK;
}

static kvk_status add_text(const cutter *work, size_t begin, size_t end, kvl_tokens *tokens)
{
    int32_t length = (int32_t)(end - begin);
    for (int32_t room = length + 1; length > 0;) {
        TRY(reserve(tokens, (size_t)room));
        int32_t count = llama_tokenize(work->vocab, work->rendered->text + begin, length,
                                       tokens->ids + tokens->count, room, false, false);
        if (count >= 0) {
            tokens->count += (size_t)count;
            break;
        }
        if (count == INT32_MIN)
            return FAIL(KVK_LIMIT, "the conversation has too many tokens; shorten it");
        room = -count;
    }
    return KVK_OK;
}

/* A token may straddle a mark, so a mark within plain text goes back to where the tokens of the
 * text before it part from those of the whole, which are the last from `first` on. */
static kvk_status place_mark(cutter *work, size_t begin, size_t mark, size_t first)
{
    const kvl_tokens *whole = work->tokens;
    kvl_tokens before = {0};
    kvk_status status = mark > begin ? add_text(work, begin, mark, &before) : KVK_OK;
    size_t same = 0;
    while (same < before.count && first + same < whole->count &&
           before.ids[same] == whole->ids[first + same])
        same++;
    free(before.ids);
    work->positions[work->marks_done++] = (int64_t)(first + same);
    return status;
}

/* Adds plain text, and places the marks that lie before `limit`. */
static kvk_status add_piece(cutter *work, size_t begin, size_t end, size_t limit)
{
    const kvl_rendered *rendered = work->rendered;
    size_t first = work->tokens->count;
    TRY(add_text(work, begin, end, work->tokens));
    while (work->marks_done < rendered->mark_count && rendered->marks[work->marks_done] < limit) {
        size_t mark = rendered->marks[work->marks_done];
        if (mark < end)
            TRY(place_mark(work, begin, mark, first));
        else
            work->positions[work->marks_done++] = (int64_t)work->tokens->count;
    }
    return KVK_OK;
}

static kvk_status cut(cutter *work)
{
    const unsigned char *text = (const unsigned char *)work->rendered->text;
    size_t length = work->rendered->length;
    llama_token bos = llama_vocab_bos(work->vocab);
    const control *opening = control_at(work, 0);
    if (llama_vocab_get_add_bos(work->vocab) && bos >= 0 && !(opening && opening->id == bos))
        TRY(add_id(work->tokens, bos));
    size_t begin = 0;
    for (size_t at = 0; at < length;) {
        const control *found = control_at(work, at);
        if (!found) {
            at++;
            continue;
        }
        size_t end = at;
        while (has(work, found->id, LLAMA_TOKEN_ATTR_LSTRIP) && end > begin &&
               isspace(text[end - 1]))
            end--;
        at += found->length;
        TRY(add_piece(work, begin, end, at));
        TRY(add_id(work->tokens, found->id));
        while (has(work, found->id, LLAMA_TOKEN_ATTR_RSTRIP) && isspace(text[at]))
            at++;
        begin = at;
    }
    return add_piece(work, begin, length, SIZE_MAX);
}

kvk_status kvl_tokenise(const struct llama_vocab *vocab, const kvl_rendered *rendered,
                        kvl_tokens *tokens, int64_t *positions)
{
    cutter work = {.vocab = vocab, .rendered = rendered, .tokens = tokens};
    work.positions = positions;
    TRY(list_controls(&work));
    kvk_status status = cut(&work);
    free(work.controls);
    return status;
}
