#include "common/token_text.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "common/command.h"
#include "common/memory.h"
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    NEIGHBOURS = 3, /* a character has up to four bytes, and each may be a token */
    GROWTH = 6      /* of a byte that is spelled out, here or in token_quoted() */
};

kvk_range token_run(const kvk_session *session, int64_t position)
{
    const kvk_ranges *kept = &session->history.kept;
    for (size_t i = 0; i < kept->count; i++)
        if (kept->at[i].begin <= position && position < kept->at[i].end)
            return kept->at[i];
    return (kvk_range){position, position};
}

/* The tokens' bytes in a row, to be freed, and where each token ends. */
static char *joined(const vocabulary *words, const int32_t *ids, size_t count, size_t *ends)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&bytes, &size));
    for (size_t i = 0; i < count; i++) {
        bool listed = ids[i] >= 0 && (size_t)ids[i] < words->count;
        if (listed && words->tokens[ids[i]].data)
            fwrite(words->tokens[ids[i]].data, 1, words->tokens[ids[i]].size, stream);
        else
            fprintf(stream, "<id %" PRId32 ">", ids[i]);
        ends[i] = (size_t)ftell(stream);
    }
    bool complete = !ferror(stream);
    return must(fclose(stream) == 0 && complete ? bytes : NULL);
}

/* Takes the characters from `*at` on that are complete at `end`. */
static json_t *take_text(const char *bytes, size_t *at, size_t end)
{
    size_t room = (end - *at) * GROWTH + 1, used = 0;
    char *text = must(malloc(room));
    while (*at < end) {
        uint32_t character = 0;
        size_t length = bytes[*at] ? utf8_character(bytes + *at, &character) : 0;
        if (*at + length > end)
            break;
        memcpy(text + used, bytes + *at, length);
        used += length ? length
                       : (size_t)snprintf(text + used, room - used, "<0x%02X>",
                                          (unsigned char)bytes[*at]);
        *at += length ? length : 1;
    }
    json_t *string = json_stringn(text, used);
    free(text);
    return string;
}

static void append_texts(const vocabulary *words, const int32_t *ids, kvk_range read,
                         kvk_range wanted, json_t *list)
{
    size_t count = (size_t)range_size(read), *ends = must(calloc(count, sizeof *ends));
    char *bytes = joined(words, ids, count, ends);
    for (size_t i = 0, at = 0; i < count && read.begin + (int64_t)i < wanted.end; i++) {
        json_t *text = take_text(bytes, &at, ends[i]);
        if (read.begin + (int64_t)i >= wanted.begin)
            json_array_append(list, text);
        json_decref(text);
    }
    free(bytes);
    free(ends);
}

kvk_status token_texts(const vocabulary *words, const kvk_session *session, kvk_range range,
                       json_t *list)
{
    if (range_size(range) == 0)
        return KVK_OK;
    kvk_range run = token_run(session, range.begin);
    kvk_range read = {max64(run.begin, range.begin - NEIGHBOURS),
                      range.end + min64(NEIGHBOURS, max64(run.end - range.end, 0))};
    int32_t *ids = must(calloc((size_t)range_size(read), sizeof *ids));
    kvk_status status = kvk_read_ids(session, &read, ids);
    if (status == KVK_OK)
        append_texts(words, ids, read, range, list);
    free(ids);
    return status;
}

/* Two prompts that differ by one of these would look the same. report/text.js has the same list. */
static bool is_invisible(uint32_t character)
{
    static const uint32_t ranges[][2] = {{0xa0, 0xa0},     {0xad, 0xad},      {0x34f, 0x34f},
                                         {0x180e, 0x180e}, {0x2000, 0x200d},  {0x202f, 0x202f},
                                         {0x205f, 0x2064}, {0x3000, 0x3000},  {0xfe00, 0xfe0f},
                                         {0xfeff, 0xfeff}, {0xe0000, 0xe01ef}};
    for (size_t i = 0; i < COUNT(ranges); i++)
        if (ranges[i][0] <= character && character <= ranges[i][1])
            return true;
    return false;
}

char *token_quoted(const char *text)
{
    size_t room = strlen(text) * GROWTH + sizeof "\"\"", used = 0;
    char *quoted = must(calloc(room, 1));
    quoted[used++] = '"';
    for (size_t length = 0; *text; text += length) {
        uint32_t character = 0;
        length = utf8_character(text, &character);
        assert(length > 0);
        bool marked = character == '"' || character == '\\';
        if (is_invisible(character))
            used += (size_t)snprintf(quoted + used, room - used,
                                     character > 0xffff ? "\\U%08x" : "\\u%04x", character);
        else
            used += (size_t)snprintf(quoted + used, room - used, "%s%.*s", marked ? "\\" : "",
                                     (int)length, text);
    }
    quoted[used] = '"';
    char *escaped = text_escape(quoted);
    free(quoted);
    return escaped;
}
