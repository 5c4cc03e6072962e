/* What people see. The conversation goes to standard output, and remarks to standard error. */
#ifndef CHAT_SCREEN_H
#define CHAT_SCREEN_H

#include "chat.h"

/* Shows text at once. Of the control characters, only newlines and tabs stay as they are. */
kvk_status screen_text(const char *text);

/* Ends the line that screen_text() has left open, if it has. */
kvk_status screen_end_line(void);

void screen_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reports kvk_error(). */
void screen_failure(void);

/* The system prompt and the finished messages. */
kvk_status screen_transcript(const transcript *said);

/* How much was resumed in how long, and whether the model has changed. */
void screen_resumed(const chat *talk);

/* Whether `fd` is a terminal that understands escape sequences. */
bool screen_takes_escapes(int fd);

#endif
