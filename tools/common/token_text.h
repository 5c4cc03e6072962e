/* The text of a session's tokens. */
#ifndef TOOL_COMMON_TOKEN_TEXT_H
#define TOOL_COMMON_TOKEN_TEXT_H

#include "common/vocabulary.h"

#include <jansson.h>

/* The run of kept positions that has this one, or an empty range. */
kvk_range token_run(const kvk_session *session, int64_t position);

/* Appends a string for each position of `range`, which lies in one run. A character that is split
 * over tokens belongs to the last of them. A zero byte, or one that is part of no character, is
 * written <0xF0>, and an id that the vocabulary lacks <id 50000>. */
kvk_status token_texts(const vocabulary *words, const kvk_session *session, kvk_range range,
                       json_t *list);

/* One of those strings in quotes, to be freed. What text_escape() spells out is spelled out, and so
 * are quotes, backslashes, and characters that look like a space or like nothing. */
char *token_quoted(const char *text);

#endif
