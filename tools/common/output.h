/* Results collect in memory and reach standard output only in output_flush(), so
 * a command decides where it may block: never under a snapshot. */
#ifndef TOOL_COMMON_OUTPUT_H
#define TOOL_COMMON_OUTPUT_H

#include <jansson.h>
#include <kvkeep.h>

/* If a standard descriptor were closed, a file of the store would take its
 * number and receive our output. The stand-in fails when it is used. */
bool output_occupy_descriptors(void);

void output_text(const char *text);
void output_bytes(const char *bytes, size_t count);
void output_spaces(size_t count);
void output_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For names and whatever else comes from a store. */
void output_escaped(const char *text);

/* Prints a value on one line, and releases it. */
void output_json(json_t *value);

/* What was done to sessions: a line for each, or {"verb": [names]}. */
void output_names(const char *verb, const char *const *names, size_t count, bool json);

size_t output_pending(void);
void output_discard(void);
kvk_status output_flush(void);

/* Fails as a flush would if the pipe has been closed, without writing to it. */
kvk_status output_check_reader(void);

/* Whether a flush failed because nobody reads the pipe any more. */
bool output_reader_left(void);

/* Prints an escaped line on standard error, at once. */
void output_message(const char *message);

#endif
