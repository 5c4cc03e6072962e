/* The interactive chat. */
#ifndef CHAT_TERMINAL_H
#define CHAT_TERMINAL_H

#include "chat.h"

kvk_status terminal_run(chat *talk);

#endif
