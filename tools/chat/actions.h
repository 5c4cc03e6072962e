/* What a user can ask for, at the terminal or in arguments. */
#ifndef CHAT_ACTIONS_H
#define CHAT_ACTIONS_H

#include "chat.h"

/* How results are given. */
typedef enum manner {
    AT_TERMINAL,
    AS_TEXT,
    AS_JSON
} manner;

/* Those that take no argument ignore it. Read the chat again after a failure. */
typedef kvk_status action(chat *talk, const char *argument, manner as);

action action_say, action_continue, action_regenerate, action_undo, action_fork, action_show,
    action_sessions;

/* Finishes an unfinished answer when the terminal turns to a session. */
kvk_status action_pick_up(chat *talk);

#endif
