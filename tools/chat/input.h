/* Messages from the keyboard and from a pipe, and Ctrl-C. */
#ifndef CHAT_INPUT_H
#define CHAT_INPUT_H

#include <kvkeep.h>

/* From now on, Ctrl-C sets answer_stop. */
void input_catch_interrupts(void);

/* A copy, to be freed, with plain line ends and no blank lines or spaces around it. */
char *input_tidy(const char *text);

/* The argument, which may be NULL, and then all that is piped in; tidied, and to be freed. */
kvk_status input_message(const char *argument, char **message);

typedef struct keyboard {
    struct editline *editor;
    struct history *history;
} keyboard;

void keyboard_open(keyboard *keys);
void keyboard_close(keyboard *keys);

/* The next message, tidied: empty after Ctrl-C, and NULL after Ctrl-D. */
char *keyboard_read(keyboard *keys);

#endif
