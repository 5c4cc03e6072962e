/* Where chats are kept unless the user says. */
#ifndef CHAT_HOME_H
#define CHAT_HOME_H

#include <kvkeep.h>

/* Opens the store in the XDG data directory, and makes the directories above it. */
kvk_status home_open(const kvk_open_options *options, kvk_store **store);

#endif
