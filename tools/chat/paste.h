/* Bracketed paste, which libedit lacks: pasted lines stay one message. */
#ifndef CHAT_PASTE_H
#define CHAT_PASTE_H

#include <histedit.h>
#include <stdbool.h>

void paste_bind(EditLine *editor);

/* Asks the terminal to mark what is pasted, or to stop. */
void paste_mark(bool on);

#endif
