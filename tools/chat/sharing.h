/* --remote. A remote that fails costs a note on the screen, and the chat goes on. */
#ifndef CHAT_SHARING_H
#define CHAT_SHARING_H

#include "chat.h"

/* Until this is called, the others do nothing. */
kvk_status sharing_open(const char *url);
void sharing_close(void);

/* Comes before chat_read(). */
void sharing_fetch(const chat *talk, const char *name);
void sharing_push(const chat *talk);

#endif
