/* Text from a store or a file, made safe to show. */
#ifndef TOOL_COMMON_TEXT_H
#define TOOL_COMMON_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

void text_init(void);

/* A copy, to be freed, with control characters, reordering marks and bytes that
 * are not UTF-8 spelled out: \n, \x1b, \u202e. */
char *text_escape(const char *text);

/* The columns that escaped text takes on a terminal. */
size_t text_width(const char *escaped);

/* The length of its longest start that has at most `most` bytes and splits no character. */
int text_fitting(const char *text, int most);

bool text_is_utf8(const char *text);

/* A JSON string, escaped only if it is not UTF-8. NULL gives null. */
json_t *text_json(const char *text);

#endif
