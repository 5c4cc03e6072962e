#include "draft.h"

#include "common/memory.h"

#include <limits.h>
#include <stdlib.h>

/* A save rewrites the last part, so this bounds its cost. */
enum {
    PART_TOKENS = 128
};

static void add_character(draft *answer, wchar_t character)
{
    if (answer->room - answer->length <= MB_LEN_MAX) {
        answer->room = 2 * (answer->room + MB_LEN_MAX);
        answer->text = must(realloc(answer->text, answer->room));
    }
    if (character == 0 || character > 0x10ffff)
        character = 0xfffd;
    size_t length = wcrtomb(answer->text + answer->length, character, &(mbstate_t){0});
    answer->length += length <= MB_LEN_MAX ? length : 0;
    answer->text[answer->length] = '\0';
}

static void add_bytes(draft *answer, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count;) {
        wchar_t character = 0;
        bool began_earlier = !mbsinit(&answer->partial);
        size_t taken = mbrtowc(&character, bytes + i, 1, &answer->partial);
        bool invalid = taken == (size_t)-1;
        if (invalid)
            answer->partial = (mbstate_t){0};
        if (taken != (size_t)-2)
            add_character(answer, invalid ? 0 : character);
        /* The byte that breaks a character off may begin the next. */
        i += !(invalid && began_earlier);
    }
}

const char *draft_add(draft *answer, llama_token id)
{
    size_t before = answer->length;
    int32_t size = -llama_token_to_piece(answer->vocab, id, NULL, 0, 0, false);
    if (size > 0) {
        char *piece = must(malloc((size_t)size));
        llama_token_to_piece(answer->vocab, id, piece, size, 0, false);
        add_bytes(answer, piece, (size_t)size);
        free(piece);
    }
    if (answer->count == answer->capacity) {
        answer->capacity = 2 * answer->capacity + PART_TOKENS;
        answer->ids = must(reallocarray(answer->ids, answer->capacity, sizeof *answer->ids));
        answer->ends = must(reallocarray(answer->ends, answer->capacity, sizeof *answer->ends));
    }
    answer->ids[answer->count] = id;
    answer->ends[answer->count++] = answer->length;
    return draft_text(answer) + before;
}

const char *draft_text(const draft *answer)
{
    return answer->text ? answer->text : "";
}

static json_t *make_part(const draft *answer, size_t first)
{
    size_t end = first + PART_TOKENS < answer->count ? first + PART_TOKENS : answer->count;
    size_t offset = first ? answer->ends[first - 1] : 0;
    json_t *ids = json_array();
    for (size_t i = first; i < end; i++)
        json_array_append_new(ids, json_integer(answer->ids[i]));
    return json_pack("{so ss%}", "ids", ids, "text", draft_text(answer) + offset,
                     answer->ends[end - 1] - offset);
}

void draft_record(draft *answer, transcript *said)
{
    for (size_t i = answer->recorded / PART_TOKENS; i * PART_TOKENS < answer->count; i++)
        transcript_set_part(said, i, make_part(answer, i * PART_TOKENS));
    answer->recorded = answer->count;
}

bool draft_recall(draft *answer, const transcript *said)
{
    for (size_t i = 0; i < json_array_size(said->parts); i++) {
        const json_t *part = json_array_get(said->parts, i);
        const json_t *ids = json_object_get(part, "ids");
        size_t before = answer->length;
        if (answer->count != i * PART_TOKENS || json_array_size(ids) > PART_TOKENS)
            return false;
        for (size_t j = 0; j < json_array_size(ids); j++) {
            json_int_t id = json_integer_value(json_array_get(ids, j));
            if (id < 0 || id >= llama_vocab_n_tokens(answer->vocab))
                return false;
            draft_add(answer, (llama_token)id);
        }
        const char *text = json_string_value(json_object_get(part, "text"));
        if (strcmp(draft_text(answer) + before, text) != 0)
            return false;
    }
    answer->recorded = answer->count;
    return true;
}

void draft_free(draft *answer)
{
    free(answer->ids);
    free(answer->ends);
    free(answer->text);
}
